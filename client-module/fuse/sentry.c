#include "client-module/fuse/sentry.h"

#include "client-module/fuse/mapping.h"
#include "client-module/fuse/node.h"
#include "client-module/fuse/notify.h"
#include "client-module/fuse/readahead.h"
#include "client-module/fuse/requests.h"
#include "client-module/fuse/workers.h"
#include "common/clock.h"
#include "common/log.h"

#include <poll.h>
#include <sys/param.h>

enum {
    SETTLE_MS = 20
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

/* Before Linux 6.16 a page counts as clean while a copy of it still waits to be written. */
static void await_mapped_pages(struct mount *mount)
{
    uint64_t before;

    do {
        before = mount->mapped_writes;
        workers_pass();
        poll(NULL, 0, SETTLE_MS);
        workers_pass();
    } while (mount->mapped_writes != before);
}

void sentry_refuse_requests(struct mount *mount, int refusal)
{
    mount->takes_mapped_pages = true;
    mount->refusal = refusal;
    workers_pass();
    locks_await_attempt(mount);
    notify_drop_pages(mount); /* which writes back the mapped ones */
    await_mapped_pages(mount);
    mount->takes_mapped_pages = false;
    workers_pass();
}

static void lock_down(struct mount *mount, int refusal)
{
    sentry_refuse_requests(mount, refusal);
    file_each(mount, flush_file, NULL);
    write_behind_wipe(mount->write_behind);

    /* What only fetches ahead can be stuck in an outage, so it is waited for last. */
    mount->keeper.wipe_keys(mount->keeper.context);
    listing_forget_all(mount);
    notify_drop_names(mount);
    mount->store->ops->forget(mount->store);
    pool_rest(mount->readers);
    mount->store->ops->forget(mount->store);
    workers_pass();
    thread_wipe_stack();
}

static void set_state(struct mount *mount, enum mount_state state)
{
    mount->state = state;
    pthread_cond_broadcast(&mount->state_changed);
    pthread_cond_signal(&mount->sentry.wake);
}

static int64_t idle_left_ns(struct mount *mount)
{
    if (mount->keeper.is_busy(mount->keeper.context))
        mount->used_ns = clock_boot_ns();
    return mount->used_ns + mount->idle_ns - clock_boot_ns();
}

void *sentry_run(void *argument)
{
    struct mount *mount = argument;
    WITH_LOCK(&mount->lock);

    while (!mount->sentry.stopping) {
        int refusal = mount->wanted_refusal;

        if (mount->state != MOUNT_UNLOCKED || (!refusal && !mount->idle_ns)) {
            pthread_cond_wait(&mount->sentry.wake, &mount->lock);
        } else if (!refusal && idle_left_ns(mount) > 0) {
            /* Briefly, since this wait stands still while the machine sleeps. */
            cond_wait_until(&mount->sentry.wake, &mount->lock,
                            clock_now_ns() + MIN(idle_left_ns(mount), NS_PER_S));
        } else {
            set_state(mount, MOUNT_LOCKING);
            pthread_mutex_unlock(&mount->lock);
            lock_down(mount, refusal ? refusal : -ENOKEY);
            log_info("locked%s; run 'rtnfs unlock' to go on", refusal ? "" : ", having been idle");
            pthread_mutex_lock(&mount->lock);
            mount->wanted_refusal = 0;
            mount->locks_made++;
            set_state(mount, MOUNT_LOCKED);
        }
    }
    pthread_cond_broadcast(&mount->state_changed);
    return NULL;
}

static void ask_for_lock(struct mount *mount, int refusal)
{
    if (mount->state != MOUNT_LOCKED)
        mount->wanted_refusal = refusal;
    pthread_cond_signal(&mount->sentry.wake);
}

void mount_lock_soon(struct mount *mount, int refusal)
{
    WITH_LOCK(&mount->lock);

    ask_for_lock(mount, refusal);
}

int mount_lock(struct mount *mount)
{
    WITH_LOCK(&mount->lock);
    uint64_t before = mount->locks_made;

    ask_for_lock(mount, -ENOKEY);
    while (mount->state != MOUNT_LOCKED && mount->locks_made == before) {
        if (mount->sentry.stopping)
            return -ESHUTDOWN;
        pthread_cond_wait(&mount->state_changed, &mount->lock);
    }
    return 0;
}

int mount_unlock(struct mount *mount, int (*restore_keys)(void *), void *context)
{
    int result;
    WITH_LOCK(&mount->lock);

    while (mount->state == MOUNT_LOCKING || mount->state == MOUNT_UNLOCKING)
        pthread_cond_wait(&mount->state_changed, &mount->lock);
    if (mount->state == MOUNT_UNLOCKED)
        return 0;
    set_state(mount, MOUNT_UNLOCKING);
    pthread_mutex_unlock(&mount->lock);
    result = restore_keys(context);
    pthread_mutex_lock(&mount->lock);
    if (result == 0) {
        mount->used_ns = clock_boot_ns();
        mount->refusal = 0;
    } else {
        mount->wanted_refusal = 0;
    }
    set_state(mount, result == 0 ? MOUNT_UNLOCKED : MOUNT_LOCKED);
    return result;
}
