#include "client-module/fuse/writeback.h"

#include "client-module/fuse/batch.h"
#include "client-module/fuse/interrupts.h"
#include "client-module/fuse/node.h"
#include "client-module/fuse/notify.h"
#include "client-module/fuse/readahead.h"
#include "common/clock.h"
#include "common/log.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <utlist.h>

enum {
    BATCHES_PER_FILE = 16,
    BYTES_PER_FILE = 16 * 1024 * 1024,
    DIRTY_BYTES_MAX = 48 * 1024 * 1024,
    TICK_MS = 500,
};

static void count_dirty(struct mount *mount, size_t added, size_t removed)
{
    WITH_LOCK(&mount->lock);

    mount->dirty_bytes = mount->dirty_bytes + added - removed;
    if (removed > added)
        pthread_cond_broadcast(&mount->room);
}

static void wait_for_room(struct mount *mount)
{
    WITH_LOCK(&mount->lock);

    while (mount->dirty_bytes >= DIRTY_BYTES_MAX) {
        pthread_cond_signal(&mount->flusher.wake);
        pthread_cond_wait(&mount->room, &mount->lock);
    }
}

static void log_failure(struct file *file, const char *why)
{
    const struct node *node = file->node;
    struct store_alias alias;
    WITH_LOCK(&file->mount->lock);

    if (node->object->id)
        alias = store_alias_of(node->object->id);
    else
        (void)snprintf(alias.text, sizeof alias.text, "inode %ju", (uintmax_t)node->inode_number);
    log_about(LOG_LEVEL_ERROR,
              (struct log_subject){NULL, node->name ? node->name : "a file", alias.text},
              "a buffered write failed: %s; its next write, fsync or close will say so", why);
}

/* The functions from here to run_batch need the file's lock held. */

static void discard(struct batch *batch)
{
    assert(batch != batch->file->batches || batch->next || batch->prev == batch);
    DL_DELETE(batch->file->batches, batch);
    count_dirty(batch->file->mount, 0, batch->capacity);
    free(batch->buffer);
    free(batch->flags);
    free(batch);
}

static void note_failure(struct file *file, int result, const char *why)
{
    if (result != file->error)
        log_failure(file, why);
    file->error = result;
    file->mount->write_error = result;
    file->guarded |= store_is_denial(result);
    file->error_serial++;
    counter_add(&file->mount->tally.failed_batches, 1);
    notify_pages_wrong(file->mount, file->node);
}

static void finish(struct batch *batch, int result)
{
    struct file *file = batch->file;

    if (result < 0) {
        note_failure(file, result,
                     result == STORE_DAMAGED ? "the file is damaged" : strerror(-result));
        /* What follows would leave zeros in its place. The store stops those that it has. */
        for (struct batch *later = batch->next, *next; later; later = next) {
            next = later->next;
            if (later->state != BATCH_RUNNING)
                discard(later);
        }
    }
    discard(batch);
    pthread_cond_broadcast(&file->changed);
}

static bool overlaps_earlier(const struct batch *batch)
{
    const struct store_write *write = &batch->write;

    for (const struct batch *earlier = batch->file->batches; earlier != batch;
         earlier = earlier->next)
        for (unsigned i = 0; i < write->extent_count; i++)
            if (batch_overlaps(earlier, write->extents[i].offset, write->extents[i].data.size))
                return true;
    return false;
}

static void start_closed_batches(struct file *file)
{
    struct store *store = file->mount->store;

    for (struct batch *batch = file->batches; batch; batch = batch->next) {
        int result;

        if (batch->state == BATCH_RUNNING)
            continue;
        if (batch->state == BATCH_OPEN || overlaps_earlier(batch))
            return;
        batch->state = BATCH_RUNNING;
        batch->sent = batch_write(batch);
        result = store->ops->write_enqueue(store, &batch->sent);
        if (result < 0) {
            finish(batch, result);
            return;
        }
        pool_submit(file->mount->writers, &batch->job);
    }
}

static struct batch *open_batch(const struct file *file)
{
    struct batch *last = file->batches ? file->batches->prev : NULL;

