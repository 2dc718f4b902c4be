/* Getting opens and locks back under a new client id (RFC 8881 section 8.4.2). */
#include "client-module/nfs/engine.h"
#include "common/log.h"

/* OPENs in flight together, so that many fit in the grace period even on a slow link. */
enum {
    BATCH_MAX = 32
};

/* Returns 1 if the server granted it, 0 if it refused, or an error if it did not say. */
static int verdict(struct nfs_call *call)
{
    int error = nfs_call_wait(call);

    if (!error)
        return 1;
    return call->outcome.sequenced && error != -ETIMEDOUT && call->outcome.status ? 0 : error;
}

/* Composes calls for the next opens that were granted in an earlier epoch. */
static int fill_batch(struct nfs_client *client, nfs4_claim_kind claim, struct nfs_open **cursor,
                      struct nfs_call **calls, size_t *count)
{
    WITH_LOCK(&client->state.lock);

    for (; *cursor && *count < BATCH_MAX; *cursor = (*cursor)->next) {
        struct nfs_open *open = *cursor;
        struct nfs_call *call;

        if (!open->grant.epoch || open->grant.epoch == client->epoch)
            continue;
        call = nfs_call_new(client, NFS_CALL_RECOVERY);
        if (!call)
            return -ENOMEM;
        nfs_putfh(call, &open->fh);
        open_add(call, open, open->access, claim);
        calls[(*count)++] = call;
    }
    return 0;
}

static int open_all(struct nfs_client *client, nfs4_claim_kind claim)
{
    struct nfs_open *cursor;
    int error = 0;

    pthread_mutex_lock(&client->state.lock);
    cursor = client->state.opens;
    pthread_mutex_unlock(&client->state.lock);
    while (cursor && !error) {
        struct nfs_call *calls[BATCH_MAX];
        size_t count = 0;

        error = fill_batch(client, claim, &cursor, calls, &count);
        for (size_t i = 0; i < count; i++)
            nfs_call_send(calls[i]);
        for (size_t i = 0; i < count; i++) {
            int result = verdict(calls[i]);

            if (result < 0)
                error = result;
            nfs_call_free(calls[i]);
        }
    }
    return error;
}

/* Drops nfs_state.lock while it waits. */
static int reclaim_range(struct nfs_client *client, struct nfs_locker *locker,
                         const struct lock_range *range)
{
    AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(client, NFS_CALL_RECOVERY);
    int result;

    if (!call)
        return -ENOMEM;
    if (locker->anchor->grant.epoch != client->epoch)
        return 0;
    nfs_putfh(call, &locker->anchor->fh);
    lock_add_reclaim(call, locker, range);
    pthread_mutex_unlock(&client->state.lock);
    result = verdict(call);
    pthread_mutex_lock(&client->state.lock);
    return result;
}

static int reclaim_locks(struct nfs_client *client)
{
    WITH_LOCK(&client->state.lock);

    for (struct nfs_locker *locker = client->state.lockers; locker; locker = locker->next) {
        for (size_t i = 0; i < locker->ranges.count; i++) {
            struct lock_range range = locker->ranges.items[i];
            int granted;

            if (range.through->lock_lost)
                continue;
            granted = reclaim_range(client, locker, &range);
            TRY(granted);
            if (granted)
                continue;
            range.through->lock_lost = true;
            log_warning("%s no longer holds a file lock of ours; the program that took it must "
                        "open the file again",
                        client->settings.host);
        }
    }
    return 0;
}

int state_reclaim(struct nfs_client *client)
{
    WITH_LOCK(&client->state.recovery);

    if (client->state.reclaimed_epoch == client->epoch)
        return 0;
    TRY(open_all(client, CLAIM_PREVIOUS));
    TRY(reclaim_locks(client));
    client->state.reclaimed_epoch = client->epoch;
    return 0;
}

/* An open that is refused again is of a file that has gone, as its next use will show. */
int state_reopen(struct nfs_client *client)
{
    WITH_LOCK(&client->state.recovery);

    return open_all(client, CLAIM_FH);
}
