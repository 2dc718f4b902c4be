/* Byte-range locks. A file has one lock operation in progress at a time. */
#include "client-module/nfs/engine.h"

#include <fcntl.h>
#include <sys/param.h>
#include <uthash.h>
#include <utlist.h>

#define LAST_BYTE ((uint64_t)INT64_MAX - 1)

/* Exists while a file has lockers, or somebody wants its call_mutex. */
struct locked_file {
    struct nfs_state *state;
    struct nfs_fh fh;
    pthread_mutex_t call_mutex; /* held across each call about its locks */
    unsigned visitors;          /* under nfs_state.lock */
    struct nfs_locker *lockers; /* changed with call_mutex and nfs_state.lock */
    UT_hash_handle hh;
};

struct request {
    struct nfs_locker *locker;
    struct lock_range range;
    bool only_opened; /* the call opened the anchor again, and the LOCK is still to be sent */
};

static struct locked_file *find_file(const struct nfs_client *client, const struct nfs_fh *fh)
{
    struct locked_file *file;

    HASH_FIND(hh, client->state.files, fh->data, fh->size, file);
    return file;
}

static struct locked_file *visit(struct nfs_open *open, bool create)
{
    struct nfs_state *state = &open->client->state;
    WITH_LOCK(&state->lock);
    struct locked_file *file = find_file(open->client, &open->fh);

    if (!file && create && open->fh.size && (file = malloc(sizeof *file))) {
        *file = (struct locked_file){state, open->fh, .call_mutex = PTHREAD_MUTEX_INITIALIZER};
        HASH_ADD(hh, state->files, fh.data, file->fh.size, file);
        if (!file->hh.tbl)
            free(TAKE(file));
    }
    if (file)
        file->visitors++;
    return file;
}

static struct locked_file *file_enter(struct nfs_open *open, bool create)
{
    struct locked_file *file = visit(open, create);

    if (file)
        pthread_mutex_lock(&file->call_mutex);
    return file;
}

static void file_leave(struct locked_file *file)
{
    struct nfs_state *state = file->state;
    WITH_LOCK(&state->lock);

    pthread_mutex_unlock(&file->call_mutex);
    if (--file->visitors || file->lockers)
        return;
    HASH_DEL(state->files, file);
    free(file);
}
DEFINE_AUTO(struct locked_file, file_leave)

static struct nfs_locker *find_locker(const struct locked_file *file, uint64_t owner)
{
    struct nfs_locker *locker;

    LL_SEARCH_SCALAR2(file->lockers, locker, owner, owner, file_next);
    return locker;
}

static struct nfs_locker *add_locker(struct locked_file *file, struct nfs_open *open,
                                     uint64_t owner)
{
    struct nfs_locker *locker = malloc(sizeof *locker);
    WITH_LOCK(&file->state->lock);

    if (!locker)
        return NULL;
    *locker = (struct nfs_locker){owner, ++file->state->last_number, .anchor = open};
    open->references++;
    DL_APPEND(file->state->lockers, locker);
    DL_APPEND2(file->lockers, locker, file_prev, file_next);
    return locker;
}

/* A length of all ones reaches past any end of the file. */
static nfs4_range wire_range(uint64_t first, uint64_t last)
{
    return (nfs4_range){first, last >= LAST_BYTE ? UINT64_MAX : last - first + 1};
}

static nfs4_lock_type wire_type(int type)
{
    return type == F_RDLCK ? READ_LT : WRITE_LT;
}

/* For LOCK and LOCKU. op->out is the range to record, or NULL for one that is on record. */
static int decode_lock(struct nfs_call *call, const struct nfs_op *op, struct rpc_reply *reply)
{
    struct nfs_locker *locker = op->subject;
    const struct lock_range *range = op->out;
    nfs4_stateid stateid;
    WITH_LOCK(&call->client->state.lock);

    TRY(reader_xdr(&reply->results, XDR_OF(nfs4_stateid), &stateid));
    state_grant(&locker->grant, call, stateid);
    if (range)
        lock_ranges_set(&locker->ranges, *range);
    return 0;
}

