#include "client-module/store/update_queue.h"

#include "client-module/store/write_behind.h"
#include "client-module/store/write_buffer.h"
#include "common/demand.h"

#include <assert.h>
#include <sys/param.h>
#include <utlist.h>

enum {
    BUFFERS_PER_OBJECT = 16
};

struct buffered_write {
    struct job job;
    struct update update;
    const struct write_owner *owner; /* lasts until the write has left the queue */
    struct write_behind *behind;
    enum {
        WRITE_FILLING,
        WRITE_WAITING, /* from here on the buffer is constant */
        WRITE_STARTED,
    } state;
    uint64_t serial;
    struct flush_timer timer; /* runs while it is filling */
    struct write_buffer buffer;
};

static void buffered_write_free(struct buffered_write *write)
{
    write_buffer_clear(&write->buffer);
    write_behind_count(write->behind, 0, write->buffer.capacity);
    free(write);
}

/* The functions from here to update_join need the queue's lock held. */

/* Comes before any use of the buffer that is filling. */
static void await_copy(struct update_queue *queue)
{
    while (queue->is_copying)
        pthread_cond_wait(&queue->changed, &queue->lock);
}

/* The first buffered write from this update on, or NULL. */
static struct buffered_write *buffered_from(const struct update *update)
{
    while (update && !update->buffered)
        update = update->next;
    return update ? update->buffered : NULL;
}

static struct buffered_write *first_buffered(const struct update_queue *queue)
{
    return buffered_from(queue->updates);
}

static struct buffered_write *next_buffered(const struct buffered_write *write)
{
    return buffered_from(write->update.next);
}

static struct buffered_write *filling_write(const struct update_queue *queue)
{
    struct buffered_write *last = queue->updates ? queue->updates->prev->buffered : NULL;

    return last && last->state == WRITE_FILLING ? last : NULL;
}

static bool overlaps_earlier(const struct update_queue *queue, const struct buffered_write *later)
{
    const struct store_write *write = &later->buffer.write;

    for (const struct buffered_write *earlier = first_buffered(queue); earlier && earlier != later;
         earlier = next_buffered(earlier)) {
        for (unsigned i = 0; i < write->extent_count; i++)
            if (write_buffer_overlaps(&earlier->buffer, write->extents[i].offset,
                                      write->extents[i].data.size))
                return true;
    }
    return false;
}

/*
 * A write that has a thread must never wait for one that has none, or the threads could run out. So
 * writes start in order, and none behind an exclusive update, which may wait in another queue.
 */
static void start_writes(struct update_queue *queue)
{
    for (struct update *each = queue->updates; each && each->is_pipelined; each = each->next) {
        struct buffered_write *write = each->buffered;

        if (!write || write->state == WRITE_STARTED)
            continue;
        if (write->state == WRITE_FILLING || overlaps_earlier(queue, write))
            return;
        write->state = WRITE_STARTED;
        write_behind_submit(write->behind, &write->job);
    }
}

static void stop_filling(struct update_queue *queue)
{
    struct buffered_write *write = filling_write(queue);

    if (!write)
        return;
    write->state = WRITE_WAITING;
    write_behind_stop_timer(write->behind, &write->timer);
    start_writes(queue);
}

static struct update *first_unsent(const struct update_queue *queue)
{
    struct update *update = queue->updates;

    while (update && update->is_sent && !update->base_has_failed)
        update = update->next;
    return update;
}

static void wake_next(const struct update_queue *queue)
{
    struct update *unsent = first_unsent(queue);

    if (queue->updates)
        pthread_cond_signal(&queue->updates->wake);
    if (unsent)
        pthread_cond_signal(&unsent->wake);
}

static void await_first(struct update_queue *queue, struct update *update)
{
    while (queue->updates != update)
        pthread_cond_wait(&update->wake, &queue->lock);
}

static void await_sent_ahead(struct update_queue *queue, struct update *update)
{
    while (first_unsent(queue) != update)
        pthread_cond_wait(&update->wake, &queue->lock);
}

