#include "client-module/fuse/readahead.h"

#include "client-module/fuse/mapping.h"
#include "client-module/fuse/node.h"
#include "common/clock.h"
#include "common/demand.h"
#include "common/loop_thread.h"
#include "common/pool.h"

#include <string.h>
#include <sys/param.h>
#include <utlist.h>

enum {
    PAGE_BYTES = 4096,
    CHUNK_BYTES = STORE_IO_BYTES_MAX,
    STREAK_BYTES_MIN = 128 * 1024,
    CACHED_WINDOW_BYTES_MAX = 12 * CHUNK_BYTES,
    PERIOD_MS = 100,

    REORDER_BYTES = 256 * 1024, /* the kernel's requests can overtake one another this far */
    DISORDER_BYTES_MAX = 2 * CHUNK_BYTES, /* and a program's own parallel reads this far */
    EXPECTED_BYTES_MAX = 4 * CHUNK_BYTES,
    PIECES_MAX = 40, /* of the smallest chunks, in the largest request */
    READERS_MAX = 32,
    IDLE_S = 5,
    EXPIRY_TICK_MS = 500,
};

struct readahead {
    struct pool *readers;
    _Atomic size_t bytes;       /* in all chunks */
    pthread_mutex_t lock;       /* guards the next */
    struct loop_thread expirer; /* drops the chunks of handles that have stopped reading */
};

struct chunk {
    struct job job;
    struct file *file; /* held until the job has run */
    struct mount *mount;
    _Atomic unsigned references;
    _Atomic bool is_dropped; /* only its job still has it */
    uint64_t offset;
    size_t size;
    uint64_t stamp; /* of the file's edits, from before it was read */
    bool done;      /* file's lock; the result and the bytes are constant afterwards */
    int result;
    size_t got;
    struct chunk *prev, *next;
    uint8_t data[];
};

static void chunk_release(struct chunk *chunk)
{
    if (--chunk->references)
        return;
    chunk->mount->readahead->bytes -= chunk->size;
    free(chunk);
}

static void run_chunk(struct job *job)
{
    struct chunk *chunk = (struct chunk *)job;
    AUTO(file_release) struct file *file = chunk->file;
    DEMAND(DEMAND_STREAM, .is_dropped = &chunk->is_dropped);

    chunk->result = -ECANCELED;
    if (!chunk->is_dropped)
        chunk->result = STORE_CALL(read, file->node->object, chunk->offset, chunk->size,
                                   chunk->data, &chunk->got);
    pthread_mutex_lock(&file->lock);
    chunk->done = true;
    pthread_cond_broadcast(&file->changed);
    pthread_mutex_unlock(&file->lock);
    chunk_release(chunk);
}

static void drop_before(struct handle *handle, uint64_t offset)
{
    while (handle->chunks && handle->chunks->offset + handle->chunks->size <= offset) {
        struct chunk *chunk = handle->chunks;

        DL_DELETE(handle->chunks, chunk);
        chunk->is_dropped = chunk->references <= 2;
        chunk_release(chunk);
    }
}

void readahead_drop(struct handle *handle)
{
    drop_before(handle, UINT64_MAX);
    handle->streak_bytes = 0;
    handle->disorder_bytes = 0;
}

static void expire(struct file *file, void *unused)
{
    WITH_LOCK(&file->lock);

    (void)unused;
    for (struct handle *handle = file->handles; handle; handle = handle->next)
        if (handle->chunks && clock_now_ns() - handle->last_read_ns > IDLE_S * NS_PER_S)
            readahead_drop(handle);
}

static void *run_expirer(void *argument)
{
    struct mount *mount = argument;
    struct readahead *ahead = mount->readahead;
    WITH_LOCK(&ahead->lock);

    while (loop_thread_sleep(&ahead->expirer, EXPIRY_TICK_MS))
        file_each(mount, expire, NULL);
    return NULL;
}

