/* The thread that sends each batch, and sorts the spool out if the server refuses one. */
#include "client-module/volume/behind/replay.h"
#include "client-module/volume/behind/state.h"
#include "client-module/volume/lease/reports.h"
#include "client-module/volume/ledger_check.h"
#include "common/clock.h"
#include "common/files.h"
#include "common/pool.h"

#include <sys/param.h>

#define GATHER_NS (50 * NS_PER_MS)
#define BATCH_TIME_NS NS_PER_S

enum {
    RETRY_MS = 200,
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

/* A small batch says little of the link, since its time is that of the server's syncs. */
static void fit_to_link(struct behind *behind, size_t bytes, int64_t took_ns)
{
    struct nfs_status status;

    nfs_client_status(behind->volume->store.client, &status);
    const int64_t busy_ns = MAX(took_ns - status.fastest_ns, NS_PER_MS);
    const size_t carried = bytes * BATCH_TIME_NS / busy_ns;

    if (busy_ns > BATCH_TIME_NS)
        behind->bytes_max = MAX(carried, MAX(behind->bytes_max / 4, (size_t)BATCH_BYTES_MIN));
    else
        behind->bytes_max = MIN(MAX(behind->bytes_max, MIN(carried, 16 * bytes)), BATCH_BYTES_MAX);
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

/* Returns false if the sender is to end. */
static bool sort_out(struct behind *behind)
{
    struct volume *volume = behind->volume;
    SCOPED(replay_outcome_clear) struct replay_outcome outcome = {0};
    int result;

    behind->is_closed = true;
    behind->failure = 0;
    do {
        pthread_mutex_unlock(&behind->lock);
        result = spool_read(behind->spool) ?: replay_spool(volume, behind->spool, &outcome);
        pthread_mutex_lock(&behind->lock);
        if (is_passing(result) && !pause_after(behind, result))
            return false;
        behind->failure = 0;
    } while (is_passing(result));
    if (behind->has_kept)
        return false;
    if (result == 0)
        (void)!spool_remove(behind->spool); /* or else the next mount finds nothing in it to do */
    spool_close(TAKE(behind->spool));
    pthread_mutex_lock(&volume->lock);
    if (result < 0)
        take_new_id(volume);
    reports_rejoin(volume);
    volume->store.doubt_ns = clock_now_ns();
    pthread_mutex_unlock(&volume->lock);
    forget_batch(behind->sending, &outcome, result < 0);
    forget_batch(behind->filling, &outcome, result < 0);
    volume->has_been_refused |= result < 0;
    behind->has_strayed |= result < 0 || outcome.conflicts;
    behind->delivered = behind->accepted;
    behind->is_closed = false;
    pthread_cond_broadcast(&behind->changed);
    return true;
}

/* Returns false if the sender is to end. */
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
        pthread_cond_wait(&behind->sender.wake, &behind->lock);
        return false;
    }
    return behind->wanted > behind->delivered ||
           batch_bytes(filling, NULL) >= behind->bytes_max / 2 ||
           !cond_wait_until(&behind->sender.wake, &behind->lock, filling->begun_ns + GATHER_NS);
}

void *sender_run(void *argument)
{
    struct behind *behind = argument;
    WITH_LOCK(&behind->lock);

    for (bool goes_on = true; goes_on && !behind->sender.is_stopping;) {
        struct batch *empty = behind->sending;

        if (!is_due(behind) || behind->has_kept)
            continue;
        behind->sending = behind->filling;
        behind->filling = empty;
        pthread_cond_broadcast(&behind->changed);
        goes_on = deliver(behind, behind->accepted);
        thread_wipe_stack(); /* before the lock goes, and with it whoever waits to lock the mount */
    }
    behind->is_closed = true;
    tell_failure(behind, behind->failure ?: -ETIMEDOUT);
    return NULL;
}
