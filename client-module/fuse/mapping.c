#include "client-module/fuse/mapping.h"

#include "client-module/fuse/interrupts.h"
#include "client-module/fuse/node.h"
#include "client-module/fuse/requests.h"
#include "common/clock.h"

#include <poll.h>
#include <string.h>
#include <sys/param.h>

enum {
    PAGE_BYTES = BASELINE_PAGE_BYTES,
    RETRY_MS = 10,
};

/* close(2) on another machine returns before its lock has gone, so that gets a moment to. */
static int take_lock(struct handle *handle)
{
    static const struct store_lock lock = {UINT64_MAX, F_WRLCK, MAPPING_BYTE, MAPPING_BYTE};
    int result = handle->store->ops->lock_keep(handle->open, &lock, &handle->file->mapping_lock);
    const int64_t deadline_ns = clock_now_ns() + RELEASE_WAIT_MS * NS_PER_MS;

    while (result == -EAGAIN && clock_now_ns() < deadline_ns) {
        poll(NULL, 0, RETRY_MS);
        result = handle->store->ops->lock_keep(handle->open, &lock, &handle->file->mapping_lock);
    }
    return result;
}

/* Returns whether it is the first. */
static bool count_opened(struct file *file)
{
    WITH_LOCK(&file->lock);

    return file->mappable_handles++ == 0;
}

int mapping_open(struct handle *handle, bool is_exclusive)
{
    struct file *file = handle->file;

    if (handle->direct || handle->access != (R_OK | W_OK))
        return 0;
    WITH_LOCK(&file->mapping_mutex);

    if (file->mapping_lock && handle->store->ops->lock_lost(file->mapping_lock))
        handle->store->ops->open_free(TAKE(file->mapping_lock));
    /* O_EXCL makes temporary files, for which a round trip would be wasted. */
    if (!file->mapping_lock && !is_exclusive) {
        int result = take_lock(handle);

        /* An ordinary server may have no locks, or none so far out. */
        handle->direct = result == -EAGAIN || result == -EOPNOTSUPP;
        if (result < 0)
            return handle->direct ? 0 : result;
    }
    handle->may_map = true;
    return count_opened(file);
}

/* Returns whether it was the last. */
static bool count_closed(struct file *file)
{
    WITH_LOCK(&file->lock);

    if (--file->mappable_handles)
        return false;
    baseline_clear(&file->baseline);
    return true;
}

void mapping_close(struct handle *handle)
{
    struct file *file = handle->file;

    if (!handle->may_map)
        return;
    WITH_LOCK(&file->mapping_mutex);

    if (count_closed(file) && file->mapping_lock)
        handle->store->ops->open_free(TAKE(file->mapping_lock));
}

void mapping_forget(struct file *file)
{
    WITH_LOCK(&file->lock);

    baseline_clear(&file->baseline);
}

int mapping_note_read(struct file *file, uint64_t offset, size_t size, const struct iovec *pieces,
                      size_t count)
{
    uint64_t end = offset;
    WITH_LOCK(&file->lock);

    if (!file->mappable_handles)
        return 0;
    TRY(interrupts_commit(file->mount));
    for (size_t i = 0; i < count; i++)
        end += pieces[i].iov_len;
    /* The kernel fills what a short reply leaves with zeros. */
    end = end / PAGE_BYTES * PAGE_BYTES;
    baseline_set(&file->baseline, end, span_of(NULL, offset + size - end));
    for (size_t i = 0; i < count; offset += pieces[i++].iov_len)
        baseline_set(&file->baseline, offset, span_of(pieces[i].iov_base, pieces[i].iov_len));
    return 0;
}

void mapping_note_write(struct file *file, uint64_t offset, struct span data)
{
    WITH_LOCK(&file->lock);

    if (file->mappable_handles)
        baseline_set(&file->baseline, offset, data);
}

