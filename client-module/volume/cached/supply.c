#include "client-module/volume/cached/supply.h"

#include "client-module/cache/disk.h"
#include "client-module/ledger/ledger.h"
#include "client-module/volume/offline/attempt.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    WINDOW_BLOCKS = 2 * PAGE_ENTRIES
};

/* An open has judged a file. A listing is judged by the read of its buckets, unless the mode tells.
 */
static bool may_supply(const struct view *view)
{
    const struct object *object = view->object;

    return object->volume->cached.disk && !object->guarded && cached_may_hold(view->version) &&
           (!object->is_directory || object->mine || offline_is_on() ||
            (view->version->meta.stat.st_mode & S_IROTH));
}

/* NULL if there is none of them. */
static uint8_t *read_places(const struct view *view, struct place first, size_t count)
{
    struct volume *volume = view->object->volume;
    AUTO_FREE uint8_t *bytes = malloc(count * BLOCK_BYTES);

    if (!bytes)
        return NULL;
    const bool is_cached =
        disk_cache_read(volume->cached.disk, view->object->id, first, count, bytes);
    const bool is_drafted = drafts_overlay(&volume->drafts, view->object->id, first, count, bytes);

    return is_cached || is_drafted ? TAKE(bytes) : NULL;
}

static void count_hit(const struct view *view, int result, uint64_t places)
{
    if (result == 0)
        view->object->volume->cached.hit_bytes += places * BLOCK_BYTES;
}

static bool is_lacking(struct view *view, unsigned level, uint64_t index, const uint8_t **entry)
{
    struct span page;

    return view_entry(view, level, index, entry) == 0 && !entry_is_hole(*entry) &&
           view_page(view, level, index, *entry, &page) < 0;
}

static void supply_tree(struct view *view, uint64_t first, uint64_t end)
{
    for (unsigned level = layout_height(view->version->blocks); level > 0; level--) {
        for (uint64_t i = layout_index(level, first); i <= layout_index(level, end - 1); i++) {
            const uint8_t *entry;
            AUTO_FREE uint8_t *stored = is_lacking(view, level, i, &entry)
                                            ? read_places(view, layout_place(level, i), 1)
                                            : NULL;

            if (stored)
                count_hit(view, view_accept_page(view, level, i, span_of(stored, BLOCK_BYTES)), 1);
        }
    }
}

/* The places of some blocks, and of the compressed runs that they may be in. */
struct window {
    uint64_t first;
    uint64_t end;
    uint8_t *bytes; /* NULL until they are read, and if there is none */
};

static void window_clear(struct window *window)
{
    free(window->bytes);
}

static void window_read(const struct view *view, uint64_t first, uint64_t end, struct window *out)
{
    const uint64_t unit = view->version->has_compressed_runs ? RUN_BLOCKS : 1;

    *out = (struct window){first - first % unit, .end = roundup(end, unit)};
    out->bytes = read_places(view, layout_place(0, out->first),
                             layout_end(out->end).at - layout_place(0, out->first).at);
}

/* Empty if the window lacks it. */
static struct span run_in(const struct window *window, struct run run)
{
    if (!window->bytes || run.first < window->first || run.first + run.places > window->end)
        return span_of(NULL, 0);
    return span_of(window->bytes +
                       (layout_place(0, run.first).at - layout_place(0, window->first).at) *
                           BLOCK_BYTES,
                   run_stored_bytes(run));
}

static void supply_blocks(struct view *view, uint64_t first, uint64_t end, bool even_if_plain)
{
    SCOPED(window_clear) struct window window = {0};
    const uint8_t *entry;

    for (uint64_t i = first; i < end; i++) {
        if (!is_lacking(view, 0, i, &entry))
            continue;
        const struct run run = run_of(i, entry);

        if (!even_if_plain && !run_is_compressed(run))
            continue;
        if (!window.end)
            window_read(view, i, end, &window);
        if (!window.bytes)
            return;
        count_hit(view, view_accept_block(view, i, entry, run_in(&window, run)), run.places);
    }
}

static void supply_spill(struct view *view)
{
    const uint64_t places = layout_blocks_for(view->version->spill_bytes);
    struct span list;
    AUTO_FREE uint8_t *bytes = places && view_extensions(view, &list) < 0
                                   ? read_places(view, layout_end(view->version->blocks), places)
                                   : NULL;

    if (bytes)
        count_hit(view, view_accept_spill(view, span_of(bytes, places * BLOCK_BYTES)), places);
}

static void supply(struct view *view, struct want want)
{
    const uint64_t end = MIN(want.first + want.count, view->version->blocks);

    if (want.kind == WANT_EXTENSIONS)
        supply_spill(view);
    else if (want.count && end) /* what is added may share its pages with the last block */
        supply_tree(view, MIN(want.first, end - 1), end);
    if (want.kind != WANT_BLOCKS && want.kind != WANT_COMPRESSED)
        return;
    for (uint64_t at = want.first; at < end; at += WINDOW_BLOCKS)
        supply_blocks(view, at, MIN(at + WINDOW_BLOCKS, end), want.kind == WANT_BLOCKS);
}

