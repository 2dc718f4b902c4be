#include "ganesha-fsal/lease/table.h"

#include "ganesha-fsal/lease/state.h"

#include <utlist.h>

/* Longer than a client pauses after NFS4ERR_DELAY, so that whoever caused a recall has its turn. */
#define COOLING_FIRST_NS (2 * NS_PER_S)
#define STRIKES_KEPT_NS (60 * NS_PER_S)

enum {
    COOLINGS = 8192,
    STRIKES_MAX = 5,
    STRIKES_FAIR = 2, /* up to here, whoever caused the recall may have the lease next */
};

/* An object that has leases. */
struct leased {
    struct inode_key key;
    struct lease *leases;
    UT_hash_handle hh;
};

/* An object that was recalled lately. Another may take its place, which only costs a recall. */
struct cooling {
    uint8_t id[OBJECT_ID_BYTES]; /* and not its inode, which a new object may get at once */
    int64_t recalled_ns;
    unsigned strikes;
    uint64_t clientid;
};

pthread_mutex_t leases_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t returned = PTHREAD_COND_INITIALIZER;
static struct leased *table;
static struct cooling coolings[COOLINGS];
static uint64_t returns;
static unsigned waiting;

/* The grace period is what keeps a restarted server from breaking the leases that it forgot. */
int64_t lease_term_ns(void)
{
    const nfs_version4_parameter_t *nfs = &nfs_param.nfsv4_param;

    if (nfs->graceless)
        return 0;
    return MIN(LEASE_TERM_MS_MAX * NS_PER_MS,
               (int64_t)MIN(nfs->grace_period, nfs->lease_lifetime) * NS_PER_S);
}

int64_t lease_binds_until(const struct holder *holder, int64_t recalled_ns)
{
    return MIN(holder->expires_ns, recalled_ns + 2 * lease_term_ns());
}

static struct leased *find(struct inode_key key)
{
    struct leased *object;

    HASH_FIND(hh, table, &key, sizeof key, object);
    return object;
}

static void detach(struct lease *lease)
{
    struct leased *object = TAKE(lease->on);

    if (!object)
        return;
    DL_DELETE(object->leases, lease);
    if (!object->leases) {
        HASH_DEL(table, object);
        gsh_free(object);
    }
}

void lease_drop(struct lease *lease)
{
    struct holder *holder = lease->holder;

    detach(lease);
    if (lease->unheard_prev)
        DL_DELETE2(holder->unheard, lease, unheard_prev, unheard_next);
    HASH_DEL(holder->leases, lease);
    holder->user->leases--;
    gsh_free(lease);
}

void leases_note_return(void)
{
    returns++;
    pthread_cond_broadcast(&returned);
}

void lease_conflict_add(struct lease_conflict *conflict, int64_t free_ns)
{
    if (!conflict->free_ns)
        *conflict = (struct lease_conflict){free_ns, returns, false};
    conflict->free_ns = MIN(conflict->free_ns, free_ns);
}

static uint64_t caller_clientid(void)
{
    return op_ctx->clientid ? *op_ctx->clientid : 0;
}

static struct cooling *cooling_of(const uint8_t *id)
{
    return &coolings[(id[0] << 8 | id[1]) % COOLINGS];
}

static void strike(const uint8_t *id, int64_t now_ns)
{
    struct cooling *cooling = cooling_of(id);
    const bool is_repeat = memcmp(cooling->id, id, OBJECT_ID_BYTES) == 0 &&
                           now_ns - cooling->recalled_ns < STRIKES_KEPT_NS;

    memcpy(cooling->id, id, OBJECT_ID_BYTES);
    cooling->recalled_ns = now_ns;
    cooling->strikes = is_repeat ? MIN(cooling->strikes + 1, STRIKES_MAX) : 1;
    cooling->clientid = caller_clientid();
}

static bool is_cooling(const uint8_t *id)
{
    const struct cooling *cooling = cooling_of(id);

    if (!cooling->strikes || memcmp(cooling->id, id, OBJECT_ID_BYTES) != 0 ||
        (cooling->strikes <= STRIKES_FAIR && cooling->clientid == caller_clientid()))
        return false;
    return clock_now_ns() - cooling->recalled_ns < COOLING_FIRST_NS << (cooling->strikes - 1);
}

static void start_recall(struct lease *lease, int64_t now_ns)
{
    struct holder *holder = lease->holder;

    lease->recalled_ns = now_ns;
    lease->recall_serial = ++holder->last_serial;
    DL_APPEND2(holder->unheard, lease, unheard_prev, unheard_next);
    holder_wake(holder);
}

static bool recalls(enum lease_use use, const struct lease *lease)
{
    return use == USE_WRITE || use == (lease->is_write ? USE_READ : USE_WRITE_AHEAD);
}

void leases_recall(struct inode_key body, enum lease_use use, uint64_t mount_id,
                   struct lease_conflict *conflict)
{
    WITH_LOCK(&leases_lock);
    const struct leased *object = find(body);
    const struct holder *own = object ? holder_current() : NULL;
    const int64_t now_ns = object ? clock_now_ns() : 0;
    const struct lease *struck = NULL;