/* The kernel drops the pages within the hole, and zeroes its part of those at the ends. */
void mapping_note_punch(struct file *file, uint64_t offset, uint64_t length)
{
    const uint64_t head = MIN(length, -offset % PAGE_BYTES);
    const uint64_t tail = (length - head) % PAGE_BYTES;

    mapping_note_write(file, offset, span_of(NULL, head));
    mapping_note_write(file, offset + length - tail, span_of(NULL, tail));
}

void mapped_write_clear(struct mapped_write *write)
{
    free(write->flags);
}

/* The store's present bytes under a write-back, for the pages whose baseline has no copy. */
struct stored_pages {
    uint8_t *bytes;
    bool are_as_cached; /* no other client has changed the file since the kernel read it */
};

static void stored_pages_clear(struct stored_pages *stored)
{
    free(stored->bytes);
}

static int read_stored(struct file *file, uint64_t offset, size_t size, struct stored_pages *out)
{
    struct store_attr attr;
    size_t got;

    size = roundup(size, PAGE_BYTES);
    out->bytes = malloc(size);
    if (!out->bytes)
        return -ENOMEM;
    update_queue_flush_range(file->node->object, offset, size);
    TRY(STORE_CALL(read, file->node->object, offset, size, out->bytes, &got));
    memset(out->bytes + got, 0, size - got);
    TRY(STORE_CALL(getattr, file->node->object, STORE_AGE_ANY, &attr));
    WITH_LOCK(&file->mount->nodes->lock);

    out->are_as_cached = attr.outside_edits == file->node->cached_edits;
    return 0;
}

/* What the page at `at` in the write held before, or NULL if that is not known. */
static const uint8_t *former_page(const struct baseline *baseline, uint64_t offset, size_t at,
                                  struct span page, const struct stored_pages *stored)
{
    const uint8_t *copy = baseline_page(baseline, offset + at);

    if (copy)
        return copy;
    if (page.size == PAGE_BYTES && baseline_matches(baseline, offset + at, page.data))
        return page.data;
    if (!stored->bytes)
        return NULL;
    const bool is_same = baseline_knows(baseline, offset + at)
                             ? baseline_matches(baseline, offset + at, stored->bytes + at)
                             : stored->are_as_cached;

    return is_same ? stored->bytes + at : NULL;
}

/* Returns whether every page could be compared. The others get no flag. */
static bool flag_changes(struct file *file, uint64_t offset, struct span data,
                         const struct stored_pages *stored, uint8_t *flags)
{
    bool is_complete = true;
    WITH_LOCK(&file->lock);

    memset(flags, 0, data.size);
    for (size_t at = 0; at < data.size; at += PAGE_BYTES) {
        const struct span page = span_of(data.data + at, MIN(PAGE_BYTES, data.size - at));
        const uint8_t *former = former_page(&file->baseline, offset, at, page, stored);

        is_complete &= former != NULL;
        for (size_t i = 0; former && i < page.size; i++)
            flags[at + i] = page.data[i] != former[i];
    }
    return is_complete;
}

int mapping_find_changes(struct file *file, uint64_t offset, struct span data,
                         struct mapped_write *out)
{
    SCOPED(stored_pages_clear) struct stored_pages stored = {0};
    uint8_t *flags = out->flags = malloc(data.size);
    size_t first = 0;
    size_t end = data.size;

    if (!flags)
        return -ENOMEM;
    if (!flag_changes(file, offset, data, &stored, flags)) {
        TRY(read_stored(file, offset, data.size, &stored));
        out->has_conflict = !flag_changes(file, offset, data, &stored, flags);
    }
    /* One byte stays even if none has changed, so that the file gets its new time. */
    while (end > 1 && !flags[end - 1])
        end--;
    while (first + 1 < end && !flags[first])
        first++;
    out->extent = (struct store_extent){offset + first, span_of(data.data + first, end - first),
                                        flags + first};
    return 0;
}