static void drop_proposal(struct update *update)
{
    update->is_sent = false;
    if (update->proposal)
        update->store->ops->release_proposal(TAKE(update->proposal));
}

/* In front of `later`, or with NULL at the end. */
static void link_update(struct update_queue *queue, struct store *store, struct update *update,
                        struct update *later)
{
    update->store = store;
    pthread_cond_init(&update->wake, NULL);
    DL_PREPEND_ELEM(queue->updates, later, update);
}

static void unlink_update(struct update_queue *queue, struct update *update)
{
    assert(queue->updates && (update != queue->updates || update->next || update->prev == update));
    DL_DELETE(queue->updates, update);
    drop_proposal(update);
    pthread_cond_destroy(&update->wake);
}

static void leave(struct update_queue *queue, struct update *update)
{
    unlink_update(queue, update);
    start_writes(queue);
    wake_next(queue);
    pthread_cond_broadcast(&queue->changed);
}

static void discard(struct update_queue *queue, struct buffered_write *write)
{
    if (write->state == WRITE_FILLING)
        write_behind_stop_timer(write->behind, &write->timer);
    unlink_update(queue, &write->update);
    buffered_write_free(write);
}

/*
 * A later write would leave zeros in the place of one that has failed. The owner hears of it in the
 * same step, so no bytes that it adds in answer are discarded.
 */
static void pass_on_failure(struct update_queue *queue, struct update *failed, int result)
{
    await_copy(queue);
    if (failed->buffered)
        failed->buffered->owner->failed(failed->buffered->owner->context, result);
    for (struct update *later = failed->next, *next; later; later = next) {
        next = later->next;
        if (!later->buffered || later->buffered->state == WRITE_STARTED)
            later->inherited_error = result;
        else if (failed->buffered)
            discard(queue, later->buffered);
    }
}

void update_join(struct store *store, struct update *updates, size_t count)
{
    /* Only updates that are in several queues could wait for each other. */
    AUTO(pthread_mutex_unlock)
    __attribute__((unused)) pthread_mutex_t *joining =
        count > 1 ? mutex_enter(&store->join_lock) : NULL;

    for (struct update *update = updates; update < updates + count; update++) {
        struct update_queue *queue = &update->object->queue;
        WITH_LOCK(&queue->lock);

        assert(count == 1 || !update->is_pipelined);
        await_copy(queue);
        if (!update->keeps_contents)
            stop_filling(queue);
        struct buffered_write *filling = filling_write(queue);

        link_update(queue, store, update, filling ? &filling->update : NULL);
    }
}

void update_leave(struct update *update)
{
    WITH_LOCK(&update->object->queue.lock);

    leave(&update->object->queue, update);
}

void update_wait_first(struct update *update)
{
    WITH_LOCK(&update->object->queue.lock);

    await_first(&update->object->queue, update);
}

int update_wait_sent(struct update *update, void **proposal)
{
    struct update_queue *queue = &update->object->queue;
    WITH_LOCK(&queue->lock);

    await_sent_ahead(queue, update);
    update->builds_on_proposal = queue->updates != update;
    *proposal = update->builds_on_proposal ? update->prev->proposal : NULL;
    if (*proposal)
        update->store->ops->hold_proposal(*proposal);
    return update->inherited_error;
}

void update_propose(struct update *update, void *proposal)
{
    WITH_LOCK(&update->object->queue.lock);

    update->store->ops->hold_proposal(proposal);
    update->proposal = proposal;
    update->is_sent = true;
    wake_next(&update->object->queue);
}

void update_withdraw(struct update *update)
{
    WITH_LOCK(&update->object->queue.lock);

    await_first(&update->object->queue, update);
    for (struct update *later = update->next; later; later = later->next)
        later->base_has_failed |= later->builds_on_proposal;
    drop_proposal(update);
    update->base_has_failed = false;
    update->builds_on_proposal = false;
}

void update_run_alongside(struct update *update)
{
    struct update_queue *queue = &update->object->queue;
    WITH_LOCK(&queue->lock);

    await_sent_ahead(queue, update);
    update->is_sent = true;
    wake_next(queue);
}