    if (own && mount_id && own->mount_id != mount_id)
        own = NULL;
    for (struct lease *lease = object ? object->leases : NULL, *next; lease; lease = next) {
        next = lease->next;
        if (lease->holder == own || !(lease->is_write || use >= USE_WRITE_AHEAD))
            continue;
        /* One that has run out ends at once, and its holder hears of that before it is renewed. */
        const bool has_run_out = lease->holder->expires_ns <= now_ns;

        if (!lease->recall_serial && (has_run_out || recalls(use, lease))) {
            start_recall(lease, now_ns);
            struck = has_run_out ? struck : lease;
        }
        const int64_t free_ns =
            lease_binds_until(lease->holder, lease->recall_serial ? lease->recalled_ns : now_ns);

        if (free_ns <= now_ns) {
            detach(lease);
            continue;
        }
        lease_conflict_add(conflict, free_ns);
        conflict->is_hidden |= lease->is_write;
    }
    if (struck)
        strike(struck->id, now_ns);
}

bool leases_begin_wait(void)
{
    if (waiting >= nfs_param.core_param.rpc.ioq_thrd_max / 2)
        return false;
    waiting++;
    return true;
}

void leases_end_wait(void)
{
    waiting--;
}

int leases_wait(int64_t free_ns, int64_t deadline_ns)
{
    if (clock_now_ns() >= deadline_ns || !leases_begin_wait())
        return -EAGAIN;
    cond_wait_until(&returned, &leases_lock, MIN(free_ns, deadline_ns));
    leases_end_wait();
    return 0;
}

int leases_await(const struct lease_conflict *conflict, int64_t deadline_ns)
{
    WITH_LOCK(&leases_lock);

    if (conflict->returns_seen != returns && clock_now_ns() < deadline_ns)
        return 0;
    return leases_wait(conflict->free_ns, deadline_ns);
}

/* NULL unless the caller may be granted leases. */
static struct holder *grantee(void)
{
    struct holder *holder = holder_current();

    return holder && !holder->all_recalled_ns && !holder_is_hushed(holder) ? holder : NULL;
}

bool leases_may_grant(bool *may_write)
{
    WITH_LOCK(&leases_lock);
    const struct holder *holder = grantee();

    *may_write = holder && holder->is_writer && !holder->must_stop;
    return holder;
}

/* Leaves out what others' leases rule out. While any is being recalled, that is everything. */
static uint8_t rights_left(const struct leased *object, const struct holder *own, uint8_t rights)
{
    for (const struct lease *lease = object ? object->leases : NULL; lease; lease = lease->next) {
        if (lease->recall_serial || (lease->holder != own && lease->is_write))
            return 0;
        if (lease->holder != own)
            rights &= ~LEASE_WRITE;
    }
    return rights;
}

static struct lease *lease_new(struct holder *holder, struct inode_key key, const uint8_t *id)
{
    struct lease *lease = gsh_calloc(1, sizeof *lease);
    struct leased *object = find(key);

    if (!object) {
        object = gsh_calloc(1, sizeof *object);
        object->key = key;
        HASH_ADD(hh, table, key, sizeof key, object);
    }
    memcpy(lease->id, id, OBJECT_ID_BYTES);
    lease->holder = holder;
    lease->on = object;
    DL_APPEND(object->leases, lease);
    HASH_ADD(hh, holder->leases, id, OBJECT_ID_BYTES, lease);
    if (!object->hh.tbl || !lease->hh.tbl)
        abort(); /* as gsh_calloc does */
    holder->user->leases++;
    return lease;
}

/* A holder keeps its lease on what it removes, and the inode may go to a new object at once. */
static void end_former_leases(struct inode_key body, const uint8_t *id)
{
    const struct leased *object = find(body);

    for (struct lease *lease = object ? object->leases : NULL, *next; lease; lease = next) {
        next = lease->next;
        if (memcmp(lease->id, id, OBJECT_ID_BYTES) != 0)
            detach(lease);
    }
}

struct lease_grant leases_grant(struct inode_key body, const uint8_t *id, uint8_t rights,
                                bool is_new)
{
    WITH_LOCK(&leases_lock);
    struct holder *holder = grantee();
    struct lease *lease = NULL;

    if (!holder)
        return (struct lease_grant){0};
    if (!holder->is_writer || holder->must_stop)
        rights &= ~LEASE_WRITE;
    if (is_new)
        end_former_leases(body, id);
    rights = rights_left(find(body), holder, rights);
    HASH_FIND(hh, holder->leases, id, OBJECT_ID_BYTES, lease);
    /* A second body with the same id, which repair leaves, gets none while the first has one. */
    if (!rights || (lease && (!lease->on || !inode_key_equal(lease->on->key, body))))
        return (struct lease_grant){0};
    if (!lease && (HASH_COUNT(holder->leases) >= LEASES_PER_HOLDER_MAX ||
                   holder->user->leases >= LEASES_PER_USER_MAX || is_cooling(id)))
        return (struct lease_grant){0};
    lease = lease ?: lease_new(holder, body, id);
    lease->is_write |= rights & LEASE_WRITE;
    lease->number = ++holder->last_number;
    return (struct lease_grant){rights, holder->token, lease->number};
}
