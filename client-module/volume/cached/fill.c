#include "client-module/volume/cached/fill.h"

#include "client-module/cache/disk.h"
#include "client-module/volume/cached/save.h"
#include "client-module/volume/cached/supply.h"
#include "client-module/volume/operations.h"
#include "client-module/volume/pace.h"
#include "client-module/volume/read/fetch.h"

#include <stdlib.h>
#include <sys/param.h>

/* The last run may leave its end vacant. */
static uint64_t places_reached(const struct version *version)
{
    const uint64_t places = cached_places_of(version);

    return places - (version->has_compressed_runs ? MIN(places, RUN_BLOCKS - 1) : 0);
}

bool fill_is_current(struct object *object, const struct version *version)
{
    struct disk_cache *disk = object->volume->cached.disk;
    struct cached_header header;

    return disk_cache_get_header(disk, object->id, &header) == 0 && header.is_whole &&
           span_equal(span_of(header.stored, header.size), version->stored) &&
           object_ask(object).generation <= version->generation &&
           (header.is_closed || version->live_blocks < version->blocks ||
            disk_cache_has_files(disk, object->id, places_reached(version)));
}

/* Memory must not stand in for the disk here. */
static bool is_on_disk(struct object *object, struct version *version, struct want part,
                       uint8_t *scratch)
{
    const struct view_env env = {.keyring = object->volume->keyring};
    SCOPED(view_close) struct view view = {&env, object, .version = version_hold(version)};
    struct span list;

    if (!part.first)
        cached_supply(&view, (struct want){.kind = WANT_EXTENSIONS});
    return (part.first || view_extensions(&view, &list) == 0) &&
           cached_read(&view, part.first, part.count, scratch) == 0;
}

static void pin_part(const struct object *object, const struct version *version, struct want part)
{
    struct disk_cache *disk = object->volume->cached.disk;
    const struct place first = layout_place(0, part.first);

    for (unsigned level = layout_height(version->blocks); level > 0; level--)
        disk_cache_pin(disk, object->id, layout_place(level, layout_index(level, part.first)), 1);
    if (part.count)
        disk_cache_pin(disk, object->id, first, layout_end(part.first + part.count).at - first.at);
    if (version->spill_bytes)
        disk_cache_pin(disk, object->id, layout_end(version->blocks),
                       layout_blocks_for(version->spill_bytes));
}

static int verify_stream(struct fetch *fetch, struct want part, uint8_t *scratch)
{
    for (uint64_t index = part.first; index < part.first + part.count; index++) {
        const uint8_t *entry;

        TRY(view_entry(fetch->view, 0, index, &entry));
        if (!entry_is_hole(entry))
            TRY(fetch_decrypt(fetch, index, entry, scratch));
    }
    return 0;
}

static int fetch_part(struct object *object, struct version *version, struct want part,
                      uint8_t *scratch)
{
    SCOPED(view_close)
    struct view view = {&object->volume->env, object, .version = version_hold(version)};
    SCOPED(fetch_close) struct fetch fetch;
    struct span guard = {0};

    fetch_init(&fetch, &view, true);
    fetch.trusts_entries = true; /* since no other version will do */
    if (version->has_compressed_runs)
        TRY(fetch_missing(&view, &(struct want){WANT_ENTRIES, part.first, part.count}, 1));
    fetch_want(&fetch, part);
    if (!part.first)
        fetch_want(&fetch, (struct want){.kind = WANT_EXTENSIONS});
    TRY(fetch_build(&fetch));
    if (!object->is_directory)
        guard_add_question(fetch.server.call, object, &guard);
    TRY(fetch_run(&fetch));
    TRY(fetch.server.call_result == -ENODATA ? 0 : server_result(fetch.server.call_result));
    guard_remember(object, guard);
    if (object->guarded)
        return -EACCES;
    TRY(version_equal(view.version, version) ? fetch_absorb(&fetch) : VERDICT_OVERTAKEN);
    return fetch.save_result ?: verify_stream(&fetch, part, scratch);
}

int fill_part(struct object *object, struct version *version, uint64_t first)
{
    const struct want part = {WANT_STREAM, first, MIN(version->blocks - first, FILL_PART_BLOCKS)};
    AUTO_FREE uint8_t *scratch = malloc(MAX(part.count, 1) * BLOCK_BYTES);

    if (!scratch || !cached_may_hold(version))
        return scratch ? -EACCES : -ENOMEM;
    pin_part(object, version, part);
    if (is_on_disk(object, version, part, scratch))
        return 0;
    const uint64_t most = pace_blocks(object->volume, false);

    for (uint64_t done = 0; done < MAX(part.count, 1); done += most)
        TRY(fetch_part(object, version,
                       (struct want){WANT_STREAM, first + done, MIN(part.count - done, most)},
                       scratch));
    return 0;
}

int fill_finish(struct object *object, const struct version *version, bool was_denied)
{
    bool is_closed = was_denied || object->guarded;

    if (!is_closed && S_ISREG(version->meta.stat.st_mode) && !object->is_guard_known)
        TRY(guard_ask(object, &is_closed));
    return cached_save_whole(object, version, is_closed) ?: is_closed;
}
