/* The thread that sends each batch, and sorts the spool out if the server refuses one. */
#include "client-module/volume/behind/backlog.h"
#include "client-module/volume/behind/replay.h"
#include "client-module/volume/behind/state.h"
#include "client-module/volume/lease/reports.h"
#include "client-module/volume/ledger_check.h"
#include "common/clock.h"
#include "common/demand.h"
#include "common/files.h"
#include "common/pool.h"

#include <sys/param.h>

#define GATHER_NS (50 * NS_PER_MS)
#define BATCH_TIME_NS NS_PER_S

enum {
    RETRY_MS = 200,
    TIDY_MS = 1000,
    LAST_ROUND_BYTES = 1024 * 1024,
    BATCH_BYTES_MIN = 32 * 1024,
    BATCH_BYTES_MAX = BATCH_BODY_BYTES_MAX + MANIFEST_BYTES_MAX,
};

/* All of these are called with the lock, and let go of it to wait for the server. */

static void tell_failure(struct behind *behind, int result)
{
    behind->failure = result;
    behind->failures++;
    pthread_cond_broadcast(&behind->changed);
}

static bool is_passing(int result)
{
    return result == -ETIMEDOUT || result == -ENOMEM;
}

/* Returns whether to try again. */
static bool pause_after(struct behind *behind, int result)
{
    tell_failure(behind, result);
    behind->is_closed |= behind->is_leaving || behind->volume->replay;
    return !behind->is_leaving && !behind->volume->replay &&
           loop_thread_sleep(&behind->sender, RETRY_MS);
}

void sender_size_batches(struct behind *behind, size_t bytes)
{
    struct nfs_status status;

    nfs_client_status(behind->volume->store.client, &status);
    const size_t most = MIN(status.bytes_per_s ?: BATCH_BYTES_MAX, BATCH_BYTES_MAX);

    behind->bytes_max = MAX(MIN(bytes, most), (size_t)BATCH_BYTES_MIN);
}

/* A small batch says little of the link, since its time is that of the server's syncs. */
static void fit_to_link(struct behind *behind, size_t bytes, int64_t took_ns)
{
    struct nfs_status status;

    nfs_client_status(behind->volume->store.client, &status);
    const int64_t busy_ns = MAX(took_ns - status.fastest_ns, NS_PER_MS);
    const size_t carried = bytes * BATCH_TIME_NS / busy_ns;

    sender_size_batches(behind, busy_ns > BATCH_TIME_NS
                                    ? MAX(carried, behind->bytes_max / 4)
                                    : MAX(behind->bytes_max, MIN(carried, 16 * bytes)));
}

/* The server has what it has. So each object starts again from there, with a handle if it has one.
 */
static void forget_batch(struct batch *batch, struct replay_outcome *outcome, bool is_held)
{
    for (size_t i = 0; i < batch->object_count; i++)
        object_start_afresh(batch->objects[i].object,
                            replay_handle_of(outcome, batch->objects[i].object),
                            is_held || replay_has_copied(outcome, batch->objects[i].object));
    batch_clear(batch);
}

/* Later numbers of this mount's would make those of a spool that is left look applied. */
static void take_new_id(struct volume *volume)
{
    uint64_t id;

    while (random_fill(&id, sizeof id) < 0 || volume_take_writer_id(volume) < 0)
        continue;
    volume->mount_id = id;
}

/* With pins, what a server that is away has not taken becomes a backlog. */
static enum nfs_patience patience_of(const struct behind *behind)
{
    const struct volume *volume = behind->volume;

    if (volume->replay)
        return volume->replay->patience;
    return backlog_is_possible(behind) ? NFS_UNTIL_AWAY : NFS_AS_MOUNTED;
}

static bool falls_behind(struct behind *behind, int result)
{
    if (result != -ETIMEDOUT || behind->volume->replay || nfs_patience_now() == NFS_AS_MOUNTED)
        return false;
    backlog_take_batches(behind);
    return true;
}

static int replay(struct behind *behind, struct replay_outcome *outcome)
{
    TRY(spool_read(behind->spool));
    behind->is_replaying = true;
    behind->round_accepted = behind->accepted;
    behind->round_replayed = MAX(behind->volume->replayed, behind->delivered);
    pthread_mutex_unlock(&behind->lock);
    const int result = replay_spool(behind->volume, behind->spool, outcome);

    thread_wipe_stack();
    pthread_mutex_lock(&behind->lock);
    behind->is_replaying = false;
    pthread_cond_broadcast(&behind->changed);
    return result;
}

/* An earlier mount's numbers must last for as long as a power cut could bring its spool back.
 * Returns whether they may go. If the spool stays, the next mount finds nothing in it to do. */
static bool remove_delivered(struct behind *behind)
{
    return spool_remove(behind->spool) == 0 &&
           behind->spool->head.mount_id != behind->volume->mount_id &&
           spool_sync(behind->spool) == 0;
}

/* After the replay's last word. Returns false if the sender is to end. */
static bool conclude(struct behind *behind, struct replay_outcome *outcome, int result)
{
    struct volume *volume = behind->volume;

    const bool was_offline = volume->has_backlog && !behind->has_taken_batches;

    if (behind->has_kept)
        return false;
    const uint64_t mount_id = behind->spool->head.mount_id;
    const bool forgets = result == 0 && remove_delivered(behind);

    spool_close(TAKE(behind->spool));
    pthread_mutex_lock(&volume->lock);
    if (result < 0)
        take_new_id(volume);
    reports_rejoin(volume);
    volume->store.doubt_ns = clock_now_ns();
    pthread_mutex_unlock(&volume->lock);
    forget_batch(behind->sending, outcome, result < 0);
    forget_batch(behind->filling, outcome, result < 0);
    backlog_end(behind, outcome, result < 0);
    volume->has_been_refused |= result < 0;
    behind->has_strayed |= result < 0 || (outcome->conflicts && !was_offline);
    replay_outcome_rest(outcome);
    behind->delivered = behind->accepted;
    behind->is_closed = false;
    pthread_cond_broadcast(&behind->changed);
    pthread_mutex_unlock(&behind->lock);
    if (forgets)
        numbers_forget(volume, mount_id);
    pthread_mutex_lock(&behind->lock);
    return true;
}

