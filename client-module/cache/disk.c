/*
 * An object's places lie in sparse files, in the order of its body. There is no index to go wrong:
 * a place counts if the core accepts it, and is a miss otherwise.
 */
#include "client-module/cache/disk.h"

#include "common/descent.h"
#include "common/pool.h"
#include "common/text.h"
#include "format/digest.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>

enum {
    FILE_PLACES = 1024,
    HEADER_ROOM_BYTES = BLOCK_BYTES, /* at the start of each file; only an object's first uses it */
    TAG_BYTES = 16,
    QUEUED_BYTES_MAX = 32 * 1024 * 1024,
    DIRECT_BYTES_MIN = 256 * 1024,
    DROPPED_FILES_MAX = 4096, /* the rest of a huge sparse body is left for eviction */
    TOUCH_AFTER_S = 60,
};

struct disk_cache {
    struct cache_room room;
    char tag[2 * TAG_BYTES + 1];
    struct pool *writer;
    _Atomic size_t queued_bytes;
    _Atomic bool is_unsynced;
};

struct file_name {
    char text[2 * TAG_BYTES + 2 * OBJECT_ID_BYTES + 32];
};

static struct file_name name_of(const struct disk_cache *cache, bool is_pinned, const uint8_t *id,
                                uint64_t file)
{
    char digits[2 * OBJECT_ID_BYTES + 1];
    struct file_name name;

    text_hex(id, OBJECT_ID_BYTES, digits);
    (void)snprintf(name.text, sizeof name.text, "%s%s/%s.%" PRIx64, cache->tag,
                   is_pinned ? ROOM_PINNED : ROOM_RECENT, digits, file);
    return name;
}

/* What one principal may read is none of another's business. */
static int make_tag(const uint8_t *volume_id, const char *principal, char *out)
{
    uint8_t bytes[VOLUME_ID_BYTES + 256];
    struct writer both = writer_of(bytes, sizeof bytes);
    uint8_t digest[DIGEST_BYTES];

    writer_copy(&both, volume_id, VOLUME_ID_BYTES);
    writer_name(&both, principal);
    TRY(digest_of(writer_span(&both), digest));
    text_hex(digest, TAG_BYTES, out);
    return 0;
}

DEFINE_AUTO(struct disk_cache, disk_cache_free)

int disk_cache_open(const uint8_t volume_id[VOLUME_ID_BYTES], const char *principal,
                    uint64_t limit_bytes, struct disk_cache **out)
{
    AUTO(disk_cache_free) struct disk_cache *cache = calloc(1, sizeof *cache);

    if (!cache)
        return -ENOMEM;
    TRY(room_open(&cache->room, limit_bytes));
    TRY(make_tag(volume_id, principal, cache->tag));
    TRY(pool_new(1, &cache->writer));
    *out = TAKE(cache);
    return 0;
}

void disk_cache_free(struct disk_cache *cache)
{
    if (cache->writer)
        pool_free(cache->writer);
    room_close(&cache->room);
    free(cache);
}

struct cache_room *disk_cache_room(struct disk_cache *cache)
{
    return &cache->room;
}

static int open_either(struct disk_cache *cache, const uint8_t *id, uint64_t file, int flags)
{
    const int fd =
        room_open_at(&cache->room, name_of(cache, true, id, file).text, flags & ~O_CREAT);

    return fd >= 0 ? fd : room_open_at(&cache->room, name_of(cache, false, id, file).text, flags);
}

static int open_pinned(struct disk_cache *cache, const uint8_t *id, uint64_t file, int flags)
{
    const struct file_name name = name_of(cache, true, id, file);
    const int fd = room_open_at(&cache->room, name.text, flags & ~O_CREAT);

    if (fd >= 0)
        return fd;
    cache->is_unsynced = true;
    room_rename(&cache->room, name_of(cache, false, id, file).text, name.text);
    return room_open_at(&cache->room, name.text, flags);
}

static off_t offset_of(uint64_t place)
{
    return (off_t)(HEADER_ROOM_BYTES + place % FILE_PLACES * BLOCK_BYTES);
}

/* How many of the places lie in the first one's file. */
static size_t run_from(uint64_t place, size_t count)
{
    return MIN(count, FILE_PLACES - place % FILE_PLACES);
}

