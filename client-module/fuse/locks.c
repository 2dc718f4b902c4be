/*
 * fcntl and flock locks, held on the server. A store has no call that waits for a lock, so one
 * thread asks again for all who wait, and no FUSE worker is tied up.
 */
#include "client-module/fuse/requests.h"

#include "client-module/fuse/admission.h"
#include "client-module/fuse/node.h"
#include "client-module/fuse/notify.h"
#include "common/clock.h"
#include "common/loop_thread.h"
#include "common/pool.h"

#include <stdatomic.h>
#include <sys/file.h>
#include <sys/param.h>
#include <utlist.h>

enum {
    POLL_MS_MIN = 2,
    POLL_MS_MAX = 200,
};

struct lock_wait {
    fuse_req_t request;
    struct handle *handle;
    struct store_lock lock;
    int64_t pause_ns;
    int64_t due_ns;                /* lock_waits' lock */
    struct lock_wait *prev, *next; /* lock_waits' lock */
};

struct lock_waits {
    pthread_mutex_t lock; /* guards all below */
    struct lock_wait *by_due;
    bool is_trying; /* the thread has taken one of them out, to ask again */
    pthread_cond_t attempt_ended;
    struct loop_thread thread;
};

void locks_wake(struct mount *mount)
{
    struct lock_waits *waits = mount->lock_waits;
    WITH_LOCK(&waits->lock);

    for (struct lock_wait *wait = waits->by_due; wait; wait = wait->next)
        wait->due_ns = 0;
    if (waits->by_due)
        pthread_cond_signal(&waits->thread.wake);
}

/* What the last holder wrote, and the names that it made, must be seen. */
static int refresh(struct file *file)
{
    struct mount *mount = file->mount;
    struct store_attr attr;

    mount->store->doubt_ns = clock_now_ns();
    TRY(STORE_CALL(getattr, file->node->object, STORE_AGE_NOW, &attr));
    notify_now_if_edited(mount, file->node, attr.outside_edits);
    return 0;
}

static bool is_flock(const struct store_lock *lock)
{
    return lock->first == FLOCK_BYTE;
}

static int try_lock(struct handle *handle, const struct store_lock *lock)
{
    struct store_open *open = is_flock(lock) ? handle->flock_open : handle->open;
    struct file *file = handle->file;
    int result;

    if (lock->type != F_WRLCK) /* it may be giving up the right to write */
        update_queue_flush(file->node->object);
    TRY(handle->store->ops->lock_set(open, lock));
    if (is_flock(lock)) {
        WITH_LOCK(&file->lock);

        handle->holds_flock = lock->type != F_UNLCK;
    }
    if (lock->type != F_WRLCK)
        locks_wake(file->mount);
    result = lock->type == F_UNLCK ? 0 : refresh(file);
    if (result < 0) {
        struct store_lock undo = *lock;

        undo.type = F_UNLCK;
        TRY(handle->store->ops->lock_set(open, &undo));
    }
    return result;
}

static void reply_lock(fuse_req_t request, int result)
{
    if (result == -EAGAIN)
        fuse_reply_err(request, EAGAIN);
    else
        reply_result(request, result);
}

static void on_interrupt(fuse_req_t request, void *mount)
{
    (void)request;
    locks_wake(mount);
}

static int compare_due(const struct lock_wait *a, const struct lock_wait *b)
{
    return (a->due_ns > b->due_ns) - (a->due_ns < b->due_ns);
}

static void schedule(struct mount *mount, struct lock_wait *wait)
{
    struct lock_waits *waits = mount->lock_waits;
    WITH_LOCK(&waits->lock);

    wait->due_ns = clock_now_ns() + wait->pause_ns;
    wait->pause_ns = MIN(2 * wait->pause_ns, POLL_MS_MAX * NS_PER_MS);
    DL_INSERT_INORDER(waits->by_due, wait, compare_due);
    pthread_cond_signal(&waits->thread.wake);
}

