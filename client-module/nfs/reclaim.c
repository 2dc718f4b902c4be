/*
 * Getting opens and locks back under a new client id (RFC 8881 section 8.4.2).
 *
 * The grace period is short, so each round trip fills every slot of the session with a COMPOUND of
 * many claims. A LOCK needs the stateid of its open, or of its owner's first lock, which makes
 * three passes.
 */
#include "client-module/nfs/engine.h"
#include "common/log.h"

#include <sys/param.h>

enum {
    CLAIM_OPS = 2,         /* PUTFH, and OPEN or LOCK */
    CLAIM_BYTES_MAX = 256, /* of those, in a call or in its reply */
};

/* An open to ask for, or with a locker, one of its ranges. */
struct claim {
    struct nfs_open *open;
    struct nfs_locker *locker;
    struct lock_range range;
};

struct recovery {
    struct nfs_client *client;
    nfs4_claim_kind kind;
    struct claim *claims; /* those that have had no answer */
    size_t count;
    size_t capacity;
    bool too_late; /* the server takes no more reclaims from this client */
};

static void recovery_clear(struct recovery *recovery)
{
    free(recovery->claims);
}

static int push(struct recovery *recovery, struct claim claim)
{
    if (recovery->count == recovery->capacity) {
        size_t capacity = 2 * recovery->capacity + 16;
        struct claim *claims = reallocarray(recovery->claims, capacity, sizeof *claims);

        if (!claims)
            return -ENOMEM;
        recovery->claims = claims;
        recovery->capacity = capacity;
    }
    recovery->claims[recovery->count++] = claim;
    return 0;
}

/* Needs nfs_state.lock. An open that is refused may yet be made anew, but a lock may not. */
static void note_refusal(const struct claim *claim)
{
    struct nfs_open *through = claim->range.through;

    if (!claim->locker || through->lock_lost)
        return;
    through->lock_lost = true;
    if (!through->only_holds_lock)
        log_warning(
            "%s no longer holds a file lock of ours; the program that took it must open the "
            "file again",
            through->client->settings.host);
}

static struct nfs_call *compose(const struct recovery *recovery, const struct claim *claims,
                                size_t count)
{
    struct nfs_call *call = nfs_call_new(recovery->client, NFS_CALL_RECOVERY);
    WITH_LOCK(&recovery->client->state.lock);

    for (const struct claim *claim = claims; call && claim < claims + count; claim++) {
        nfs_putfh(call, &claim->open->fh);
        if (claim->locker)
            lock_add_reclaim(call, claim->locker, &claim->range);
        else
            open_add(call, claim->open, claim->open->access, recovery->kind);
    }
    return call;
}

/* Returns how many of the call's claims have an answer. A refusal ends a call. */
static int await_answers(struct recovery *recovery, struct nfs_call *call,
                         const struct claim *claims)
{
    int error = nfs_call_wait(call);
    int granted = (int)nfs_call_succeeded(call) / CLAIM_OPS;

    if (!error)
        return granted;
    if (!call->outcome.sequenced || error == -ETIMEDOUT || !call->outcome.status)
        return error;
    recovery->too_late |= call->outcome.status == NFS4ERR_NO_GRACE;

    WITH_LOCK(&recovery->client->state.lock);
    note_refusal(&claims[granted]);
    return granted + 1;
}

/* Few claims are spread over all the slots, so that a refusal holds up as few as may be. */
static size_t claims_per_call(const struct recovery *recovery)
{
    const struct nfs_client *client = recovery->client;
    size_t fitting =
        MIN(client->limits.ops / CLAIM_OPS, client->limits.payload_bytes / CLAIM_BYTES_MAX);

    return MIN(howmany(recovery->count, client->slot_count), fitting);
}

