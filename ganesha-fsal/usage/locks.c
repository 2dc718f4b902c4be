#include "ganesha-fsal/usage/locks.h"

#include "ganesha-fsal/usage/users.h"

/* One owner's locks in one file. */
struct locker {
    const struct state_t *state;
    struct user_counts *user;
    uint64_t ranges; /* at least 1, since the state keeps a descriptor even without any */
    UT_hash_handle hh;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct locker *lockers; /* under the lock, as is all in them */

static struct locker *find(const struct state_t *state)
{
    struct locker *locker;

    HASH_FIND_PTR(lockers, &state, locker);
    return locker;
}

/* A new lock is listed, and not yet merged with its neighbours. */
static uint64_t count_ranges(const struct state_t *state)
{
    const struct glist_head *head = &state->state_data.lock.state_locklist;
    uint64_t count = 0;

    for (const struct glist_head *each = head->next; each != head; each = each->next)
        count++;
    return MAX(count, 1);
}

static void set_ranges(struct locker *locker, uint64_t ranges)
{
    locker->user->locks += ranges - locker->ranges;
    locker->ranges = ranges;
}

static bool admit(const struct state_t *state, uint64_t ranges, struct user_counts *user,
                  uint64_t limit)
{
    WITH_LOCK(&lock);
    struct locker *locker = find(state);

    if (locker)
        user = locker->user;
    if (user->locks - (locker ? locker->ranges : 0) + ranges > limit)
        return false;
    if (!locker) {
        locker = gsh_malloc(sizeof *locker);
        *locker = (struct locker){state, .user = user};
        HASH_ADD_PTR(lockers, state, locker);
        if (!locker->hh.tbl)
            abort(); /* as gsh_malloc does */
    }
    set_ranges(locker, ranges);
    return true;
}

static bool is_lock_state(const struct state_t *state)
{
    return state && state->state_type == STATE_TYPE_LOCK;
}

int locks_admit(const struct state_t *state, const fsal_lock_param_t *wanted)
{
    struct user_counts *user = users_current();

    if (!is_lock_state(state) ||
        admit(state, count_ranges(state), user,
              wanted->lock_reclaim ? UINT64_MAX : export_current()->limits.locks_per_user))
        return 0;
    users_note_refusal(user, "locks_per_user");
    return -ETOOMANYLOCKS;
}

void locks_note_unlock(const struct state_t *state)
{
    const uint64_t ranges = is_lock_state(state) ? count_ranges(state) : 0;
    WITH_LOCK(&lock);
    struct locker *locker = find(state);

    if (locker)
        set_ranges(locker, ranges);
}

void locks_forget(const struct state_t *state)
{
    WITH_LOCK(&lock);
    AUTO_FREE struct locker *locker = find(state);

    if (!locker)
        return;
    set_ranges(locker, 0);
    HASH_DEL(lockers, locker);
}

static uint64_t count_inner_unlocks(const struct request *request)
{
    const COMPOUND4args *compound = compat_compound();
    const nfs_argop4 *end = compound->argarray.argarray_val + compound->argarray.argarray_len;
    uint64_t count = 0;

    for (const nfs_argop4 *each = request_operation(request); each < end; each++) {
        const LOCKU4args *unlock = &each->nfs_argop4_u.oplocku;

        count += each->argop == NFS4_OP_LOCKU && unlock->offset && unlock->length != UINT64_MAX;
    }
    return count;
}

static uint64_t count_held(const struct user_counts *user)
{
    WITH_LOCK(&lock);

    return user->locks;
}

/* Twice the limit, so that someone who has reached it can still let go of one range at a time. */
int locks_check_splits(const struct request *request)
{
    const uint64_t splits = count_inner_unlocks(request);
    struct user_counts *user = splits ? users_current() : NULL;

    if (!user || count_held(user) + splits <= 2 * (uint64_t)export_current()->limits.locks_per_user)
        return 0;
    users_note_refusal(user, "locks_per_user");
    return -ETOOMANYLOCKS;
}
