#include "client-module/volume/cached/save.h"

#include "client-module/cache/disk.h"
#include "client-module/volume/behind/replay.h"
#include "client-module/volume/offline/pins.h"
#include "client-module/volume/read/fetch.h"
#include "format/digest.h"

#include <string.h>

/* In doubt it is. The next sweep puts that right. */
bool cached_is_pinned(struct object *object)
{
    const struct cached *cached = &object->volume->cached;

    return cached->disk && (cached->pins_all || pins_reach(object, NULL) != PIN_OUTSIDE);
}

/* What has rules is never leased. */
static bool has_no_rules(struct object *object, const struct version *version)
{
    WITH_LOCK(&object->volume->lock);

    return !S_ISREG(version->meta.stat.st_mode) || (object->is_guard_known && !object->guarded) ||
           lease_is_held(object, LEASE_HELD);
}

static uint64_t places_in(const struct cached_header *cached)
{
    struct header header;
    struct span sealed;

    return header_decode(span_of(cached->stored, cached->size), &header, &sealed) < 0
               ? 0
               : layout_end(header.blocks).at + layout_blocks_for(header.spill_bytes);
}

/* Replaces the header, which is empty if there was none. */
static int put_header(struct object *object, const struct version *version,
                      struct cached_header *header)
{
    struct disk_cache *disk = object->volume->cached.disk;
    const struct nfs_fh fh = object_handle(object);

    disk_cache_cut(disk, object->id, cached_places_of(version), places_in(header));
    memcpy(header->handle, fh.data, header->handle_size = fh.size);
    memcpy(header->stored, version->stored.data, header->size = version->stored.size);
    return disk_cache_put_header(disk, object->id, header);
}

/* Gives the lock, so that no older bytes are written over newer ones. */
static int begin_saving(struct object *object, const struct version *version,
                        struct cached_header *out)
{
    AUTO_CLOSE int lock = disk_cache_lock(object->volume->cached.disk, object->id);

    TRY(lock);
    if (object_ask(object).generation > version->generation)
        return VERDICT_OVERTAKEN;
    if (disk_cache_get_header(object->volume->cached.disk, object->id, out) < 0)
        *out = (struct cached_header){0};
    const int held = lock;

    lock = -1;
    return held;
}

static bool has_digest(const struct cached_header *header, const uint8_t *wanted)
{
    uint8_t digest[DIGEST_BYTES];

    return digest_of(span_of(header->stored, header->size), digest) == 0 &&
           memcmp(digest, wanted, DIGEST_BYTES) == 0;
}

/* Returns 1 if all of the version is there. */
static int save_pinned(struct object *object, struct applied applied)
{
    struct cached_header header;
    AUTO_CLOSE int lock = begin_saving(object, applied.version, &header);

    TRY(lock);
    const bool is_there = span_equal(span_of(header.stored, header.size), applied.version->stored);
    const bool is_open = cached_may_hold(applied.version) && !object->guarded &&
                         !header.is_closed &&
                         (header.size || !applied.base || has_no_rules(object, applied.version));
    const int result = is_open ? disk_cache_put(object->volume->cached.disk, object->id,
                                                applied.pieces, applied.piece_count)
                               : 0;

    if (is_there || (!is_open && !header.size))
        return result ?: header.is_whole;
    header.is_whole = result == 0 && (is_open || header.is_closed) &&
                      (!applied.base || (header.is_whole && has_digest(&header, applied.base)));
    TRY(put_header(object, applied.version, &header));
    return result ?: header.is_whole;
}

static int save_pinned_or_note(struct object *object, struct applied applied)
{
    const int result = save_pinned(object, applied);

    object->volume->cached.gaps += result <= 0;
    return result > 0 ? 0 : result;
}

int cached_save_fetched(struct object *object, const struct version *version,
                        const struct source_range *ranges, size_t count)
{
    struct cached *cached = &object->volume->cached;
    struct piece pieces[FETCH_ITEMS_MAX];

    if (!cached->disk || !count)
        return 0;
    for (size_t i = 0; i < count; i++) {
        pieces[i] = (struct piece){ranges[i].first, .data = ranges[i].data};
        cached->miss_bytes += ranges[i].data.size;
    }
    if (cached_is_pinned(object))
        return save_pinned_or_note(object,
                                   (struct applied){version->digest, version, pieces, count});
    if (cached_may_hold(version) && has_no_rules(object, version))
        disk_cache_offer(cached->disk, object->id, pieces, count);
    return 0;
}

/* A program that still has it open offline reads it from here. */
static bool is_open_offline(const struct object *object)
{
    const struct replay *replay = object->volume->replay;
    AUTO(object_release)
    struct object *mounted = replay ? object_find(replay->beside, object->id) : NULL;

    return mounted && mounted->is_orphan;
}

/* Nothing else is worth slowing a writer for. */
void cached_save_own(struct object *object, struct applied applied)
{
    struct disk_cache *disk = object->volume->cached.disk;

    const bool has_gone = !applied.version->meta.stat.st_nlink;

    if (disk && has_gone && !is_open_offline(object))
        disk_cache_drop(disk, object->id, cached_places_of(applied.version));
    else if (!has_gone && cached_is_pinned(object))
        save_pinned_or_note(object, applied);
}

void cached_save_edit(struct object *object, const struct edit *edit)
{
    cached_save_own(object, (struct applied){edit->view ? edit->view->version->digest : NULL,
                                             edit->sealed, edit->pieces, edit->piece_count});
}

int cached_save_whole(struct object *object, const struct version *version, bool is_closed)
{
    struct cached_header header;

    if (is_closed)
        disk_cache_drop(object->volume->cached.disk, object->id, cached_places_of(version));
    AUTO_CLOSE int lock = begin_saving(object, version, &header);

    TRY(lock);
    header.is_whole = true;
    header.is_closed = is_closed;
    return put_header(object, version, &header);
}

void cached_drop(struct object *object)
{
    struct cached *cached = &object->volume->cached;

    if (!cached->disk)
        return;
    AUTO(version_release) struct version *version = object_version(object, INT64_MIN);

    disk_cache_drop(cached->disk, object->id, version ? cached_places_of(version) : 0);
    cached->gaps += cached_is_pinned(object);
}
