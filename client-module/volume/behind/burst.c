#include "client-module/volume/behind/burst.h"

#include "client-module/volume/behind/replay.h"
#include "client-module/volume/offline/attempt.h"
#include "client-module/volume/prefetch/upgrade.h"
#include "client-module/volume/update/txn.h"
#include "common/clock.h"

#define GAP_NS NS_PER_S
#define REFUSED_NS (2 * NS_PER_S)

enum {
    CHANGES_TO_BEGIN = 8, /* more than an editor makes to save one file */
    DIRECTORY_BLOCKS_MAX = 256,
};

static bool is_on(const struct volume *volume)
{
    return volume->replay ? volume->replay->runs_behind : volume->leases.burst != 0;
}

bool burst_is_on(struct volume *volume)
{
    WITH_LOCK(&volume->lock);

    return is_on(volume);
}

/* Returns whether a burst is on. */
static bool count_in(struct volume *volume, bool is_change)
{
    struct burst *burst = &volume->burst;
    const int64_t now_ns = clock_now_ns();
    WITH_LOCK(&volume->lock);

    if (!burst->in_progress++ && now_ns - burst->last_ns > GAP_NS)
        burst->changes = 0;
    burst->changes += is_change && burst->changes < CHANGES_TO_BEGIN;
    if (burst->is_allowed && is_change && burst->changes == CHANGES_TO_BEGIN && !is_on(volume) &&
        now_ns >= burst->not_before_ns) {
        volume->leases.wants_to_write = true;
        pthread_cond_signal(&volume->leases.steward.wake);
    }
    return is_on(volume);
}

void burst_leave(struct volume *volume)
{
    WITH_LOCK(&volume->lock);

    volume->burst.in_progress--;
    volume->burst.last_ns = clock_now_ns();
}

/* Returns 1 if it has the lease, 0 if that is to be asked for, and -1 if it was lately refused. */
static int standing_of(struct object *object)
{
    WITH_LOCK(&object->volume->lock);

    if (lease_is_held(object, LEASE_WRITE))
        return 1;
    return object->guarded || clock_now_ns() < object->unleasable_until_ns ? -1 : 0;
}

/* A directory's buckets come too, since fetching one later would have to wait for the batch. */
static void take_lease(struct view *view)
{
    struct object *object = view->object;
    SCOPED(fetch_close) struct fetch fetch;

    fetch_init(&fetch, view, false);
    fetch.wish = WISH_WRITE;
    if (object->is_directory && view->version && view->version->blocks <= DIRECTORY_BLOCKS_MAX)
        fetch_want(&fetch, (struct want){WANT_BLOCKS, 0, view->version->blocks});
    (void)!fetch_all(&fetch); /* the transaction will meet the failure, and explain it */
    WITH_LOCK(&object->volume->lock);

    if (lease_is_held(object, LEASE_WRITE))
        return;
    object->unleasable_until_ns = clock_now_ns() + REFUSED_NS;
    object->volume->burst.misses =
        0; /* others are at work here, so it is no time to ask for more */
}

void burst_note_made_alone(struct object *made, const struct object *directory)
{
    WITH_LOCK(&made->volume->lock);

    made->unleasable_until_ns = directory->unleasable_until_ns;
}

void burst_join(struct txn *txn, bool is_write)
{
    struct volume *volume = txn->objects[0]->volume;

    txn->is_in_burst = txn->is_operation = true;
    txn->may_run_behind = count_in(volume, !is_write && !txn->retry->rounds);
    if (offline_is_on()) {
        txn->may_run_behind = true;
        return;
    }
    for (size_t i = 0; !volume->replay && i < txn->count; i++)
        txn->may_run_behind &= standing_of(txn->objects[i]) >= 0;
    for (size_t i = 0; !volume->replay && txn->may_run_behind && i < txn->count; i++) {
        if (standing_of(txn->objects[i]) == 0)
            upgrade_after_miss(volume);
        if (standing_of(txn->objects[i]) == 0)
            take_lease(&txn->views[i]);
        txn->may_run_behind = standing_of(txn->objects[i]) > 0;
    }
}
