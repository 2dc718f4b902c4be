#include "client-module/fuse/key_lock.h"

#include "client-module/fuse/admission.h"
#include "client-module/fuse/mapping.h"
#include "client-module/fuse/mount_point.h"
#include "client-module/fuse/node.h"
#include "client-module/fuse/notify.h"
#include "client-module/fuse/readahead.h"
#include "client-module/fuse/requests.h"
#include "client-module/fuse/workers.h"
#include "client-module/fuse/writeback.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/loop_thread.h"
#include "common/pool.h"

#include <sys/param.h>

enum {
    DELIVERY_PAUSE_MS = 100
};

struct key_lock {
    struct key_holder holder; /* constant */
    bool locks_when_idle;     /* constant */

    pthread_mutex_t lock; /* guards all below */
    enum mount_state state;
    pthread_cond_t state_changed;
    int wanted_refusal; /* asks the thread to lock */
    uint64_t locks_made;
    struct loop_thread thread;
};

static void flush_file(struct file *file, void *unused)
{
    (void)unused;
    update_queue_flush(file->node->object);
    mapping_forget(file);
    WITH_LOCK(&file->lock);

    for (struct handle *handle = file->handles; handle; handle = handle->next)
        readahead_drop(handle);
}

/* A soft mount gives up on the server, but a batch holds plaintext, and may need the keys again. */
static void await_delivery(struct mount *mount)
{
    struct key_lock *keys = mount->key_lock;

    for (bool goes_on = true; goes_on && store_drain(mount->store) < 0;) {
        WITH_LOCK(&keys->lock);

        goes_on = loop_thread_sleep(&keys->thread, DELIVERY_PAUSE_MS);
    }
}

static void forget_stores(struct mount *mount)
{
    if (mount->unlisted)
        mount->unlisted->ops->forget(mount->unlisted);
    mount->store->ops->forget(mount->store);
}

static void lock_down(struct mount *mount, int refusal)
{
    const struct key_holder *holder = &mount->key_lock->holder;

    admission_close(mount, refusal);
    file_each(mount, flush_file, NULL);
    writeback_wipe(mount);
    await_delivery(mount);

    /* What only fetches ahead can be stuck in an outage, so it is waited for last. */
    holder->wipe_keys(holder->context);
    listing_forget_all(mount);
    notify_drop_names(mount);
    forget_stores(mount);
    readahead_wipe(mount);
    mount_point_wipe(mount);
    forget_stores(mount);
    workers_await_wipe();
    thread_wipe_stack();
}

static void set_state(struct key_lock *keys, enum mount_state state)
{
    keys->state = state;
    pthread_cond_broadcast(&keys->state_changed);
    pthread_cond_signal(&keys->thread.wake);
}

static int64_t idle_left_ns(struct mount *mount)
{
    const struct key_holder *holder = &mount->key_lock->holder;

    if (holder->is_busy(holder->context))
        admission_note_use(mount);
    return admission_idle_left_ns(mount);
}

static void *run(void *argument)
{
    struct mount *mount = argument;
    struct key_lock *keys = mount->key_lock;
    WITH_LOCK(&keys->lock);

    while (!keys->thread.is_stopping) {
        int refusal = keys->wanted_refusal;

        if (keys->state != MOUNT_UNLOCKED || (!refusal && !keys->locks_when_idle)) {
            pthread_cond_wait(&keys->thread.wake, &keys->lock);
        } else if (!refusal && idle_left_ns(mount) > 0) {
            /* Briefly, since this wait stands still while the machine sleeps. */
            cond_wait_until(&keys->thread.wake, &keys->lock,
                            clock_now_ns() + MIN(idle_left_ns(mount), NS_PER_S));
        } else {
            set_state(keys, MOUNT_LOCKING);
            pthread_mutex_unlock(&keys->lock);
            lock_down(mount, refusal ? refusal : -ENOKEY);
            log_info("locked%s; run 'rtnfs unlock' to go on", refusal ? "" : ", having been idle");
            pthread_mutex_lock(&keys->lock);
            keys->wanted_refusal = 0;
            keys->locks_made++;
            set_state(keys, MOUNT_LOCKED);
        }
    }
    pthread_cond_broadcast(&keys->state_changed);
    return NULL;
}

int key_lock_new(struct mount *mount, const struct mount_settings *settings)
{
    struct key_lock *keys = mount->key_lock = malloc(sizeof *keys);

    if (!keys)
        return -ENOMEM;
    *keys = (struct key_lock){
        .holder = settings->key_holder,
        .locks_when_idle = settings->idle_ns != 0,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .state_changed = PTHREAD_COND_INITIALIZER,
        .thread = LOOP_THREAD_INIT(&keys->lock),
    };
    return 0;
}

int key_lock_start(struct mount *mount)
{
    return loop_thread_start(&mount->key_lock->thread, run, mount);
}

void key_lock_stop(struct mount *mount)
{
    if (mount->key_lock)
        loop_thread_stop(&mount->key_lock->thread);
}

void key_lock_free(struct mount *mount)
{
    free(mount->key_lock);
}

enum mount_state key_lock_state(struct mount *mount)
{
    WITH_LOCK(&mount->key_lock->lock);

    return mount->key_lock->state;
}

static void ask_for_lock(struct key_lock *keys, int refusal)
{
    if (keys->state != MOUNT_LOCKED)
        keys->wanted_refusal = refusal;
    pthread_cond_signal(&keys->thread.wake);
}

void mount_lock_soon(struct mount *mount, int refusal)
{
    WITH_LOCK(&mount->key_lock->lock);

    ask_for_lock(mount->key_lock, refusal);
}

int mount_lock(struct mount *mount)
{
    struct key_lock *keys = mount->key_lock;
    WITH_LOCK(&keys->lock);
    uint64_t before = keys->locks_made;

    ask_for_lock(keys, -ENOKEY);
    while (keys->state != MOUNT_LOCKED && keys->locks_made == before) {
        if (keys->thread.is_stopping)
            return -ESHUTDOWN;
        pthread_cond_wait(&keys->state_changed, &keys->lock);
    }
    return 0;
}

int mount_unlock(struct mount *mount, int (*restore_keys)(void *), void *context)
{
    struct key_lock *keys = mount->key_lock;
    int result;
    WITH_LOCK(&keys->lock);

    while (keys->state == MOUNT_LOCKING || keys->state == MOUNT_UNLOCKING)
        pthread_cond_wait(&keys->state_changed, &keys->lock);
    if (keys->state == MOUNT_UNLOCKED)
        return 0;
    set_state(keys, MOUNT_UNLOCKING);
    pthread_mutex_unlock(&keys->lock);
    result = restore_keys(context);
    pthread_mutex_lock(&keys->lock);
    if (result == 0)
        admission_open(mount);
    else
        keys->wanted_refusal = 0;
    set_state(keys, result == 0 ? MOUNT_UNLOCKED : MOUNT_LOCKED);
    return result;
}