static nfs4_lock_args lock_arguments(const struct nfs_locker *locker,
                                     const struct lock_range *range)
{
    const struct nfs_grant *opened = &locker->anchor->grant;
    nfs4_lock_args args = {
        .type = wire_type(range->type),
        .range = wire_range(range->first, range->last),
        .locker.is_new = locker->grant.epoch != opened->epoch,
    };

    if (args.locker.is_new)
        args.locker.nfs4_locker_u.fresh = (nfs4_new_locker){.open_stateid = opened->stateid,
                                                            .owner = state_owner(locker->number)};
    else
        args.locker.nfs4_locker_u.known.stateid = locker->grant.stateid;
    return args;
}

void lock_add_reclaim(struct nfs_call *call, struct nfs_locker *locker,
                      const struct lock_range *range)
{
    nfs4_lock_args args = lock_arguments(locker, range);

    args.reclaim = TRUE;
    compound_add(call, (struct nfs_op){OP_LOCK, decode_lock, .subject = locker},
                 XDR_OF(nfs4_lock_args), &args);
}

/* Linux's nfsd takes no current stateid in a LOCK. An open that is widened keeps its own. */
static int compose_lock(struct nfs_call *call, void *context)
{
    struct request *request = context;
    struct nfs_open *anchor = request->locker->anchor;
    struct nfs_op op = {OP_LOCK, decode_lock, .out = &request->range, .subject = request->locker};
    WITH_LOCK(&call->client->state.lock);
    int access = anchor->access | (request->range.type == F_RDLCK ? R_OK : W_OK);
    nfs4_lock_args args = lock_arguments(request->locker, &request->range);

    if (request->range.through->lock_lost)
        return -EIO;
    request->only_opened = anchor->grant.epoch != call->epoch;
    nfs_putfh(call, &anchor->fh);
    if (access != anchor->access || request->only_opened)
        open_add(call, anchor, access, CLAIM_FH);
    if (!request->only_opened)
        compound_add(call, op, XDR_OF(nfs4_lock_args), &args);
    return 0;
}

/* The last unlock covers the whole file, so that nothing can keep the stateid from being freed. */
static int compose_unlock(struct nfs_call *call, void *context)
{
    struct request *request = context;
    struct nfs_locker *locker = request->locker;
    struct lock_range *range = &request->range;
    WITH_LOCK(&call->client->state.lock);
    bool is_last = lock_ranges_within(&locker->ranges, range->first, range->last);
    nfs4_locku_args args = {
        .type = WRITE_LT,
        .stateid = locker->grant.stateid,
        .range = is_last ? wire_range(0, LAST_BYTE) : wire_range(range->first, range->last),
    };

    if (locker->grant.epoch != call->epoch) {
        lock_ranges_set(&locker->ranges, *range);
        return 0;
    }
    nfs_putfh(call, &locker->anchor->fh);
    compound_add(call, (struct nfs_op){OP_LOCKU, decode_lock, .out = range, .subject = locker},
                 XDR_OF(nfs4_locku_args), &args);
    if (is_last)
        compound_add(call, (struct nfs_op){.opcode = OP_FREE_STATEID}, XDR_OF(nfs4_stateid),
                     &args.stateid);
    return 0;
}

/* If the reply with the locker's stateid never came, only the same LOCK again can fetch it. */
static void add_full_unlock(struct nfs_call *call, const struct nfs_locker *locker)
{
    WITH_LOCK(&call->client->state.lock);
    const struct nfs_grant *opened = &locker->anchor->grant;
    nfs4_lock_args again = lock_arguments(locker, &locker->doubted);
    nfs4_locku_args args = {
        .type = WRITE_LT,
        .stateid = again.locker.is_new ? NFS_CURRENT_STATEID : locker->grant.stateid,
        .range = wire_range(0, LAST_BYTE),
    };

    call->only_in_epoch = opened->epoch;
    nfs_putfh(call, &locker->anchor->fh);
    if (again.locker.is_new)
        compound_add(call, (struct nfs_op){OP_LOCK, .decode = decode_unused_stateid},
                     XDR_OF(nfs4_lock_args), &again);
    compound_add(call, (struct nfs_op){OP_LOCKU, .decode = decode_unused_stateid},
                 XDR_OF(nfs4_locku_args), &args);
    compound_add(call, (struct nfs_op){.opcode = OP_FREE_STATEID}, XDR_OF(nfs4_stateid),
                 &args.stateid);
}

