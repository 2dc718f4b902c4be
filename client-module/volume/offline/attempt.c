#include "client-module/volume/offline/attempt.h"

#include "client-module/volume/objects.h"
#include "common/clock.h"
#include "common/log.h"

static _Thread_local struct attempt *current;
static _Thread_local enum nfs_patience outer_patience;

struct attempt *attempt_current(void)
{
    return current;
}

bool offline_is_on(void)
{
    return current && current->stage == ATTEMPT_OFFLINE;
}

bool offline_is_due(struct volume *volume)
{
    return volume->has_backlog || nfs_client_is_away(volume->store.client);
}

static void enter(struct attempt *attempt, enum attempt_stage stage)
{
    attempt->stage = stage;
    attempt->backlogs_ended = attempt->volume->backlogs_ended;
    outer_patience = nfs_patience_set(stage == ATTEMPT_OFFLINE ? NFS_NO_CALLS : NFS_UNTIL_AWAY);
    current = attempt;
}

void attempt_enter_offline(struct attempt *attempt)
{
    enter(attempt, ATTEMPT_OFFLINE);
}

void attempt_leave(struct attempt *attempt)
{
    if (current != attempt)
        return;
    nfs_patience_set(outer_patience);
    current = NULL;
}

/* For an update that the spool has not taken over. Returns 1 if the server has applied it. */
static int settle_doubt(struct attempt *attempt, bool asks)
{
    struct volume *volume = attempt->volume;
    const struct update_number doubt = attempt->doubt;
    uint64_t applied[NUMBER_SLOTS] = {0};

    if (!doubt.last)
        return 0;
    volume->writer_id++; /* as after any call that has timed out */
    const int result = asks ? numbers_ask(volume, doubt.mount_id, applied) : 0;

    volume->store.doubt_ns = clock_now_ns();
    attempt->doubt = (struct update_number){0};
    number_release(volume, &doubt);
    return result ?: applied[doubt.slot] >= doubt.last;
}

static void explain_wait(struct volume *volume)
{
    if (nfs_client_is_away(volume->store.client) &&
        atomic_exchange(&volume->explained_miss, volume->backlogs_ended + 1) !=
            volume->backlogs_ended + 1)
        log_warning("a call on something that is pinned needs the server, since the disk cache "
                    "lacks part of it, or it cannot be done offline");
}

static bool start(struct attempt *attempt)
{
    if (current || !attempt->is_pinned)
        attempt->stage = ATTEMPT_AS_MOUNTED;
    else
        enter(attempt, attempt->is_local || offline_is_due(attempt->volume) ? ATTEMPT_OFFLINE
                                                                            : ATTEMPT_ONLINE);
    return true;
}

bool attempt_again(struct attempt *attempt, int *result)
{
    if (attempt->stage == ATTEMPT_NEW)
        return start(attempt);
    if (attempt->stage == ATTEMPT_AS_MOUNTED)
        return false;
    attempt_leave(attempt);
    if (*result == -ETIMEDOUT && attempt->stage == ATTEMPT_ONLINE) {
        attempt_enter_offline(attempt);
        return true;
    }
    const int was_applied = settle_doubt(attempt, *result == OFFLINE_MISS);

    if (*result != OFFLINE_MISS)
        return false;
    if (was_applied || attempt->is_local) {
        *result = was_applied > 0 ? ATTEMPT_WAS_APPLIED : was_applied ?: -ESTALE;
        return false;
    }
    if (attempt->backlogs_ended != attempt->volume->backlogs_ended)
        return start(attempt);
    if (!attempt->may_miss)
        explain_wait(attempt->volume);
    attempt->stage = ATTEMPT_AS_MOUNTED;
    return true;
}