/* The next three return false if the sender is to end. */

static bool sort_out(struct behind *behind)
{
    SCOPED(replay_outcome_clear) struct replay_outcome outcome = {0};
    int result;

    behind->is_closed = true;
    behind->failure = 0;
    while (is_passing(result = replay(behind, &outcome))) {
        behind->has_strayed |= outcome.conflicts != 0;
        if (falls_behind(behind, result))
            return true;
        if (!pause_after(behind, result))
            return false;
        behind->failure = 0;
    }
    return conclude(behind, &outcome, result);
}

/* As long as the mount says, so that those who wait for the backlog do likewise. */
static int await_server(struct behind *behind)
{
    NFS_PATIENCE(NFS_AS_MOUNTED);
    uint64_t applied[NUMBER_SLOTS];

    pthread_mutex_unlock(&behind->lock);
    const int result = numbers_ask(behind->volume, behind->volume->mount_id, applied);

    pthread_mutex_lock(&behind->lock);
    return is_passing(result) ? result : 0;
}

/* Programs add to it meanwhile. They wait only for a last round, once the rest has stopped
 * shrinking fast. */
static bool deliver_backlog(struct behind *behind, struct replay_outcome *outcome)
{
    for (uint64_t done = 0, before = UINT64_MAX;
         !behind->sender.is_stopping && !behind->has_kept;) {
        int result = await_server(behind);
        const uint64_t serial = behind->accepted;
        const uint64_t size = behind->spool->size;

        if (result < 0)
            return pause_after(behind, result);
        behind->failure = 0;
        if (behind->is_shelved || keyring_check(behind->volume->keyring) == -ENOKEY)
            return loop_thread_sleep(&behind->sender, TIDY_MS);
        behind->is_closed = size - done < LAST_ROUND_BYTES || size - done > before / 2;
        result = replay(behind, outcome);
        if (is_passing(result) || result == -ENOKEY) {
            behind->is_closed = behind->has_kept;
            replay_outcome_rest(outcome);
            return loop_thread_sleep(&behind->sender, RETRY_MS);
        }
        if (result < 0 || behind->accepted == serial) {
            const bool goes_on = conclude(behind, outcome, result);

            replay_outcome_clear(outcome);
            return goes_on;
        }
        replay_outcome_rest(outcome);
        before = size - done;
        done = size;
    }
    return false;
}

static bool deliver(struct behind *behind, uint64_t serial)
{
    struct volume *volume = behind->volume;
    const size_t bytes = batch_bytes(behind->sending, NULL);
    int64_t sent_ns;
    int result;

    do {
        pthread_mutex_unlock(&behind->lock);
        sent_ns = clock_now_ns();
        result = batch_send(behind->sending);
        pthread_mutex_lock(&behind->lock);
        if (falls_behind(behind, result))
            return true;
        if (result < 0 && (is_passing(result) || volume->replay) && !pause_after(behind, result))
            return false;
    } while (is_passing(result));
    if (result < 0)
        return sort_out(behind);
    fit_to_link(behind, bytes, clock_now_ns() - sent_ns);
    batch_clear(behind->sending);
    if (behind->spool)
        spool_note_delivered(behind->spool, volume->keyring, serial);
    behind->delivered = serial;
    pthread_cond_broadcast(&behind->changed);
    return true;
}

/* Waits a moment for more, unless somebody waits for what there is. */
static bool is_due(struct behind *behind)
{
    const struct batch *filling = behind->filling;

    if (!filling->update_count || behind->has_kept) {
        if (behind->drafted)
            loop_thread_sleep(&behind->sender, TIDY_MS);
        else
            pthread_cond_wait(&behind->sender.wake, &behind->lock);
        backlog_tidy(behind);
        return false;
    }
    return behind->wanted > behind->delivered ||
           batch_bytes(filling, NULL) >= behind->bytes_max / 2 ||
           !cond_wait_until(&behind->sender.wake, &behind->lock, filling->begun_ns + GATHER_NS);
}

void *sender_run(void *argument)
{
    struct behind *behind = argument;
    SCOPED(replay_outcome_clear) struct replay_outcome outcome = {0}; /* of the backlog so far */
    DEMAND(DEMAND_AWAITED); /* by fsync here, and by recalls elsewhere */
    WITH_LOCK(&behind->lock);

    for (bool goes_on = true; goes_on && !behind->sender.is_stopping;) {
        struct batch *empty = behind->sending;

        if (!behind->volume->has_backlog && (!is_due(behind) || behind->has_kept))
            continue;
        NFS_PATIENCE(patience_of(behind));

        if (behind->volume->has_backlog) {
            goes_on = deliver_backlog(behind, &outcome);
        } else {
            behind->sending = behind->filling;
            behind->filling = empty;
            pthread_cond_broadcast(&behind->changed);
            goes_on = deliver(behind, behind->accepted);
        }
        thread_wipe_stack(); /* before the lock goes, and with it whoever waits to lock the mount */
    }
    behind->is_closed = behind->has_ended = true;
    tell_failure(behind, behind->failure ?: -ETIMEDOUT);
    return NULL;
}