static struct view_env quiet_env(const struct view *view)
{
    return (struct view_env){view->env->keyring, .cache = view->env->cache};
}

void cached_supply(struct view *view, struct want want)
{
    const struct view_env *env = view->env;
    const struct view_env quiet = quiet_env(view);

    if (!may_supply(view))
        return;
    view->env = &quiet;
    supply(view, want);
    view->env = env;
}

static int decrypt_blocks(struct view *view, uint64_t first, uint64_t end, uint8_t *out)
{
    SCOPED(window_clear) struct window window = {0};
    uint64_t stored = 0;

    supply_tree(view, first, end);
    for (uint64_t i = first; i < end; i++, out += BLOCK_BYTES) {
        const uint8_t *entry;

        TRY(view_entry(view, 0, i, &entry));
        if (entry_is_hole(entry)) {
            memset(out, 0, BLOCK_BYTES);
            continue;
        }
        if (!window.bytes)
            window_read(view, first, end, &window);
        TRY(window.bytes ? view_decrypt(view, i, entry, run_in(&window, run_of(i, entry)), out)
                         : -ENOENT);
        stored += !run_leaves_vacant(i, entry);
    }
    count_hit(view, 0, stored);
    return 0;
}

int cached_read(struct view *view, uint64_t first, uint64_t count, uint8_t *out)
{
    const uint64_t end = MIN(first + count, view->version->blocks);
    const struct view_env *env = view->env;
    const struct view_env quiet = quiet_env(view);

    if (!may_supply(view))
        return VERDICT_NOT_AT_HAND;
    view->env = &quiet;
    const int result = first < end ? decrypt_blocks(view, first, end, out) : 0;

    view->env = env;
    return result < 0 ? VERDICT_NOT_AT_HAND : 0;
}

bool cached_lacks_only_tree(struct view *view, uint64_t index)
{
    const uint8_t *entry;

    if (view->version->has_compressed_runs) /* its own place may be vacant */
        index -= index % RUN_BLOCKS;
    AUTO_FREE uint8_t *block = may_supply(view) && view_entry(view, 0, index, &entry) < 0
                                   ? read_places(view, layout_place(0, index), 1)
                                   : NULL;

    return block && !bytes_are_zero(block, BLOCK_BYTES);
}

/* The ledger has judged exactly this header before. A later epoch would have the ring ask the
 * server. */
static int adopt(struct volume *volume, const uint8_t *id, bool may_be_old, struct object **out)
{
    AUTO(version_release) struct version *version = NULL;
    struct cached_header cached;
    struct ledger_entry seen;
    struct header header;
    struct span sealed;
    struct nfs_fh fh;

    static_assert(sizeof cached.handle <= sizeof fh.data, "any handle that is read fits");
    TRY(volume->cached.disk && volume->ledger
            ? disk_cache_get_header(volume->cached.disk, id, &cached)
            : -ENOENT);
    const struct span stored = span_of(cached.stored, cached.size);

    TRY(header_decode(stored, &header, &sealed));
    if (header.epoch > keyring_facts(volume->keyring).epoch)
        return -ENOENT;
    TRY(version_accept(volume->keyring, stored, (struct expected){.id = id}, &version));
    TRY(ledger_recall(volume->ledger, id, &seen));
    if (memcmp(seen.digest, version->digest, DIGEST_BYTES) != 0 &&
        !(may_be_old && S_ISDIR(version->meta.stat.st_mode) &&
          version->generation < seen.generation))
        return -ENOENT;
    memcpy(fh.data, cached.handle, fh.size = cached.handle_size);
    return object_adopt_cached(volume, version, &fh, out);
}

static struct object *find(struct volume *volume, const uint8_t *id, bool may_be_old)
{
    AUTO(object_release) struct object *known = object_find(volume, id);
    AUTO(version_release) struct version *version = known ? object_version(known, INT64_MIN) : NULL;
    struct object *found;

    if (version)
        return TAKE(known);
    return adopt(volume, id, may_be_old, &found) == 0 ? found : NULL;
}

struct object *cached_find(struct volume *volume, const uint8_t id[OBJECT_ID_BYTES])
{
    return find(volume, id, false);
}

struct object *cached_find_passage(struct volume *volume, const uint8_t id[OBJECT_ID_BYTES])
{
    return find(volume, id, true);
}

bool cached_is_closed(struct object *object)
{
    struct disk_cache *disk = object->volume->cached.disk;
    struct cached_header cached;

    return object->guarded ||
           (disk && disk_cache_get_header(disk, object->id, &cached) == 0 && cached.is_closed);
}