static void lock_or_wait(fuse_req_t request, struct handle *handle, struct store_lock lock,
                         bool may_wait)
{
    struct mount *mount = mount_of(request);
    int result = try_lock(handle, &lock);
    struct lock_wait *wait;

    if (result != -EAGAIN || !may_wait) {
        reply_lock(request, result);
        return;
    }
    wait = malloc(sizeof *wait);
    if (!wait) {
        reply_result(request, -ENOLCK);
        return;
    }
    *wait = (struct lock_wait){
        .request = request, .handle = handle, .lock = lock, .pause_ns = POLL_MS_MIN * NS_PER_MS};
    fuse_req_interrupt_func(request, on_interrupt, mount);
    schedule(mount, wait);
}

static void ask_again(struct mount *mount, struct lock_wait *wait, bool stopping)
{
    int result = stopping                              ? -ENOLCK
                 : fuse_req_interrupted(wait->request) ? -EINTR
                 : admission_refusal(mount)            ? -EAGAIN
                                                       : try_lock(wait->handle, &wait->lock);

    if (result == -EAGAIN) {
        schedule(mount, wait);
        return;
    }
    fuse_req_interrupt_func(wait->request, NULL, NULL);
    reply_result(wait->request, result);
    free(wait);
    thread_wipe_stack(); /* refreshing the file has opened its header there */
}

static void *run(void *argument)
{
    struct mount *mount = argument;
    struct lock_waits *waits = mount->lock_waits;
    WITH_LOCK(&waits->lock);

    while (waits->by_due || !waits->thread.is_stopping) {
        struct lock_wait *first = waits->by_due;
        bool stopping = waits->thread.is_stopping;

        if (!first) {
            pthread_cond_wait(&waits->thread.wake, &waits->lock);
        } else if (!stopping && first->due_ns > clock_now_ns()) {
            cond_wait_until(&waits->thread.wake, &waits->lock, first->due_ns);
        } else {
            DL_DELETE(waits->by_due, first);
            waits->is_trying = true;
            pthread_mutex_unlock(&waits->lock);
            ask_again(mount, first, stopping);
            pthread_mutex_lock(&waits->lock);
            waits->is_trying = false;
            pthread_cond_broadcast(&waits->attempt_ended);
        }
    }
    return NULL;
}

int locks_new(struct mount *mount)
{
    struct lock_waits *waits = mount->lock_waits = malloc(sizeof *waits);

    if (!waits)
        return -ENOMEM;
    *waits = (struct lock_waits){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .attempt_ended = PTHREAD_COND_INITIALIZER,
        .thread = LOOP_THREAD_INIT(&waits->lock),
    };
    return loop_thread_start(&waits->thread, run, mount);
}

void locks_stop(struct mount *mount)
{
    if (!mount->lock_waits)
        return;
    loop_thread_stop(&mount->lock_waits->thread);
    run(mount); /* refuses those who began to wait after the thread had ended */
}

void locks_free(struct mount *mount)
{
    free(mount->lock_waits);
}

void locks_await_attempt(struct mount *mount)
{
    struct lock_waits *waits = mount->lock_waits;
    WITH_LOCK(&waits->lock);

    while (waits->is_trying)
        pthread_cond_wait(&waits->attempt_ended, &waits->lock);
}

static struct store_lock lock_of(const struct fuse_file_info *info, const struct flock *range)
{
    uint64_t last = range->l_len ? (uint64_t)range->l_start + range->l_len - 1 : UINT64_MAX;

    return (struct store_lock){info->lock_owner, range->l_type,
                               MIN((uint64_t)range->l_start, FCNTL_LAST_BYTE),
                               MIN(last, FCNTL_LAST_BYTE)};
}

static void on_setlk(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info,
                     struct flock *range, int may_wait)
{
    (void)id;
    lock_or_wait(request, handle_of(info), lock_of(info, range), may_wait);
}

static void on_getlk(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info,
                     struct flock *range)
{
    struct handle *handle = handle_of(info);
    struct store_lock lock = lock_of(info, range);
    int result = handle->store->ops->lock_test(handle->open, &lock);