int readahead_new(struct mount *mount)
{
    struct readahead *ahead = mount->readahead = malloc(sizeof *ahead);

    if (!ahead)
        return -ENOMEM;
    *ahead = (struct readahead){.lock = PTHREAD_MUTEX_INITIALIZER,
                                .expirer = LOOP_THREAD_INIT(&ahead->lock)};
    TRY(pool_new(READERS_MAX, &ahead->readers));
    return loop_thread_start(&ahead->expirer, run_expirer, mount);
}

void readahead_stop(struct mount *mount)
{
    if (mount->readahead)
        loop_thread_stop(&mount->readahead->expirer);
}

void readahead_free(struct mount *mount)
{
    if (mount->readahead && mount->readahead->readers)
        pool_free(mount->readahead->readers);
    free(mount->readahead);
}

void readahead_wipe(struct mount *mount)
{
    pool_rest(mount->readahead->readers);
}

static void note_read(struct handle *handle, size_t size)
{
    const int64_t now_ns = clock_now_ns();
    const int64_t periods = (now_ns - handle->period_ns) / (PERIOD_MS * NS_PER_MS);

    if (periods) {
        handle->period_bytes[1] = periods == 1 ? handle->period_bytes[0] : 0;
        handle->period_bytes[0] = 0;
        handle->period_ns = now_ns;
    }
    handle->period_bytes[0] += size;
    handle->last_read_ns = now_ns;
}

/* A reader that goes faster than the link is served by the disk cache, and keeps its own pace. */
static struct store_pace pace_of(const struct handle *handle)
{
    struct store_pace pace = handle->store->ops->pace(handle->store, false);
    const uint64_t lately = MAX(handle->period_bytes[0], handle->period_bytes[1]);

    if (lately >= (uint64_t)4 * CHUNK_BYTES && lately > pace.stream_bytes) {
        pace.request_bytes = CHUNK_BYTES;
        pace.stream_bytes = MAX(pace.stream_bytes, MIN(lately, CACHED_WINDOW_BYTES_MAX));
    }
    pace.request_bytes = MIN(pace.request_bytes, CHUNK_BYTES);
    return pace;
}

static void follow_reader(struct handle *handle, uint64_t offset, size_t size, uint64_t stamp)
{
    uint64_t slack = MAX(REORDER_BYTES, MIN(handle->streak_bytes / 2, DISORDER_BYTES_MAX));
    bool in_stream = offset + slack >= handle->next_offset &&
                     offset <= handle->next_offset + slack + (handle->chunks ? size : 0);

    if (!in_stream || (handle->chunks && handle->chunks->stamp != stamp)) {
        handle->past_streaks[1] = handle->past_streaks[0];
        handle->past_streaks[0] =
            handle->streak_bytes ? handle->next_offset - handle->streak_start : 0;
        readahead_drop(handle);
        handle->streak_start = offset;
        handle->next_offset = offset + size;
    } else if (offset + size > handle->next_offset) {
        handle->streak_bytes += size;
        handle->next_offset = offset + size;
    } else {
        handle->disorder_bytes = MAX(handle->disorder_bytes, handle->next_offset - offset);
    }
    note_read(handle, size);
    drop_before(handle, offset - MIN(offset, MAX(REORDER_BYTES + size, handle->disorder_bytes)));
}

/*
 * The kernel cuts a large read into small requests, so one that seeks between such reads looks like
 * a series of short streams. Gives where this one will end if it is like the last two, or zero.
 */
static uint64_t expected_end(const struct handle *handle)
{
    uint64_t length = MIN(handle->past_streaks[0], handle->past_streaks[1]);

    if (length < STREAK_BYTES_MIN || length > EXPECTED_BYTES_MAX ||
        handle->streak_bytes > length + length / 2)
        return 0;
    return handle->streak_start + length;
}