/* Or else the server would keep others out, for as long as this mount renews its lease. */
static void unlock_later(const struct nfs_locker *locker)
{
    AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(locker->anchor->client, 0);

    if (!call)
        return;
    add_full_unlock(call, locker);
    if (dispatch_detached(call))
        call = NULL;
}

static void drop_if_empty(struct locked_file *file, struct nfs_locker *locker)
{
    struct nfs_state *state = file->state;

    if (locker->ranges.count)
        return;
    if (locker->in_doubt)
        unlock_later(locker);
    pthread_mutex_lock(&state->recovery);
    pthread_mutex_lock(&state->lock);
    DL_DELETE(state->lockers, locker);
    DL_DELETE2(file->lockers, locker, file_prev, file_next);
    pthread_mutex_unlock(&state->lock);
    pthread_mutex_unlock(&state->recovery);
    open_release(locker->anchor);
    free(locker->ranges.items);
    free(locker);
}

static int reserve(struct nfs_state *state, const struct request *request)
{
    WITH_LOCK(&state->lock);

    return lock_ranges_reserve(&request->locker->ranges, request->range.type);
}

/* The server no longer knows the locker's stateid, so what it held is gone. */
static int note_revocation(struct nfs_state *state, const struct request *request)
{
    struct nfs_locker *locker = request->locker;
    bool unlocking = request->range.type == F_UNLCK;
    WITH_LOCK(&state->lock);

    locker->grant.epoch = 0;
    if (unlocking)
        lock_ranges_set(&locker->ranges, request->range);
    for (size_t i = 0; i < locker->ranges.count; i++)
        locker->ranges.items[i].through->lock_lost = true;
    return unlocking ? 0 : -EIO;
}

/* The last unlock counts as done, since unlock_later will see to it. */
static void note_doubt(struct nfs_state *state, const struct request *request)
{
    struct nfs_locker *locker = request->locker;
    const struct lock_range *range = &request->range;
    WITH_LOCK(&state->recovery);

    pthread_mutex_lock(&state->lock);
    locker->in_doubt = true;
    locker->doubted = *range;
    if (range->type == F_UNLCK && lock_ranges_within(&locker->ranges, range->first, range->last))
        lock_ranges_set(&locker->ranges, *range);
    pthread_mutex_unlock(&state->lock);
}

static int change(struct nfs_client *client, struct request *request)
{
    AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(client, NFS_CALL_ONCE);
    uint32_t status;
    int error;

    if (!call)
        return -ENOMEM;
    TRY(reserve(&client->state, request));
    call->compose = request->range.type == F_UNLCK ? compose_unlock : compose_lock;
    call->context = request;
    error = nfs_call_run(call);
    status = call->outcome.status;
    if (error == -ETIMEDOUT && (request->range.type == F_UNLCK || nfs_call_repeated(call)))
        note_doubt(&client->state, request);
    if (status == NFS4ERR_BAD_STATEID || status == NFS4ERR_STALE_STATEID ||
        status == NFS4ERR_ADMIN_REVOKED)
        return note_revocation(&client->state, request);
    if (status == NFS4ERR_NOSPC) /* FSAL_RTP's word for a user who has too many */
        error = -ENOLCK;
    return request->range.type == F_UNLCK && !request->locker->ranges.count ? 0 : error;
}

static int set_lock(struct nfs_open *open, struct nfs_open *through, const struct nfs_lock *lock)
{
    bool locking = lock->type != F_UNLCK;
    AUTO(file_leave) struct locked_file *file = file_enter(open, locking);
    struct request request = {
        .range = {lock->first, MIN(lock->last, LAST_BYTE), lock->type, through}};
    int error;

    if (file)
        request.locker = find_locker(file, lock->owner);
    if (file && !request.locker && locking)
        request.locker = add_locker(file, open, lock->owner);
    if (!request.locker)
        return locking ? -ENOLCK : 0;
    do
        error = change(open->client, &request);
    while (!error && request.only_opened);
    drop_if_empty(file, request.locker);
    return error;
}