    (void)id;
    if (result < 0) {
        reply_result(request, result);
        return;
    }
    range->l_type = (short)lock.type;
    range->l_start = (off_t)lock.first;
    range->l_len = lock.last >= FCNTL_LAST_BYTE ? 0 : (off_t)(lock.last - lock.first + 1);
    range->l_pid = 0; /* the holder may be on another machine */
    fuse_reply_lock(request, range);
}

int locks_check(struct handle *handle)
{
    const struct store_ops *ops = handle->store->ops;
    struct store_open *flock_open = handle->flock_open;

    return ops->lock_lost(handle->open) || (flock_open && ops->lock_lost(flock_open)) ? -EIO : 0;
}

int locks_close(struct handle *handle, uint64_t owner)
{
    struct store_lock everything = {owner, F_UNLCK, 0, FCNTL_LAST_BYTE};

    return handle->store->ops->lock_held(handle->open, owner) ? try_lock(handle, &everything) : 0;
}

/* Returns whether the handle has none yet, and so has taken this one. */
static bool adopt_flock_open(struct handle *handle, struct store_open *open)
{
    struct store_open *none = NULL;

    return atomic_compare_exchange_strong(&handle->flock_open, &none, open);
}

/* flock needs no particular access, but the server wants the file open for the kind of lock. */
static int open_for_flock(struct handle *handle)
{
    struct store *store = handle->store;

    if (!handle->flock_open && handle->access != (R_OK | W_OK)) {
        struct store_open *open = store->ops->open_new(store, R_OK | W_OK);

        if (!open)
            return -ENOMEM;
        const int result = STORE_CALL(open, handle->file->node->object, open, false);

        if (result < 0 || !adopt_flock_open(handle, open))
            store->ops->open_free(open);
        if (result != -EACCES && result != -EROFS)
            TRY(result);
    }
    adopt_flock_open(handle, handle->open);
    return 0;
}

static bool flocked_by_another(const struct handle *handle)
{
    for (const struct handle *other = handle->file->handles; other; other = other->next)
        if (other != handle && other->holds_flock)
            return true;
    return false;
}

/* close(2) returns before its RELEASE reaches us, so a holder that has gone gets a moment to. */
static void let_holders_leave(struct handle *handle)
{
    struct file *file = handle->file;
    int64_t deadline_ns = clock_now_ns() + RELEASE_WAIT_MS * NS_PER_MS;
    WITH_LOCK(&file->lock);

    while (flocked_by_another(handle) && cond_wait_until(&file->changed, &file->lock, deadline_ns))
        continue;
}

/* Returns 1 if the lock is still to be taken. */
static int try_flock(struct handle *handle, const struct store_lock *lock, bool may_wait)
{
    struct store_lock release = *lock;
    int result;

    TRY(open_for_flock(handle));
    result = try_lock(handle, lock);
    if (result != -EAGAIN)
        return result;
    /* Converting gives up the old lock first, or two readers could wait for each other for ever. */
    release.type = F_UNLCK;
    if (handle->store->ops->lock_held(handle->flock_open, lock->owner))
        TRY(try_lock(handle, &release));
    if (!may_wait)
        let_holders_leave(handle);
    return 1;
}

static void on_flock(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info, int operation)
{
    struct store_lock lock = {info->lock_owner, F_UNLCK, FLOCK_BYTE, FLOCK_BYTE};
    bool may_wait = !(operation & LOCK_NB);
    int result;

    (void)id;
    if (!(operation & LOCK_UN))
        lock.type = operation & LOCK_EX ? F_WRLCK : F_RDLCK;
    result = try_flock(handle_of(info), &lock, may_wait);
    if (result > 0)
        lock_or_wait(request, handle_of(info), lock, may_wait);
    else
        reply_result(request, result);
}

void locks_register(struct fuse_lowlevel_ops *ops)
{
    ops->getlk = on_getlk;
    ops->setlk = on_setlk;
    ops->flock = on_flock;
}
