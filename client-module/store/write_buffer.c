#include "client-module/store/write_buffer.h"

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

static int resize(uint8_t **bytes, size_t capacity)
{
    uint8_t *larger = realloc(*bytes, capacity);

    if (!larger)
        return -ENOMEM;
    *bytes = larger;
    return 0;
}

static int reserve(struct write_buffer *buffer, size_t used, bool has_flags)
{
    size_t capacity = MAX(buffer->capacity, CAPACITY_MIN);

    if (used <= buffer->capacity)
        return 0;
    if (used > buffer->limit)
        return -E2BIG;
    while (capacity < used)
        capacity = capacity < GRADUAL_BYTES_MAX ? 4 * capacity : buffer->limit;
    TRY(resize(&buffer->bytes, capacity));
    if (has_flags)
        TRY(resize(&buffer->flags, capacity));
    buffer->capacity = capacity;
    return 0;
}

/* Copies the bytes into the extent that begins at `at` in the buffer. Only the last may grow. */
static int fill(struct write_buffer *buffer, struct store_extent *extent, size_t at,
                struct store_extent bytes)
{
    const size_t skip = bytes.offset - extent->offset;
    const struct span data = bytes.data;
    const size_t overlap = bytes.changed ? MIN(data.size, extent->data.size - skip) : 0;

    TRY(reserve(buffer, at + skip + data.size, bytes.changed));
    memcpy(buffer->bytes + at + skip + overlap, data.data + overlap, data.size - overlap);
    if (bytes.changed) {
        uint8_t *flags = buffer->flags + at + skip;

        store_extent_merge(&bytes, 0, overlap, buffer->bytes + at + skip);
        for (size_t i = 0; i < data.size; i++)
            flags[i] = bytes.changed[i] || (i < overlap && flags[i]);
    }
    extent->data.size = MAX(extent->data.size, skip + data.size);
    buffer->used = MAX(buffer->used, at + extent->data.size);
    return 0;
}

void write_buffer_clear(struct write_buffer *buffer)
{
    free(buffer->bytes);
    free(buffer->flags);
}

int write_buffer_add(struct write_buffer *buffer, struct store_extent bytes, bool append)
{
    const uint64_t offset = bytes.offset;
    const struct span data = bytes.data;
    struct store_write *write = &buffer->write;
    struct store_extent *end = write->extents + write->extent_count;
    size_t at = 0;

    if (write->extent_count && (append != write->append || !bytes.changed != !buffer->flags))
        return -E2BIG;
    if (write->extent_count && append)
        return fill(buffer, write->extents, 0,
                    (struct store_extent){extent_end(write->extents), .data = data});
    if (bytes.changed)
        buffer->limit = MIN(buffer->limit, STORE_IO_BYTES_MAX);
    for (struct store_extent *extent = write->extents; extent < end; at += extent++->data.size) {
        bool starts_in = offset >= extent->offset && offset <= extent_end(extent);

        if (starts_in && (offset + data.size <= extent_end(extent) || extent + 1 == end))
            return fill(buffer, extent, at, bytes);
        if (extent_overlaps(extent, offset, data.size))
            return -E2BIG;
    }
    if (write->extent_count == STORE_EXTENTS_MAX)
        return -E2BIG;
    *end = (struct store_extent){.offset = offset};
    TRY(fill(buffer, end, at, bytes));
    write->extent_count++;
    write->append = append;
    return 0;
}

struct store_write write_buffer_contents(const struct write_buffer *buffer)
{
    struct store_write write = buffer->write;
    size_t at = 0;

    for (unsigned i = 0; i < write.extent_count; at += write.extents[i++].data.size) {
        write.extents[i].data.data = buffer->bytes + at;
        write.extents[i].changed = buffer->flags ? buffer->flags + at : NULL;
    }
    return write;
}

bool write_buffer_overlaps(const struct write_buffer *buffer, uint64_t offset, uint64_t size)
{
    for (unsigned i = 0; i < buffer->write.extent_count; i++)
        if (extent_overlaps(&buffer->write.extents[i], offset, size))
            return true;
    return false;
}

uint64_t write_buffer_end(const struct write_buffer *buffer)
{
    uint64_t end = 0;

    for (unsigned i = 0; i < buffer->write.extent_count; i++)
        end = MAX(end, extent_end(&buffer->write.extents[i]));
    return end;
}