/* Eviction goes by the time of the last change, so a use counts as one. */
static size_t read_run(struct disk_cache *cache, const uint8_t *id, uint64_t place, size_t size,
                       uint8_t *out)
{
    AUTO_CLOSE int fd = open_either(cache, id, place / FILE_PLACES, O_RDONLY);
    const ssize_t got = fd < 0 ? -1 : pread(fd, out, size, offset_of(place));
    struct stat status;

    if (got > 0 && fstat(fd, &status) == 0 && status.st_mtime < time(NULL) - TOUCH_AFTER_S)
        futimens(fd, NULL);
    return MAX(got, 0);
}

bool disk_cache_read(struct disk_cache *cache, const uint8_t id[OBJECT_ID_BYTES],
                     struct place first, size_t count, uint8_t *out)
{
    bool has_any = false;

    for (size_t done = 0, run; done < count; done += run) {
        run = run_from(first.at + done, count - done);
        uint8_t *part = out + done * BLOCK_BYTES;
        const size_t got = read_run(cache, id, first.at + done, run * BLOCK_BYTES, part);

        memset(part + got, 0, run * BLOCK_BYTES - got);
        has_any |= got > 0;
    }
    return has_any;
}

static int64_t bytes_on_disk(int fd)
{
    struct stat status;

    return fstat(fd, &status) ? 0 : status.st_blocks * S_BLKSIZE;
}

/* The room has been taken. A stream goes round the page cache, where it would only cost a copy. */
static int write_at(struct disk_cache *cache, int fd, struct span data, off_t offset)
{
    const int64_t before = bytes_on_disk(fd);

    if (data.size >= DIRECT_BYTES_MIN)
        fcntl(fd, F_SETFL, O_DIRECT);
    const ssize_t written = pwrite(fd, data.data, data.size, offset);
    const int result = fd < 0                        ? fd
                       : written < 0                 ? -errno
                       : (size_t)written < data.size ? -ENOSPC
                                                     : 0;

    room_adjust(&cache->room, bytes_on_disk(fd) - before - (int64_t)data.size);
    return result;
}

/* Pieces that have been copied into one aligned buffer, and joined where they touch. */
struct parcel {
    struct job job;
    struct disk_cache *cache;
    uint8_t id[OBJECT_ID_BYTES];
    uint8_t *bytes;
    size_t size;
    size_t count;
    struct piece runs[];
};

static void parcel_free(struct parcel *parcel)
{
    free_public(parcel->bytes);
    free(parcel);
}

DEFINE_AUTO(struct parcel, parcel_free)

static size_t size_of(const struct piece *pieces, size_t count)
{
    size_t size = 0;

    for (size_t i = 0; i < count; i++)
        size += roundup(pieces[i].data.size, BLOCK_BYTES);
    return size;
}

/* NULL if out of memory. */
static struct parcel *parcel_new(struct disk_cache *cache, const uint8_t *id,
                                 const struct piece *pieces, size_t count)
{
    AUTO(parcel_free) struct parcel *parcel = calloc(1, sizeof *parcel + count * sizeof *pieces);

    if (!parcel || !(parcel->bytes = aligned_alloc(BLOCK_BYTES, size_of(pieces, count))))
        return NULL;
    parcel->cache = cache;
    memcpy(parcel->id, id, OBJECT_ID_BYTES);
    for (const struct piece *piece = pieces; piece < pieces + count; piece++) {
        struct piece *last = parcel->count ? &parcel->runs[parcel->count - 1] : NULL;
        const size_t size = size_of(piece, 1);
        uint8_t *copy = parcel->bytes + parcel->size;

        if (!size)
            continue;
        memset(mempcpy(copy, piece->data.data, piece->data.size), 0, size - piece->data.size);
        parcel->size += size;
        if (last && last->place.at + last->data.size / BLOCK_BYTES == piece->place.at)
            last->data.size += size;
        else
            parcel->runs[parcel->count++] =
                (struct piece){piece->place, .data = span_of(copy, size)};
    }
    return TAKE(parcel);
}

static int write_parcel(const struct parcel *parcel, __typeof__(open_either) *open_file)
{
    for (const struct piece *run = parcel->runs; run < parcel->runs + parcel->count; run++) {
        for (size_t done = 0, size; done < run->data.size; done += size) {
            const uint64_t place = run->place.at + done / BLOCK_BYTES;

            size = run_from(place, (run->data.size - done) / BLOCK_BYTES) * BLOCK_BYTES;
            TRY(room_take(&parcel->cache->room, size));
            AUTO_CLOSE int fd =
                open_file(parcel->cache, parcel->id, place / FILE_PLACES, O_WRONLY | O_CREAT);

            TRY(write_at(parcel->cache, fd, span_of(run->data.data + done, size),
                         offset_of(place)));
        }
    }
    return 0;
}