    return last && last->state == BATCH_OPEN ? last : NULL;
}

static void close_batch(struct file *file)
{
    struct batch *batch = open_batch(file);

    if (batch) {
        batch->state = BATCH_CLOSED;
        start_closed_batches(file);
    }
}

/* The file outlives its batches, because the last handle flushes before it goes. */
static void run_batch(struct job *job)
{
    struct batch *batch = (struct batch *)job;
    struct file *file = batch->file;
    int result = file->mount->store->ops->write(file->mount->store, &batch->sent);
    WITH_LOCK(&file->lock);

    finish(batch, result);
    start_closed_batches(file);
}

/* The functions from here to writeback_write need the file's lock held. */

/* The open batch does not count, since it may be waiting for just this. */
static bool is_backed_up(const struct file *file)
{
    unsigned count = 0;
    size_t bytes = 0;

    for (const struct batch *batch = file->batches; batch && batch->state != BATCH_OPEN;
         batch = batch->next) {
        count++;
        bytes += batch->used;
    }
    return count >= BATCHES_PER_FILE || bytes >= BYTES_PER_FILE;
}

static int need_open_batch(struct file *file, struct batch **out)
{
    struct batch *batch = open_batch(file);

    if (!batch) {
        batch = calloc(1, sizeof *batch);
        if (!batch)
            return -ENOMEM;
        batch->job.run = run_batch;
        batch->file = file;
        /* A larger one costs less for each byte, but is later to start. */
        batch->limit = file->batches && !file->mount->store->small_writes ? STORE_WRITE_BYTES_MAX
                                                                          : STORE_IO_BYTES_MAX;
        batch->serial = ++file->batch_serial;
        batch->opened_ns = clock_now_ns();
        batch->write.object = file->node->object;
        DL_APPEND(file->batches, batch);
    }
    *out = batch;
    return 0;
}

static struct store_change note_write(struct file *file)
{
    file->local_edits++;
    return store_change_now(STORE_MTIME | STORE_CTIME);
}

int writeback_write(struct file *file, struct store_extent bytes, bool append)
{
    struct store_change change;
    struct batch *batch;
    int result;

    wait_for_room(file->mount);
    WITH_LOCK(&file->lock);

    while (is_backed_up(file))
        pthread_cond_wait(&file->changed, &file->lock);
    TRY(interrupts_commit(file->mount));
    do {
        size_t capacity;

        TRY(need_open_batch(file, &batch));
        capacity = batch->capacity;
        result = batch_add(batch, bytes, append);
        if (batch->capacity != capacity)
            count_dirty(file->mount, batch->capacity, capacity);
        if (result == -E2BIG)
            close_batch(file);
    } while (result == -E2BIG);
    TRY(result);
    change = note_write(file);
    change_merge(&batch->write.change, &change);
    if (batch->used == batch->limit)
        close_batch(file);
    return 0;
}

static bool is_open_to_write(const struct file *file)
{
    for (const struct handle *handle = file->handles; handle; handle = handle->next)
        if (handle->access & W_OK)
            return true;
    return false;
}

int writeback_change(struct file *file, const struct store_change *change)
{
    struct batch *batch;
    WITH_LOCK(&file->lock);

    if (!is_open_to_write(file) || (is_backed_up(file) && !open_batch(file)))
        return -EBUSY;
    TRY(need_open_batch(file, &batch));
    change_merge(&batch->write.change, change);
    return 0;
}

static void flush_locked(struct file *file)
{
    uint64_t serial = file->batch_serial;

    close_batch(file);
    while (file->batches && file->batches->serial <= serial)
        pthread_cond_wait(&file->changed, &file->lock);
}

int writeback_write_through(struct file *file, struct store_extent bytes, bool append)
{
    struct store *store = file->mount->store;
    struct store_write write = {
        .object = file->node->object,
        .append = append,
        .extent_count = 1,
        .extents = {bytes},
    };
    int result;

    {
        WITH_LOCK(&file->lock);

        flush_locked(file);
        TRY(interrupts_commit(file->mount));
        write.change = note_write(file);
        TRY(store->ops->write_enqueue(store, &write));
    }
    result = store->ops->write(store, &write);
    writeback_edited(file);
    return result;
}