static void add_chunks(struct handle *handle, uint64_t at, uint64_t end, struct store_pace pace,
                       uint64_t stamp)
{
    struct mount *mount = handle->file->mount;

    while (at < end && mount->readahead->bytes < pace.mount_bytes) {
        const size_t size =
            MIN(pace.request_bytes - at % pace.request_bytes, roundup(end - at, PAGE_BYTES));
        struct chunk *chunk = malloc(sizeof *chunk + size);

        if (!chunk)
            return;
        *chunk = (struct chunk){
            .job.run = run_chunk,
            .file = file_get(mount, handle->file->node, false),
            .mount = mount,
            .references = 2,
            .offset = at,
            .size = size,
            .stamp = stamp,
        };
        mount->readahead->bytes += size;
        DL_APPEND(handle->chunks, chunk);
        pool_submit(mount->readahead->readers, &chunk->job);
        at += size;
    }
}

/* The window grows with the streak, so a reader that stops has wasted little more than it read. */
static uint64_t window_end(const struct handle *handle, struct store_pace pace)
{
    const uint64_t expected = expected_end(handle);
    const uint64_t window =
        expected ? pace.stream_bytes : MIN(2 * handle->streak_bytes, pace.stream_bytes);
    const uint64_t end = handle->next_offset + window;

    if (!expected && handle->streak_bytes < STREAK_BYTES_MIN)
        return handle->next_offset;
    /* It moves on by whole chunks, and not by each request. */
    const uint64_t step = MIN(pace.request_bytes, UINT64_C(1) << (63 - __builtin_clzll(window)));

    return MIN(roundup(end, step), expected ?: UINT64_MAX);
}

/* A request is itself read in chunks if it is too large for the link, or some of it is under way.
 */
static void extend_window(const struct read_request *read, uint64_t file_size, uint64_t stamp)
{
    struct handle *handle = read->handle;
    const struct chunk *last = handle->chunks ? handle->chunks->prev : NULL;
    const uint64_t asked_end = last ? last->offset + last->size : 0;
    const struct store_pace pace = pace_of(handle);
    const bool is_chunked =
        read->size > MAX(pace.request_bytes, DEMAND_SMALL_BYTES_MAX) || asked_end > read->offset;
    const uint64_t start = is_chunked ? read->offset : handle->next_offset;
    const uint64_t end = MIN(MAX(window_end(handle, pace), handle->next_offset), file_size);

    /* The stamp was taken before this, so every edit that it counts is in the store. */
    if (start < end && !update_queue_has_unwritten(handle->file->node->object))
        add_chunks(handle, MAX(start / PAGE_BYTES * PAGE_BYTES, asked_end), end, pace, stamp);
}

/* The chunks that cover one request. */
struct cover {
    struct chunk *chunks[PIECES_MAX];
    size_t count;
};

static void cover_clear(struct cover *cover)
{
    while (cover->count)
        chunk_release(cover->chunks[--cover->count]);
}

/* Leaves the cover empty unless chunks that were read well hold the whole range. */
static void find_cover(struct handle *handle, uint64_t offset, uint64_t end, struct cover *cover)
{
    for (struct chunk *chunk = handle->chunks; chunk && offset < end && cover->count < PIECES_MAX;
         chunk = chunk->next) {
        if (chunk->offset <= offset && offset < chunk->offset + chunk->size) {
            chunk->references++;
            cover->chunks[cover->count++] = chunk;
            offset = chunk->offset + chunk->size;
        }
    }
    for (size_t i = 0; offset >= end && i < cover->count; i++) {
        while (!cover->chunks[i]->done)
            pthread_cond_wait(&handle->file->changed, &handle->file->lock);
        /* Damage further on must not fail this read, and the end may have moved. */
        if (cover->chunks[i]->result < 0 ||
            cover->chunks[i]->offset + cover->chunks[i]->got <
                MIN(end, cover->chunks[i]->offset + cover->chunks[i]->size))
            offset = 0;
    }
    if (offset < end)
        cover_clear(cover);
}

static int reply(const struct read_request *read, const struct iovec *pieces, size_t count)
{
    if (read->fills_page_cache)
        TRY(mapping_note_read(read->handle->file, read->offset, read->size, pieces, count));
    fuse_reply_iov(read->request, pieces, (int)count);
    return 0;
}