/* A pinned file is never written late, when its object may have moved on. */
static int open_recent(struct disk_cache *cache, const uint8_t *id, uint64_t file, int flags)
{
    return room_open_at(&cache->room, name_of(cache, false, id, file).text, flags);
}

static void write_offered(struct job *job)
{
    AUTO(parcel_free) struct parcel *parcel = (struct parcel *)job;

    (void)write_parcel(parcel, open_recent);
    parcel->cache->queued_bytes -= parcel->size;
}

void disk_cache_offer(struct disk_cache *cache, const uint8_t id[OBJECT_ID_BYTES],
                      const struct piece *pieces, size_t count)
{
    const size_t size = size_of(pieces, count);
    struct parcel *parcel = size && cache->queued_bytes + size <= QUEUED_BYTES_MAX
                                ? parcel_new(cache, id, pieces, count)
                                : NULL;

    if (!parcel)
        return;
    parcel->job.run = write_offered;
    cache->queued_bytes += size;
    pool_submit(cache->writer, &parcel->job);
}

int disk_cache_put(struct disk_cache *cache, const uint8_t id[OBJECT_ID_BYTES],
                   const struct piece *pieces, size_t count)
{
    if (!size_of(pieces, count))
        return 0;
    AUTO(parcel_free) struct parcel *parcel = parcel_new(cache, id, pieces, count);

    cache->is_unsynced = true;
    return parcel ? write_parcel(parcel, open_pinned) : -ENOMEM;
}

static uint64_t files_for(uint64_t places)
{
    return MAX(howmany(places, FILE_PLACES), 1);
}

static void remove_files(struct disk_cache *cache, const uint8_t *id, uint64_t first, uint64_t end)
{
    for (uint64_t file = first; file < MIN(end, first + DROPPED_FILES_MAX); file++) {
        room_remove(&cache->room, name_of(cache, true, id, file).text);
        room_remove(&cache->room, name_of(cache, false, id, file).text);
    }
}

void disk_cache_cut(struct disk_cache *cache, const uint8_t id[OBJECT_ID_BYTES], uint64_t places,
                    uint64_t old_places)
{
    remove_files(cache, id, files_for(places), files_for(old_places));
}

void disk_cache_drop(struct disk_cache *cache, const uint8_t id[OBJECT_ID_BYTES], uint64_t places)
{
    remove_files(cache, id, 0, files_for(places));
}

void disk_cache_pin(struct disk_cache *cache, const uint8_t id[OBJECT_ID_BYTES], struct place first,
                    uint64_t count)
{
    for (uint64_t file = first.at / FILE_PLACES; file < files_for(first.at + count); file++)
        close_scoped(&(int){open_pinned(cache, id, file, O_PATH)});
}

bool disk_cache_has_files(struct disk_cache *cache, const uint8_t id[OBJECT_ID_BYTES],
                          uint64_t places)
{
    for (uint64_t file = 1; file < files_for(places); file++) {
        AUTO_CLOSE int fd = room_open_at(&cache->room, name_of(cache, true, id, file).text, O_PATH);

        if (fd < 0)
            return false;
    }
    return true;
}

enum {
    FLAG_WHOLE = 1,
    FLAG_CLOSED = 2,
};

/* Only the digest stands between a damaged handle and an alarm about the wrong object. */
static int decode_header(struct span bytes, struct cached_header *out)
{
    struct reader in = reader_of(bytes);
    uint8_t digest[DIGEST_BYTES];
    struct span handle, stored, expected;
    uint8_t flags;

    TRY(reader_u8(&in, &flags));
    TRY(reader_opaque(&in, sizeof out->handle, &handle));
    TRY(reader_opaque(&in, sizeof out->stored, &stored));
    TRY(digest_of(span_of(bytes.data, bytes.size - in.rest.size), digest));
    TRY(reader_span(&in, DIGEST_BYTES, &expected));
    if (!span_equal(expected, span_of(digest, DIGEST_BYTES)))
        return -EBADMSG;
    out->is_whole = flags & FLAG_WHOLE;
    out->is_closed = flags & FLAG_CLOSED;
    memcpy(out->handle, handle.data, out->handle_size = handle.size);
    memcpy(out->stored, stored.data, out->size = stored.size);
    return 0;
}