int nfs_lock_set(struct nfs_open *open, const struct nfs_lock *lock)
{
    int error;

    if (lock->first > MIN(lock->last, LAST_BYTE))
        return -EINVAL;
    error = set_lock(open, open, lock);
    return nfs_lock_lost(open) ? -EIO : error;
}

int nfs_lock_keep(struct nfs_open *open, const struct nfs_lock *lock, struct nfs_open **holder)
{
    AUTO(nfs_open_free) struct nfs_open *made = open_new_lock_holder(open);

    if (!made)
        return -ENOMEM;
    TRY(set_lock(open, made, lock));
    *holder = TAKE(made);
    return 0;
}

static int decode_denial(struct nfs_call *call, const struct nfs_op *op, struct rpc_reply *reply)
{
    struct nfs_lock *lock = op->out;
    nfs4_denial denial;

    (void)call;
    TRY(reader_xdr(&reply->results, XDR_OF(nfs4_denial), &denial));
    if (denial.type < READ_LT || denial.type > WRITEW_LT)
        return -EBADMSG;
    lock->owner = 0;
    lock->type = denial.type == READ_LT || denial.type == READW_LT ? F_RDLCK : F_WRLCK;
    lock->first = MIN(denial.range.offset, LAST_BYTE);
    /* Ganesha gives a length of zero for a lock that has no end. */
    lock->last = lock->first + MIN(denial.range.length - 1, LAST_BYTE - lock->first);
    return 0;
}

int nfs_lock_test(struct nfs_open *open, struct nfs_lock *lock)
{
    AUTO(file_leave) struct locked_file *file = file_enter(open, true);
    AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(open->client, 0);
    const struct nfs_locker *locker = file ? find_locker(file, lock->owner) : NULL;
    /* No locker has the number 0. */
    nfs4_lockt_args args = {wire_type(lock->type), wire_range(lock->first, lock->last),
                            state_owner(locker ? locker->number : 0)};
    int error;

    if (!file || !call)
        return -ENOLCK;
    nfs_putfh(call, &file->fh);
    compound_add(call, (struct nfs_op){OP_LOCKT, .decode_denial = decode_denial, .out = lock},
                 XDR_OF(nfs4_lockt_args), &args);
    error = nfs_call_run(call);
    if (nfs_lock_lost(open))
        return -EIO;
    if (!error)
        lock->type = F_UNLCK;
    return error == -EAGAIN && nfs_call_succeeded(call) ? 0 : error;
}

bool nfs_lock_held(struct nfs_open *open, const struct nfs_fh *fh, uint64_t owner)
{
    WITH_LOCK(&open->client->state.lock);
    const struct locked_file *file = find_file(open->client, fh ?: &open->fh);

    return file && find_locker(file, owner);
}

bool nfs_lock_lost(struct nfs_open *open)
{
    WITH_LOCK(&open->client->state.lock);

    return open->lock_lost;
}

/* No range may go on naming the open, even if the server cannot be told. */
static void forget(struct nfs_state *state, const struct request *request)
{
    pthread_mutex_lock(&state->recovery);
    pthread_mutex_lock(&state->lock);
    lock_ranges_set(&request->locker->ranges, request->range);
    pthread_mutex_unlock(&state->lock);
    pthread_mutex_unlock(&state->recovery);
}

void locks_drop(struct nfs_open *open)
{
    AUTO(file_leave) struct locked_file *file = file_enter(open, false);
    struct nfs_locker *following;

    for (struct nfs_locker *locker = file ? file->lockers : NULL; locker; locker = following) {
        following = locker->file_next;
        for (size_t i = locker->ranges.count; i-- > 0;) {
            struct request request = {locker, .range = locker->ranges.items[i]};

            request.range.type = F_UNLCK;
            if (request.range.through == open && change(open->client, &request) < 0)
                forget(file->state, &request);
        }
        drop_if_empty(file, locker);
    }
}
