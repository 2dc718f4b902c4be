/*
 * The service keeps the list of files to look at, so that no crash on either side loses one. Every
 * doubt leaves the rules in place.
 */
#include "ganesha-fsal/guard/ending.h"

#include "common/clock.h"
#include "policy/query.h"

#define SWEEP_GAP_NS NS_PER_S
#define SILENCE_GAP_NS (300 * NS_PER_S) /* a silent service holds up the request that sweeps */
#define NEVER INT64_MAX

/* Zero at first, for what an earlier run has left. */
static _Atomic int64_t due_ns;

static void sweep_within(int64_t gap_ns)
{
    const int64_t wanted_ns = clock_now_ns() + gap_ns;

    for (int64_t seen_ns = due_ns; wanted_ns < seen_ns;)
        if (atomic_compare_exchange_weak(&due_ns, &seen_ns, wanted_ns))
            return;
}

/* The token is the export's id and the file's handle. */
int ending_announce(struct handle *body, const struct caller_rights *caller)
{
    struct wire_handle wire;
    uint8_t buffer[QUERY_TOKEN_BYTES_MAX];
    struct writer token = writer_of(buffer, sizeof buffer);

    TRY(below_wire(body, &wire));
    writer_u16(&token, op_ctx->ctx_export->export_id);
    writer_copy(&token, wire.bytes, wire.size);
    int result = query_note_removal(guard_policy_folder(), &caller->subject->identity,
                                    caller->principal, writer_span(&token));
    sweep_within(SWEEP_GAP_NS);
    return result < 0 ? -EACCES : 0;
}

void ending_announce_kept(struct handle *file)
{
    struct guard_subject subject;
    struct facts facts;

    if (subject_of_body(file, &subject) == 0 && subject_is_marked(file, &subject) &&
        below_facts(file, &facts) == 0 && facts.links == 1)
        (void)!ending_announce(
            file, &(struct caller_rights){&subject, .principal = subject.identity.principal});
}

/* A removal is in the journal before it is made, so no power cut brings a stale file back. */
static int look_at(const struct pending_removal *removal)
{
    AUTO(handle_release) struct handle *file = NULL;
    SCOPED(lock_set_release) struct lock_set lock = {0};
    struct reader token = reader_of(removal->token);
    struct facts facts;
    uint16_t export_id;

    TRY(reader_u16(&token, &export_id));
    if (export_id != op_ctx->ctx_export->export_id)
        return 0;
    int result = below_find(token.rest, &file);
    if (result == -ESTALE)
        return query_resolve_removal(guard_policy_folder(), removal, true);
    TRY(result);
    /* Waits for the transaction that noted the removal, and keeps out the next. */
    lock_set_share(&lock, handle_key(file));
    TRY(below_facts(file, &facts));
    return facts.links ? query_resolve_removal(guard_policy_folder(), removal, false) : 0;
}

static void visit(const struct pending_removal *removal, void *unused)
{
    (void)unused;
    (void)!look_at(removal);
}

void guard_sweep(void)
{
    int64_t seen_ns = due_ns;

    if (seen_ns == NEVER || clock_now_ns() < seen_ns ||
        !atomic_compare_exchange_strong(&due_ns, &seen_ns, NEVER))
        return;
    int count = query_list_removals(guard_policy_folder(), visit, NULL);
    if (count)
        sweep_within(count == -ETIMEDOUT ? SILENCE_GAP_NS : SWEEP_GAP_NS);
}