static int reply_from_cover(const struct read_request *read, const struct cover *cover,
                            uint64_t end)
{
    struct iovec pieces[PIECES_MAX];
    uint64_t offset = read->offset;

    for (size_t i = 0; i < cover->count; i++) {
        struct chunk *chunk = cover->chunks[i];

        pieces[i].iov_base = chunk->data + (offset - chunk->offset);
        pieces[i].iov_len = MIN(end, chunk->offset + chunk->size) - offset;
        offset += pieces[i].iov_len;
    }
    return reply(read, pieces, cover->count);
}

static int reply_from_store(const struct read_request *read, uint64_t unwritten_end)
{
    struct file *file = read->handle->file;
    const uint64_t offset = read->offset;
    const size_t size = read->size;
    uint64_t start = offset / PAGE_BYTES * PAGE_BYTES;
    size_t total = roundup(offset + size, PAGE_BYTES) - start;
    AUTO_FREE uint8_t *buffer = malloc(total + 1);
    size_t filled = 0;

    if (!buffer)
        return -ENOMEM;
    while (filled < total) {
        size_t wanted = MIN(total - filled, STORE_IO_BYTES_MAX);
        size_t got;

        TRY(STORE_CALL(read, file->node->object, start + filled, wanted, buffer + filled, &got));
        filled += got;
        if (got < wanted)
            break;
    }
    /* Bytes that are still buffered further on make this range a hole, not the end. */
    if (unwritten_end > start + filled) {
        size_t known = MIN(total, unwritten_end - start);

        memset(buffer + filled, 0, known - filled);
        filled = known;
    }
    filled -= MIN(filled, offset - start);
    return reply(read, &(struct iovec){buffer + (offset - start), MIN(filled, size)}, 1);
}

int readahead_read(const struct read_request *read)
{
    struct handle *handle = read->handle;
    const uint64_t offset = read->offset;
    const size_t size = read->size;
    struct file *file = handle->file;
    SCOPED(cover_clear) struct cover cover = {0};
    uint64_t unwritten_end = update_queue_flush_range(file->node->object, offset, size);
    struct store_attr attr;
    uint64_t end;

    TRY(STORE_CALL(getattr, file->node->object, read->asks_server ? STORE_AGE_NOW : STORE_AGE_ANY,
                   &attr));
    end = MIN(offset + size, MAX((uint64_t)attr.stat.st_size, unwritten_end));
    if (!read->asks_server && offset < end) {
        WITH_LOCK(&file->lock);
        uint64_t stamp = attr.outside_edits + file->local_edits;

        follow_reader(handle, offset, size, stamp);
        extend_window(read, attr.stat.st_size, stamp);
        find_cover(handle, offset, end, &cover);
    }
    return cover.count ? reply_from_cover(read, &cover, end)
                       : reply_from_store(read, unwritten_end);
}

int readahead_read_permitted(struct read_request read)
{
    const struct file *file = read.handle->file;
    uint64_t start = read.offset / PAGE_BYTES * PAGE_BYTES;
    size_t allowed = 0; /* in pages; the first denied one lies between these */
    size_t denied =
        MIN(roundup(read.offset + read.size, PAGE_BYTES) - start, STORE_IO_BYTES_MAX) / PAGE_BYTES;
    AUTO_FREE uint8_t *scratch = malloc(STORE_IO_BYTES_MAX);

    if (!scratch)
        return -ENOMEM;
    while (allowed + 1 < denied) {
        size_t middle = (allowed + denied) / 2;
        size_t got;

        if (STORE_CALL(read, file->node->object, start + allowed * PAGE_BYTES,
                       (middle - allowed) * PAGE_BYTES, scratch, &got) == 0)
            allowed = middle;
        else
            denied = middle;
    }
    if (allowed == 0)
        return -EACCES;
    read.size = start + allowed * PAGE_BYTES - read.offset;
    return reply_from_store(&read, 0);
}