/* Sends the last of the claims, and puts back those that lay behind a refusal. */
static int run_round(struct recovery *recovery)
{
    const size_t share = claims_per_call(recovery);
    const size_t end = recovery->count;
    const size_t first = end - MIN(end, share * recovery->client->slot_count);
    struct nfs_call *calls[NFS_SLOTS_MAX];
    size_t sent = 0;
    int error = 0;

    for (size_t at = first; at < end && !error; at += share) {
        calls[sent] = compose(recovery, recovery->claims + at, MIN(share, end - at));
        if (calls[sent])
            nfs_call_send(calls[sent++]);
        else
            error = -ENOMEM;
    }
    recovery->count = first;
    for (size_t i = 0, at = first; i < sent; i++, at += share) {
        AUTO(nfs_call_free) struct nfs_call *call = calls[i];
        int answered = await_answers(recovery, call, recovery->claims + at);

        if (answered < 0) {
            error = answered;
            continue;
        }
        for (size_t left = at + answered; left < MIN(at + share, end); left++)
            recovery->claims[recovery->count++] = recovery->claims[left];
    }
    return error;
}

/* Gets an answer to each claim that `gather` lists. */
static int run_pass(struct recovery *recovery, int (*gather)(struct recovery *))
{
    TRY(gather(recovery));
    while (recovery->count && !recovery->too_late)
        TRY(run_round(recovery));

    WITH_LOCK(&recovery->client->state.lock);
    while (recovery->count)
        note_refusal(&recovery->claims[--recovery->count]);
    return 0;
}

static int gather_opens(struct recovery *recovery)
{
    struct nfs_client *client = recovery->client;
    WITH_LOCK(&client->state.lock);

    for (struct nfs_open *open = client->state.opens; open; open = open->next)
        if (open->grant.epoch && open->grant.epoch != client->epoch)
            TRY(push(recovery, (struct claim){.open = open}));
    return 0;
}

/* Needs nfs_state.lock. */
static int push_lock(struct recovery *recovery, struct nfs_locker *locker, size_t index)
{
    struct claim claim = {locker->anchor, locker, locker->ranges.items[index]};

    if (locker->anchor->grant.epoch != recovery->client->epoch)
        note_refusal(&claim);
    return claim.range.through->lock_lost ? 0 : push(recovery, claim);
}

/* One range of each locker, to get its stateid. */
static int gather_first_locks(struct recovery *recovery)
{
    struct nfs_client *client = recovery->client;
    WITH_LOCK(&client->state.lock);

    for (struct nfs_locker *locker = client->state.lockers; locker; locker = locker->next) {
        const size_t before = recovery->count;

        locker->claimed = 0;
        while (locker->claimed < locker->ranges.count && recovery->count == before)
            TRY(push_lock(recovery, locker, locker->claimed++));
    }
    return 0;
}

static int gather_later_locks(struct recovery *recovery)
{
    struct nfs_client *client = recovery->client;
    WITH_LOCK(&client->state.lock);

    for (struct nfs_locker *locker = client->state.lockers; locker; locker = locker->next)
        while (locker->claimed < locker->ranges.count)
            TRY(push_lock(recovery, locker, locker->claimed++));
    return 0;
}

int state_reclaim(struct nfs_client *client)
{
    SCOPED(recovery_clear) struct recovery recovery = {client, .kind = CLAIM_PREVIOUS};
    WITH_LOCK(&client->state.recovery);

    if (client->state.reclaimed_epoch == client->epoch)
        return 0;
    TRY(run_pass(&recovery, gather_opens));
    TRY(run_pass(&recovery, gather_first_locks));
    TRY(run_pass(&recovery, gather_later_locks));
    client->state.reclaimed_epoch = client->epoch;
    return 0;
}

/* An open that is refused again is of a file that has gone, as its next use will show. */
int state_reopen(struct nfs_client *client)
{
    SCOPED(recovery_clear) struct recovery recovery = {client, .kind = CLAIM_FH};
    WITH_LOCK(&client->state.recovery);

    return run_pass(&recovery, gather_opens);
}
