/* Recalling and noting one object's entry. */
#include "client-module/ledger/recent.h"
#include "client-module/ledger/state.h"

struct lookup {
    const uint8_t *id;
    struct ledger_entry *held;
    uint8_t stored_flags; /* held's, before find has worked out LEDGER_UNSETTLED */
    off_t place;
    const struct ledger_entry *seen;
    uint64_t own_writer;
};

/* Returns 1 if a change to it is unpublished. */
static int read_entry(struct ledger *ledger, struct lookup *lookup)
{
    const struct ledger_entry *overflow = overflow_find(ledger->overflow, lookup->id);
    int result = recent_find(ledger->recent, lookup->id, lookup->held, &lookup->place);

    TRY(result);
    result = result ? 0 : tables_get(ledger->tables, lookup->id, lookup->held);
    TRY(result);
    if (overflow && overflow->generation >= lookup->held->generation)
        *lookup->held = *overflow;
    return result || (lookup->held->flags & LEDGER_UNPUBLISHED);
}

static int find(struct ledger *ledger, void *argument)
{
    struct lookup *lookup = argument;
    struct ledger_mark mark;

    if (overflow_count(ledger->overflow) >= OVERFLOW_MAX)
        TRY(ledger_flush(ledger));
    const int is_unpublished = read_entry(ledger, lookup);

    TRY(is_unpublished);
    if (ledger->walking)
        TRY(tables_unmark(ledger->tables, lookup->id));
    lookup->stored_flags = lookup->held->flags;
    if (!is_unpublished || !(lookup->held->flags & LEDGER_OWN))
        return 0;
    TRY(mark_read(ledger, &mark));
    if (mark.shown_position <= mark.noted_position)
        lookup->held->flags |= LEDGER_UNSETTLED;
    return 0;
}

static int write_entry(struct ledger *ledger, struct lookup *lookup,
                       const struct ledger_entry *entry)
{
    struct ledger_entry absent;

    if (lookup->place < 0) {
        TRY(ledger_flush(ledger));
        TRY(recent_find(ledger->recent, lookup->id, &absent, &lookup->place));
    }
    const int result = recent_put(ledger->recent, lookup->place, entry);

    if (result < 0)
        ledger_set_trouble(ledger, result);
    return result;
}

static int keep(struct ledger *ledger, struct lookup *lookup, const struct ledger_entry *entry)
{
    const int result = write_entry(ledger, lookup, entry);

    if ((entry->flags & LEDGER_UNPUBLISHED) || result < 0)
        ledger->may_have_unpublished = true;
    if (result < 0)
        return overflow_put(&ledger->overflow, entry);
    overflow_drop(&ledger->overflow, entry->id);
    return 0;
}

static bool is_homegrown(const struct lookup *lookup)
{
    const struct ledger_entry *seen = lookup->seen;

    if (lookup->held->generation && !(lookup->held->flags & LEDGER_HOMEGROWN))
        return false;
    for (unsigned i = 0; i < seen->writer_count; i++)
        if (seen->writers[i].generation > lookup->held->generation &&
            seen->writers[i].id != lookup->own_writer)
            return false;
    return true;
}

static int note(struct ledger *ledger, void *argument)
{
    struct lookup *lookup = argument;
    struct ledger_entry entry = *lookup->seen;
    const bool is_own = entry.flags & LEDGER_OWN;

    TRY(find(ledger, lookup));
    const enum ledger_order order = ledger_entry_compare(lookup->held, &entry);
    const uint8_t old = lookup->stored_flags;

    if (order == LEDGER_FORKED || (order == LEDGER_OLDER && !is_own))
        return 0;
    if (order == LEDGER_OLDER) { /* the later state is published in its place */
        entry = *lookup->held;
        entry.flags = old | LEDGER_UNPUBLISHED;
        return old & LEDGER_OWN ? 0 : keep(ledger, lookup, &entry);
    }
    entry.flags |= (old & LEDGER_UNPUBLISHED) | (is_homegrown(lookup) ? LEDGER_HOMEGROWN : 0);
    if (order == LEDGER_SAME)
        entry.flags |= old & (LEDGER_OWN | LEDGER_UNSETTLED);
    if (is_own && (order == LEDGER_NEWER || !(old & LEDGER_OWN)))
        entry.flags |= LEDGER_UNPUBLISHED;
    return order == LEDGER_NEWER || entry.flags != old || entry.epoch != lookup->held->epoch
               ? keep(ledger, lookup, &entry)
               : 0;
}

int ledger_keep_unsettled(struct ledger *ledger, const struct ledger_entry *state)
{
    struct ledger_entry held;
    struct lookup lookup = {.id = state->id, .held = &held};

    TRY(read_entry(ledger, &lookup));
    held.flags |= LEDGER_UNSETTLED;
    return held.generation == state->generation ? keep(ledger, &lookup, &held) : 0;
}

static int run_lookup(struct ledger *ledger, ledger_work *work, struct lookup lookup)
{
    int result = ledger_with_lock(ledger, work, &lookup);

    if (result < 0)
        ledger_set_trouble(ledger, result);
    return result < 0 ? -EIO : 0;
}

int ledger_recall(struct ledger *ledger, const uint8_t id[OBJECT_ID_BYTES],
                  struct ledger_entry *out)
{
    return run_lookup(ledger, find, (struct lookup){.id = id, .held = out});
}

int ledger_note(struct ledger *ledger, const struct ledger_entry *seen, uint64_t own_writer,
                struct ledger_entry *held)
{
    return run_lookup(
        ledger, note,
        (struct lookup){.id = seen->id, .held = held, .seen = seen, .own_writer = own_writer});
}
