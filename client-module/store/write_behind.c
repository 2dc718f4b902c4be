#include "client-module/store/write_behind.h"

#include "client-module/store/update_queue.h"
#include "common/clock.h"
#include "common/loop_thread.h"

#include <utlist.h>

enum {
    WRITERS_MAX = 32,
    TICK_MS = 500,
};

struct write_behind {
    struct store *store;
    struct pool *writers;

    pthread_mutex_t lock; /* guards all below; comes after a queue's, and before the store's */
    size_t dirty_bytes;
    pthread_cond_t room;        /* dirty_bytes has fallen */
    struct flush_timer *timers; /* the oldest first */
    struct loop_thread flusher;
};

static bool has_room(const struct write_behind *behind)
{
    return behind->dirty_bytes < behind->store->ops->pace(behind->store, true).mount_bytes;
}

/* With the lock, which it lets go of meanwhile. */
static void send_older(struct write_behind *behind, int64_t started_by_ns)
{
    struct store *store = behind->store;

    while (behind->timers && behind->timers->started_ns <= started_by_ns) {
        struct store_object *object = behind->timers->object;

        /* Its owner lets go of it only after a flush, which stops the timer. */
        store->ops->hold(store, object);
        pthread_mutex_unlock(&behind->lock);
        update_queue_send_older(object, started_by_ns);
        store->ops->release(store, object);
        pthread_mutex_lock(&behind->lock);
    }
}

static void *run_flusher(void *argument)
{
    struct write_behind *behind = argument;
    WITH_LOCK(&behind->lock);

    do
        send_older(behind, clock_now_ns() - (has_room(behind) ? TICK_MS * NS_PER_MS : 0));
    while (loop_thread_sleep(&behind->flusher, TICK_MS));
    return NULL;
}

void write_behind_free(struct write_behind *behind)
{
    loop_thread_stop(&behind->flusher);
    if (behind->writers)
        pool_free(behind->writers);
    free(behind);
}
DEFINE_AUTO(struct write_behind, write_behind_free)

int write_behind_new(struct store *store, struct write_behind **out)
{
    AUTO(write_behind_free) struct write_behind *behind = malloc(sizeof *behind);

    if (!behind)
        return -ENOMEM;
    *behind = (struct write_behind){
        .store = store,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .room = PTHREAD_COND_INITIALIZER,
        .flusher = LOOP_THREAD_INIT(&behind->lock),
    };
    TRY(pool_new(WRITERS_MAX, &behind->writers));
    TRY(loop_thread_start(&behind->flusher, run_flusher, behind));
    *out = TAKE(behind);
    return 0;
}

void write_behind_wipe(struct write_behind *behind)
{
    pool_rest(behind->writers);
}

void write_behind_wait_for_room(struct write_behind *behind)
{
    WITH_LOCK(&behind->lock);

    while (!has_room(behind)) {
        pthread_cond_signal(&behind->flusher.wake);
        pthread_cond_wait(&behind->room, &behind->lock);
    }
}

void write_behind_count(struct write_behind *behind, size_t added, size_t removed)
{
    WITH_LOCK(&behind->lock);

    behind->dirty_bytes = behind->dirty_bytes + added - removed;
    if (removed > added)
        pthread_cond_broadcast(&behind->room);
}

void write_behind_submit(struct write_behind *behind, struct job *job)
{
    pool_submit(behind->writers, job);
}

void write_behind_start_timer(struct write_behind *behind, struct flush_timer *timer)
{
    WITH_LOCK(&behind->lock);

    timer->started_ns = clock_now_ns();
    DL_APPEND(behind->timers, timer);
}

void write_behind_stop_timer(struct write_behind *behind, struct flush_timer *timer)
{
    WITH_LOCK(&behind->lock);

    DL_DELETE(behind->timers, timer);
}