static int write_and_leave(struct update *update, struct store_write *write)
{
    struct update_queue *queue = &update->object->queue;
    const int result = update->store->ops->write(update->store, update, write);
    WITH_LOCK(&queue->lock);

    if (result < 0)
        pass_on_failure(queue, update, result);
    leave(queue, update);
    return result;
}

int update_queue_write_now(struct store *store, struct store_write *write)
{
    struct update update = {write->object, .is_pipelined = true};

    update_join(store, &update, 1);
    return write_and_leave(&update, write);
}

static void run_write(struct job *job)
{
    struct buffered_write *write = (struct buffered_write *)job;
    struct store_write contents = write_buffer_contents(&write->buffer);
    DEMAND(DEMAND_STREAM);

    write_and_leave(&write->update, &contents);
    buffered_write_free(write);
}

/* The functions from here to update_queue_add_bytes need the queue's lock held. */

/* The buffer that is filling does not count, since it may be waiting for just this. */
static bool is_full(const struct update_queue *queue, struct store_pace pace)
{
    unsigned count = 0;
    size_t bytes = 0;

    for (const struct buffered_write *write = first_buffered(queue);
         write && write->state != WRITE_FILLING; write = next_buffered(write)) {
        count++;
        bytes += write->buffer.used;
    }
    return count >= BUFFERS_PER_OBJECT || bytes >= pace.stream_bytes;
}

static struct store_pace pace_of(const struct write_owner *owner)
{
    return owner->store->ops->pace(owner->store, true);
}

static int need_filling_write(const struct write_owner *owner, struct buffered_write **out)
{
    struct update_queue *queue = &owner->object->queue;
    struct buffered_write *write = filling_write(queue);

    if (!write) {
        /* A larger one costs less for each byte, but is later to start. */
        const bool is_large = first_buffered(queue) && !owner->store->small_writes;

        write = malloc(sizeof *write);
        if (!write)
            return -ENOMEM;
        *write = (struct buffered_write){
            .job.run = run_write,
            .update = {owner->object, .is_pipelined = true, .buffered = write},
            .owner = owner,
            .behind = owner->behind,
            .serial = ++queue->last_serial,
            .timer.object = owner->object,
            .buffer = {.write.object = owner->object,
                       .limit = is_large ? STORE_WRITE_BYTES_MAX : STORE_IO_BYTES_MAX},
        };
        link_update(queue, owner->store, &write->update, NULL);
        write_behind_start_timer(write->behind, &write->timer);
    }
    *out = write;
    return 0;
}

/* Lets go of the lock meanwhile, since the writes in flight need it to hand over to each other. */
static int copy_in(struct update_queue *queue, struct buffered_write *write,
                   struct store_extent bytes, bool append)
{
    const size_t capacity = write->buffer.capacity;
    int result;

    queue->is_copying = true;
    pthread_mutex_unlock(&queue->lock);
    result = write_buffer_add(&write->buffer, bytes, append);
    if (write->buffer.capacity != capacity)
        write_behind_count(write->behind, write->buffer.capacity, capacity);
    pthread_mutex_lock(&queue->lock);
    queue->is_copying = false;
    pthread_cond_broadcast(&queue->changed);
    return result;
}

static void flush(struct update_queue *queue)
{
    const struct buffered_write *oldest;
    const uint64_t serial = queue->last_serial;

    stop_filling(queue);
    while ((oldest = first_buffered(queue)) && oldest->serial <= serial)
        pthread_cond_wait(&queue->changed, &queue->lock);
}

static int add_piece(const struct write_owner *owner, struct store_extent bytes, bool append,
                     size_t request_bytes)
{
    struct update_queue *queue = &owner->object->queue;
    struct buffered_write *write;
    int result;

    do {
        TRY(need_filling_write(owner, &write));
        result = copy_in(queue, write, bytes, append);
        if (result == -E2BIG)
            stop_filling(queue);
    } while (result == -E2BIG);
    TRY(result);
    const struct store_change touch = store_change_now(STORE_MTIME | STORE_CTIME);

    store_change_merge(&write->buffer.write.change, &touch);
    if (write->buffer.used >= MIN(write->buffer.limit, request_bytes))
        stop_filling(queue);
    return 0;
}

