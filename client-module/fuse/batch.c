#include "client-module/fuse/batch.h"

#include <string.h>
#include <sys/param.h>

enum {
    CAPACITY_MIN = 4096,
    GRADUAL_BYTES_MAX = 256 * 1024, /* further growth would be mostly copying */
};

static uint64_t extent_end(const struct store_extent *extent)
{
    return extent->offset + extent->data.size;
}

static bool extent_overlaps(const struct store_extent *extent, uint64_t offset, uint64_t size)
{
    return offset < extent_end(extent) && extent->offset < offset + size;
}

static int resize(uint8_t **buffer, size_t capacity)
{
    uint8_t *larger = realloc(*buffer, capacity);

    if (!larger)
        return -ENOMEM;
    *buffer = larger;
    return 0;
}

static int reserve(struct batch *batch, size_t used, bool has_flags)
{
    size_t capacity = MAX(batch->capacity, CAPACITY_MIN);

    if (used <= batch->capacity)
        return 0;
    if (used > batch->limit)
        return -E2BIG;
    while (capacity < used)
        capacity = capacity < GRADUAL_BYTES_MAX ? 4 * capacity : batch->limit;
    TRY(resize(&batch->buffer, capacity));
    if (has_flags)
        TRY(resize(&batch->flags, capacity));
    batch->capacity = capacity;
    return 0;
}

/* Copies the bytes into the extent that begins at `at` in the buffer. Only the last may grow. */
static int fill(struct batch *batch, struct store_extent *extent, size_t at,
                struct store_extent bytes)
{
    const size_t skip = bytes.offset - extent->offset;
    const struct span data = bytes.data;
    const size_t overlap = bytes.changed ? MIN(data.size, extent->data.size - skip) : 0;

    TRY(reserve(batch, at + skip + data.size, bytes.changed));
    memcpy(batch->buffer + at + skip + overlap, data.data + overlap, data.size - overlap);
    if (bytes.changed) {
        uint8_t *flags = batch->flags + at + skip;

        store_extent_merge(&bytes, 0, overlap, batch->buffer + at + skip);
        for (size_t i = 0; i < data.size; i++)
            flags[i] = bytes.changed[i] || (i < overlap && flags[i]);
    }
    extent->data.size = MAX(extent->data.size, skip + data.size);
    batch->used = MAX(batch->used, at + extent->data.size);
    return 0;
}

int batch_add(struct batch *batch, struct store_extent bytes, bool append)
{
    const uint64_t offset = bytes.offset;
    const struct span data = bytes.data;
    struct store_write *write = &batch->write;
    struct store_extent *end = write->extents + write->extent_count;
    size_t at = 0;

    if (write->extent_count && (append != write->append || !bytes.changed != !batch->flags))
        return -E2BIG;
    if (write->extent_count && append)
        return fill(batch, write->extents, 0,
                    (struct store_extent){extent_end(write->extents), .data = data});
    if (bytes.changed)
        batch->limit = MIN(batch->limit, STORE_IO_BYTES_MAX);
    for (struct store_extent *extent = write->extents; extent < end; at += extent++->data.size) {
        bool starts_in = offset >= extent->offset && offset <= extent_end(extent);

        if (starts_in && (offset + data.size <= extent_end(extent) || extent + 1 == end))
            return fill(batch, extent, at, bytes);
        if (extent_overlaps(extent, offset, data.size))
            return -E2BIG;
    }
    if (write->extent_count == STORE_EXTENTS_MAX)
        return -E2BIG;
    *end = (struct store_extent){.offset = offset};
    TRY(fill(batch, end, at, bytes));
    write->extent_count++;
    write->append = append;
    return 0;
}

struct store_write batch_write(const struct batch *batch)
{
    struct store_write write = batch->write;
    size_t at = 0;

    for (unsigned i = 0; i < write.extent_count; at += write.extents[i++].data.size) {
        write.extents[i].data.data = batch->buffer + at;
        write.extents[i].changed = batch->flags ? batch->flags + at : NULL;
    }
    return write;
}

bool batch_overlaps(const struct batch *batch, uint64_t offset, uint64_t size)
{
    for (unsigned i = 0; i < batch->write.extent_count; i++)
        if (extent_overlaps(&batch->write.extents[i], offset, size))
            return true;
    return false;
}

uint64_t batch_end(const struct batch *batch)
{
    uint64_t end = 0;

    for (unsigned i = 0; i < batch->write.extent_count; i++)
        end = MAX(end, extent_end(&batch->write.extents[i]));
    return end;
}

void change_merge(struct store_change *into, const struct store_change *later)
{
    struct stat merged = {0};

    store_change_apply(into, &merged);
    store_change_apply(later, &merged);
    *into = (struct store_change){
        .fields = into->fields | later->fields,
        .mode = merged.st_mode,
        .uid = merged.st_uid,
        .gid = merged.st_gid,
        .atime = merged.st_atim,
        .mtime = merged.st_mtim,
        .ctime = merged.st_ctim,
    };
}