void writeback_flush(struct file *file)
{
    WITH_LOCK(&file->lock);

    flush_locked(file);
}

void writeback_flush_object(struct mount *mount, struct store_object *object)
{
    AUTO(file_release) struct file *file = file_of_object(mount, object);

    if (file)
        writeback_flush(file);
}

uint64_t writeback_clear_range(struct file *file, uint64_t offset, uint64_t size)
{
    uint64_t end = 0;
    WITH_LOCK(&file->lock);

    for (const struct batch *batch = file->batches; batch; batch = batch->next) {
        if (batch->write.append || batch_overlaps(batch, offset, size)) {
            flush_locked(file);
            return 0;
        }
        end = MAX(end, batch_end(batch));
    }
    return end;
}

int writeback_finish(struct file *file)
{
    WITH_LOCK(&file->lock);
    const uint64_t error_serial = file->error_serial;

    flush_locked(file);
    return file->error_serial == error_serial ? 0 : file->error;
}

int writeback_sync(struct file *file)
{
    struct store *store = file->mount->store;

    TRY(writeback_finish(file));
    return store->ops->sync(store, file->node->object);
}

void writeback_edited(struct file *file)
{
    WITH_LOCK(&file->lock);

    file->local_edits++;
}

void writeback_fail(struct file *file, int result, const char *why)
{
    WITH_LOCK(&file->lock);

    note_failure(file, result, why);
}

int writeback_error(struct handle *handle)
{
    struct file *file = handle->file;
    WITH_LOCK(&file->lock);

    if (handle->reported_error_serial == file->error_serial)
        return 0;
    TRY(interrupts_commit(file->mount)); /* or nobody would hear of it */
    handle->reported_error_serial = file->error_serial;
    return file->error;
}

static void note_unreported(struct file *file, void *unused)
{
    WITH_LOCK(&file->lock);

    (void)unused;
    for (const struct handle *handle = file->handles; handle; handle = handle->next)
        if ((handle->access & W_OK) && handle->reported_error_serial != file->error_serial)
            file->mount->write_error = file->error;
}

void writeback_watch(struct mount *mount)
{
    mount->write_error = 0;
    file_each(mount, note_unreported, NULL);
}

static void flush_each(struct file *file, void *unused)
{
    (void)unused;
    writeback_flush(file);
}

int writeback_drain(struct mount *mount)
{
    file_each(mount, flush_each, NULL);
    return mount->write_error;
}

void writeback_unwritten(struct file *file, struct unwritten *out)
{
    WITH_LOCK(&file->lock);

    *out = (struct unwritten){0};
    for (const struct batch *batch = file->batches; batch; batch = batch->next) {
        change_merge(&out->change, &batch->write.change);
        out->end = MAX(out->end, batch_end(batch));
        out->bytes += batch->used;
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

static void tick(struct file *file, void *opened_before_ns)
{
    WITH_LOCK(&file->lock);
    const struct batch *batch = open_batch(file);

    if (batch && batch->opened_ns <= *(int64_t *)opened_before_ns)
        close_batch(file);
    for (struct handle *handle = file->handles; handle; handle = handle->next)
        readahead_expire(handle);
}

void *writeback_run(void *argument)
{
    struct mount *mount = argument;
    WITH_LOCK(&mount->lock);

    while (!mount->flusher.stopping) {
        int64_t opened_before_ns = clock_now_ns();

        if (mount->dirty_bytes < DIRTY_BYTES_MAX)
            opened_before_ns -= TICK_MS * NS_PER_MS;
        pthread_mutex_unlock(&mount->lock);
        file_each(mount, tick, &opened_before_ns);
        pthread_mutex_lock(&mount->lock);
        if (!mount->flusher.stopping)
            cond_wait_until(&mount->flusher.wake, &mount->lock,
                            clock_now_ns() + TICK_MS * NS_PER_MS);
    }
    return NULL;
}