/*
 * An append stays whole, so that no other can land in its middle. The pieces of any other write go
 * in with no wait between them, since it has been accepted and can no longer be interrupted.
 */
int update_queue_add_bytes(const struct write_owner *owner, struct store_extent bytes, bool append)
{
    struct update_queue *queue = &owner->object->queue;

    write_behind_wait_for_room(owner->behind);
    WITH_LOCK(&queue->lock);

    while (queue->is_copying || is_full(queue, pace_of(owner)))
        pthread_cond_wait(&queue->changed, &queue->lock);
    TRY(owner->accept(owner->context));
    const size_t most = pace_of(owner).request_bytes;

    if (append || bytes.changed || bytes.data.size <= most)
        return add_piece(owner, bytes, append, most);
    for (size_t at = 0, size; at < bytes.data.size; at += size) {
        const uint64_t offset = bytes.offset + at;

        size = MIN(bytes.data.size - at, most - offset % most);
        TRY(add_piece(owner,
                      (struct store_extent){offset, .data = span_of(bytes.data.data + at, size)},
                      false, most));
    }
    return 0;
}

int update_queue_add_change(const struct write_owner *owner, const struct store_change *change)
{
    struct update_queue *queue = &owner->object->queue;
    struct buffered_write *write;
    WITH_LOCK(&queue->lock);

    await_copy(queue);
    if (is_full(queue, pace_of(owner)) && !filling_write(queue))
        return -EBUSY;
    TRY(need_filling_write(owner, &write));
    store_change_merge(&write->buffer.write.change, change);
    return 0;
}

void update_queue_flush(struct store_object *object)
{
    WITH_LOCK(&object->queue.lock);

    await_copy(&object->queue);
    flush(&object->queue);
}

uint64_t update_queue_flush_range(struct store_object *object, uint64_t offset, uint64_t size)
{
    struct update_queue *queue = &object->queue;
    uint64_t end = 0;
    WITH_LOCK(&queue->lock);

    await_copy(queue);
    for (const struct buffered_write *write = first_buffered(queue); write;
         write = next_buffered(write)) {
        if (write->buffer.write.append || write_buffer_overlaps(&write->buffer, offset, size)) {
            flush(queue);
            return 0;
        }
        end = MAX(end, write_buffer_end(&write->buffer));
    }
    return end;
}

void update_queue_send_older(struct store_object *object, int64_t begun_by_ns)
{
    struct update_queue *queue = &object->queue;
    WITH_LOCK(&queue->lock);

    await_copy(queue);
    const struct buffered_write *write = filling_write(queue);

    if (write && write->timer.started_ns <= begun_by_ns)
        stop_filling(queue);
}

bool update_queue_has_unwritten(struct store_object *object)
{
    WITH_LOCK(&object->queue.lock);

    return first_buffered(&object->queue) != NULL;
}

void update_queue_unwritten(struct store_object *object, struct unwritten *out)
{
    WITH_LOCK(&object->queue.lock);

    await_copy(&object->queue);
    *out = (struct unwritten){0};
    for (const struct buffered_write *write = first_buffered(&object->queue); write;
         write = next_buffered(write)) {
        store_change_merge(&out->change, &write->buffer.write.change);
        out->end = MAX(out->end, write_buffer_end(&write->buffer));
        out->bytes += write->buffer.used;
    }
}

void unwritten_apply(const struct unwritten *unwritten, struct stat *stat)
{
    store_change_apply(&unwritten->change, stat);
    stat->st_size = MAX(stat->st_size, (off_t)unwritten->end);
    /* Archivers skip reading a file that seems to have no blocks. */
    if (unwritten->bytes)
        stat->st_blocks = MIN(stat->st_blocks + (blkcnt_t)roundup(unwritten->bytes, 4096) / 512,
                              MAX(stat->st_blocks, roundup(stat->st_size, 4096) / 512));
}
