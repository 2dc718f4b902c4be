#include "client-module/published/segment.h"

#include "common/descent.h"
#include "common/files.h"
#include "common/text.h"
#include "format/digest.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>

enum {
    STRIDE = 32, /* entries that one look-up reads from the disk */
    CACHED_ENTRIES_MIN = 1024,
};

struct segment {
    _Atomic unsigned references;
    struct segment_name name;
    int fd;         /* or -1, and then */
    uint8_t *bytes; /* has it all */
    uint8_t last_id[OBJECT_ID_BYTES];
    uint8_t stride_ids[][OBJECT_ID_BYTES]; /* the first of each */
};

static size_t size_of(const struct segment_name *name)
{
    return (size_t)name->count * PUBLISHED_ENTRY_BYTES;
}

static int verify(const struct segment_name *name, struct span bytes, struct segment **out)
{
    uint8_t digest[DIGEST_BYTES];

    TRY(digest_of(bytes, digest));
    if (bytes.size != size_of(name) || memcmp(digest, name->digest, DIGEST_BYTES) != 0)
        return -EBADMSG;
    TRY(published_check_entries(bytes));
    struct segment *segment =
        malloc(sizeof *segment + (size_t)howmany(name->count, STRIDE) * OBJECT_ID_BYTES);

    if (!segment)
        return -ENOMEM;
    *segment = (struct segment){1, *name, .fd = -1};
    for (size_t i = 0; i < name->count; i += STRIDE)
        memcpy(segment->stride_ids[i / STRIDE], bytes.data + i * PUBLISHED_ENTRY_BYTES,
               OBJECT_ID_BYTES);
    memcpy(segment->last_id, bytes.data + bytes.size - PUBLISHED_ENTRY_BYTES, OBJECT_ID_BYTES);
    *out = segment;
    return 0;
}

static int open_cached(const struct segment_name *name, int cache, int flags)
{
    char file[SEGMENT_NAME_BYTES];

    segment_spell(name->digest, file);
    return cache < 0 || name->count < CACHED_ENTRIES_MIN
               ? -1
               : openat(cache, file, flags | O_NOFOLLOW | O_CLOEXEC, 0600);
}

int segment_new(const struct segment_name *name, struct span bytes, int cache, struct segment **out)
{
    struct segment *segment;

    TRY(verify(name, bytes, &segment));
    /* Another process may be writing or reading the same file, which has only these bytes. */
    segment->fd = open_cached(name, cache, O_RDWR | O_CREAT);
    if (segment->fd < 0 || fd_write_all(segment->fd, bytes) < 0) {
        close_scoped(&segment->fd);
        segment->fd = -1;
        segment->bytes = malloc(bytes.size);
        if (!segment->bytes) {
            free(segment);
            return -ENOMEM;
        }
        memcpy(segment->bytes, bytes.data, bytes.size);
    }
    *out = segment;
    return 0;
}

static int read_at(int fd, size_t offset, size_t size, uint8_t *buffer)
{
    return TEMP_FAILURE_RETRY(pread(fd, buffer, size, (off_t)offset)) == (ssize_t)size ? 0
                                                                                       : -ENOENT;
}

struct segment *segment_from_cache(const struct segment_name *name, int cache)
{
    const int fd = open_cached(name, cache, O_RDONLY);
    AUTO_FREE uint8_t *bytes = fd < 0 ? NULL : malloc(size_of(name));
    struct segment *segment;

    if (!bytes || read_at(fd, 0, size_of(name), bytes) < 0 ||
        verify(name, span_of(bytes, size_of(name)), &segment) < 0) {
        close_scoped(&fd);
        return NULL;
    }
    segment->fd = fd;
    return segment;
}

struct segment *segment_hold(struct segment *segment)
{
    segment->references++;
    return segment;
}

void segment_release(struct segment *segment)
{
    if (--segment->references)
        return;
    close_scoped(&segment->fd);
    free(segment->bytes);
    free(segment);
}

const struct segment_name *segment_name_of(const struct segment *segment)
{
    return &segment->name;
}

const uint8_t *segment_first_id(const struct segment *segment)
{
    return segment->stride_ids[0];
}

const uint8_t *segment_last_id(const struct segment *segment)
{
    return segment->last_id;
}

static int read_entries(const struct segment *segment, size_t first, size_t count, uint8_t *buffer,
                        struct span *out)
{
    const size_t offset = first * PUBLISHED_ENTRY_BYTES;

    *out = span_of(segment->bytes ? segment->bytes + offset : buffer,
                   MIN(count, segment->name.count - first) * PUBLISHED_ENTRY_BYTES);
    return segment->bytes ? 0 : read_at(segment->fd, offset, out->size, buffer);
}

int segment_find(const struct segment *segment, const uint8_t id[OBJECT_ID_BYTES],
                 struct published_entry *out)
{
    uint8_t buffer[STRIDE * PUBLISHED_ENTRY_BYTES];
    size_t low = 0;
    struct span entries;

    for (size_t high = howmany(segment->name.count, STRIDE); high - low > 1;) {
        const size_t middle = (low + high) / 2;

        *(memcmp(segment->stride_ids[middle], id, OBJECT_ID_BYTES) <= 0 ? &low : &high) = middle;
    }
    TRY(read_entries(segment, low * STRIDE, STRIDE, buffer, &entries));
    *out = published_search(entries, id);
    return 0;
}

int segment_read(const struct segment *segment, uint8_t *buffer, struct span *out)
{
    return read_entries(segment, 0, segment->name.count, buffer, out);
}

void segment_tidy_cache(int cache, const struct published_index *index)
{
    SCOPED(dir_names_clear) struct dir_names names = {0};
    uint8_t digest[DIGEST_BYTES];

    if (cache < 0 || dir_names_read(cache, &names) < 0)
        return;
    for (const char *name; (name = dir_names_next(&names));)
        if (segment_unspell(name, digest) == 0 && !published_index_names(index, digest))
            unlinkat(cache, name, 0);
}