int disk_cache_get_header(struct disk_cache *cache, const uint8_t id[OBJECT_ID_BYTES],
                          struct cached_header *out)
{
    AUTO_CLOSE int pinned = room_open_at(&cache->room, name_of(cache, true, id, 0).text, O_RDONLY);
    AUTO_CLOSE int recent = pinned < 0 ? open_recent(cache, id, 0, O_RDONLY) : -1;
    uint8_t bytes[HEADER_ROOM_BYTES];
    const ssize_t size = pread(MAX(pinned, recent), bytes, sizeof bytes, 0);

    if (size < 0 || decode_header(span_of(bytes, size), out) < 0)
        return -ENOENT;
    out->is_whole &= pinned >= 0;
    return 0;
}

/* Once it has been unpinned, parts of it may have been evicted. */
static void doubt_header(struct disk_cache *cache, const uint8_t *id)
{
    struct cached_header header;

    if (disk_cache_get_header(cache, id, &header) < 0)
        return;
    header.is_whole = false;
    (void)!disk_cache_put_header(cache, id, &header);
}

int disk_cache_lock(struct disk_cache *cache, const uint8_t id[OBJECT_ID_BYTES])
{
    const int pinned = room_open_at(&cache->room, name_of(cache, true, id, 0).text, O_RDWR);
    const int fd = pinned < 0 ? open_pinned(cache, id, 0, O_RDWR | O_CREAT) : pinned;

    if (fd >= 0)
        (void)TEMP_FAILURE_RETRY(flock(fd, LOCK_EX));
    if (fd >= 0 && pinned < 0)
        doubt_header(cache, id);
    return fd;
}

int disk_cache_put_header(struct disk_cache *cache, const uint8_t id[OBJECT_ID_BYTES],
                          const struct cached_header *header)
{
    uint8_t bytes[HEADER_ROOM_BYTES] = {0};
    struct writer out = writer_of(bytes, sizeof bytes);
    uint8_t digest[DIGEST_BYTES];

    writer_u8(&out, header->is_whole * FLAG_WHOLE | header->is_closed * FLAG_CLOSED);
    writer_opaque(&out, span_of(header->handle, header->handle_size));
    writer_opaque(&out, span_of(header->stored, header->size));
    TRY(digest_of(writer_span(&out), digest));
    writer_copy(&out, digest, DIGEST_BYTES);
    TRY(room_take(&cache->room, sizeof bytes));
    AUTO_CLOSE int fd = open_pinned(cache, id, 0, O_WRONLY | O_CREAT);

    cache->is_unsynced = true;
    return write_at(cache, fd, span_of(bytes, sizeof bytes), 0);
}

static int open_pinned_folder(struct disk_cache *cache)
{
    char name[sizeof cache->tag + sizeof ROOM_PINNED];

    TRY(text_format(name, sizeof name, "%s" ROOM_PINNED, cache->tag));
    return room_open_at(&cache->room, name, O_RDONLY | O_DIRECTORY);
}

int disk_cache_sweep(struct disk_cache *cache, bool (*is_wanted)(const uint8_t *id, void *context),
                     void *context)
{
    AUTO_CLOSE int folder = open_pinned_folder(cache);
    SCOPED(dir_names_clear) struct dir_names names = {0};

    if (folder < 0)
        return folder == -ENOENT ? 0 : folder;
    TRY(dir_names_read(folder, &names));
    for (const char *name; (name = dir_names_next(&names));) {
        char digits[2 * OBJECT_ID_BYTES + 1];
        uint8_t id[OBJECT_ID_BYTES];
        char pinned[2 * NAME_MAX];
        char recent[2 * NAME_MAX];

        (void)snprintf(digits, sizeof digits, "%s", name);
        if (is_wanted && text_unhex(digits, id, sizeof id) == 0 && is_wanted(id, context))
            continue;
        TRY(text_format(pinned, sizeof pinned, "%s" ROOM_PINNED "/%s", cache->tag, name));
        TRY(text_format(recent, sizeof recent, "%s" ROOM_RECENT "/%s", cache->tag, name));
        room_remove(&cache->room, recent);
        room_rename(&cache->room, pinned, recent);
    }
    return 0;
}

void disk_cache_sync(struct disk_cache *cache)
{
    AUTO_CLOSE int folder =
        atomic_exchange(&cache->is_unsynced, false) ? open_pinned_folder(cache) : -1;

    if (folder >= 0)
        syncfs(folder);
}
