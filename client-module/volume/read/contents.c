/* Opening and reading files, and finding their holes. */
#include "client-module/volume/operations.h"

#include "client-module/volume/cached/supply.h"
#include "client-module/volume/pace.h"
#include "client-module/volume/prefetch/contents.h"
#include "client-module/volume/prefetch/prefetch.h"
#include "client-module/volume/read/fetch.h"
#include "common/clock.h"
#include "format/stage.h"

#include <sys/param.h>

enum {
    SEEK_AHEAD_BLOCKS = 32 * PAGE_ENTRIES,
    PAGES_AHEAD_MAX = 64,
};

static int open_and_fetch(struct view *view, struct store_open *open, uint64_t blocks)
{
    SCOPED(fetch_close) struct fetch fetch;
    struct span guard = {0};
    int result;

    fetch_init(&fetch, view, false);
    fetch_want(&fetch, (struct want){WANT_BLOCKS, 0, blocks});
    fetch.wish = open_access(open) & W_OK ? WISH_WRITE : WISH_READ;
    TRY(fetch_build(&fetch));
    if (!view->object->volume->snapshot) /* where the next operation checks the right to read */
        nfs_open_current(fetch.server.call, open_on_server(open), &fetch.server.fh);
    nfs_getxattr(fetch.server.call, KEY_GUARD, &guard);
    TRY(fetch_run(&fetch));
    /* Its header is there, as when a snapshot keeps it, but the kernel must look for its name. */
    if (fetch.server.call_result == -ENOENT || fetch.server.call_result == -ESTALE) {
        view->object->volume->store.doubt_ns = clock_now_ns();
        return -ESTALE;
    }
    if (fetch.server.call_result != -ENODATA)
        TRY(server_result(fetch.server.call_result));
    open_note_real(open, view->object);
    guard_remember(view->object, guard);
    result = fetch_absorb(&fetch);
    /* A damaged or sealed block is for the read to report. */
    return result == STORE_DAMAGED || result == -EIO || result == VERDICT_SEALED ? 0 : result;
}

/* Another process on this machine may have seen a later state, which a lease must not hide. */
static bool is_latest_known(const struct view *view)
{
    return object_has_draft(view->object) ||
           (view->version && object_ask(view->object).generation <= view->version->generation);
}

/* The kernel would ask for a small file in several steps. */
static void open_under_lease(struct view *view, bool will_read)
{
    guard_remember(view->object, span_of(NULL, 0)); /* a file with rules gets no lease */
    if (will_read && contents_claim(view->object, view->version)) /* the read meets any failure */
        (void)!fetch_current(view, INT64_MIN, &(struct want){WANT_BLOCKS, 0, view->version->blocks},
                             1);
}

int volume_open_file(struct store *store, struct store_object *object, struct store_open *open,
                     bool will_read)
{
    SCOPED(view_close) struct view view = view_of(object_of(object));

    (void)store;
    if (will_read)
        prefetch_opened(view.object);
    if (view.version && is_latest_known(&view) && open_locally(open, view.object)) {
        open_under_lease(&view, will_read);
        return 0;
    }
    if (will_read && view.version && view.version->blocks <= SMALL_FILE_BLOCKS) {
        contents_claim(view.object, view.version);
        int result = open_and_fetch(&view, open, view.version->blocks);

        if (result != -EACCES) /* which may be for only some of the blocks */
            return result;
    }
    return open_and_fetch(&view, open, 0);
}

struct reading {
    uint64_t first;
    uint64_t count;
    uint8_t *out;
};

/* The next read is likely to want the rest of such a run. */
static bool reaches_past(const struct reading *reading, struct run run)
{
    return run.first + run.blocks > reading->first + reading->count;
}

/* Fills the buffer from one version: out of the reply if there is one, else out of the cache. */
static int assemble(struct view *view, struct fetch *fetch, struct reading *reading)
{
    uint64_t end = MIN(reading->first + reading->count, view->version->blocks);

    for (uint64_t index = reading->first; index < end; index++) {
        uint8_t *plain = reading->out + (index - reading->first) * BLOCK_BYTES;
        const uint8_t *entry;
        const uint8_t *bytes;

        TRY(view_entry(view, 0, index, &entry));
        if (entry_is_hole(entry)) {
            memset(plain, 0, BLOCK_BYTES);
        } else if (fetch && !reaches_past(reading, run_of(index, entry))) {
            TRY(fetch_decrypt(fetch, index, entry, plain));
        } else {
            TRY(fetch ? fetch_accept(fetch, index, entry) : 0);
            TRY(view_block(view, index, &bytes));
            memcpy(plain, bytes, BLOCK_BYTES);
        }
    }
    return 0;
}

static struct want within_file(const struct view *view, struct want want)
{
    want.count = MIN(want.count, view->version->blocks - MIN(view->version->blocks, want.first));
    return want;
}

/* Where read-ahead cannot yet have come when its reader is at this block, in whole pages. */
static uint64_t beyond_read_ahead(uint64_t block)
{
    const uint64_t page = howmany(block, PAGE_ENTRIES);

    return MIN(4 * page + 1, page + PAGES_AHEAD_MAX) * PAGE_ENTRIES;
}

/*
 * Only a compressed file's entries tell which places are worth reading, so they come first. A
 * stream saves that round trip, since each of its reads brings the entries for a later one.
 */
static int read_from_server(struct view *view, bool whole, struct reading *reading)
{
    const struct want stream = {WANT_STREAM, reading->first, reading->count};
    const bool needs_entries =
        view->version->has_compressed_runs && !whole && reading->count >= RUN_BLOCKS;
    const uint64_t ahead = beyond_read_ahead(reading->first);
    const uint64_t ahead_end = beyond_read_ahead(reading->first + reading->count);
    SCOPED(fetch_close) struct fetch fetch;

    fetch_init(&fetch, view, whole);
    if (needs_entries)
        TRY(fetch_current(view, INT64_MIN,
                          &(struct want){WANT_ENTRIES, reading->first, reading->count}, 1));
    /* A file that is being changed may have grown into the rest of the range. */
    fetch_want(&fetch, whole ? stream : within_file(view, stream));
    if (needs_entries)
        fetch_want(&fetch,
                   within_file(view, (struct want){WANT_ENTRIES, ahead, ahead_end - ahead}));
    const int result = fetch_all(&fetch);

    /* Damage out there must not fail this read, and the next round does not look ahead. */
    TRY(result == STORE_DAMAGED && needs_entries ? VERDICT_NOT_AT_HAND : result);
    pace_note(view->object->volume, false, within_file(view, stream).count, fetch_places(&fetch));
    return assemble(view, &fetch, reading);
}

/* A change elsewhere in the file replaces the pages above, but not the blocks. */
static int read_from_disk(struct view *view, const struct reading *reading)
{
    const int result = cached_read(view, reading->first, reading->count, reading->out);

    if (result == 0 || !cached_lacks_only_tree(view, reading->first))
        return result;
    TRY(fetch_current(view, INT64_MIN, &(struct want){WANT_ENTRIES, reading->first, reading->count},
                      1));
    return cached_read(view, reading->first, reading->count, reading->out);
}

int volume_read(struct store *store, struct store_object *object, uint64_t offset, size_t size,
                uint8_t *out, size_t *got)
{
    SCOPED(view_close) struct view view = view_of(object_of(object));
    struct reading reading = {.first = offset / BLOCK_BYTES, .count = size / BLOCK_BYTES};
    uint64_t file_size;
    int result;

    (void)store;
    reading.out = out;
    TRY(fetch_current(&view, INT64_MIN, NULL, 0));
    /* Only the server knows whether a hole may be read as zeros. */
    result = view.object->guarded && reading.first < view.version->blocks
                 ? VERDICT_NOT_AT_HAND
                 : assemble(&view, NULL, &reading);
    for (unsigned rounds = 0; result == VERDICT_NOT_AT_HAND;) {
        TRY(fetch_round(view.object, &rounds));
        result = read_from_disk(&view, &reading);
        if (result == VERDICT_NOT_AT_HAND)
            result = read_from_server(&view, rounds > 1, &reading);
    }
    TRY(result);
    file_size = view.version->meta.stat.st_size;
    *got = offset < file_size ? MIN(size, file_size - offset) : 0;
    return 0;
}

/* Moves *block to the next data or hole, or to the end. VERDICT_NOT_AT_HAND where the tree is not
 * at hand. */
static int skip_to(struct view *view, bool data, uint64_t *block)
{
    while (*block < view->version->blocks) {
        unsigned level = layout_height(view->version->blocks);
        const uint8_t *entry;

        for (;; level--) {
            TRY(view_entry(view, level, layout_index(level, *block), &entry));
            if (level == 0 || entry_is_hole(entry))
                break;
        }
        if (entry_is_hole(entry) != data)
            break;
        *block = (layout_index(level, *block) + 1) << (PAGE_ENTRY_BITS * level);
    }
    return 0;
}

/* A view for each stretch of the tree, so that a long search holds few pages. */
static int seek_stretch(struct object *object, bool data, uint64_t *block, uint64_t *file_size)
{
    SCOPED(view_close) struct view view = view_of(object);
    int result;

    TRY(fetch_current(&view, INT64_MIN, NULL, 0));
    /* lseek(2) lets a file have no holes but its end. A denied block must not pass for one. */
    if (object->guarded || view.version->live_blocks >= view.version->blocks) {
        *block = data ? *block : view.version->blocks;
        result = 0;
    } else {
        result = skip_to(&view, data, block);
    }
    if (result == VERDICT_NOT_AT_HAND) {
        TRY(fetch_current(&view, INT64_MIN,
                          &(struct want){WANT_ENTRIES, *block, data ? 1 : SEEK_AHEAD_BLOCKS}, 1));
        result = skip_to(&view, data, block);
    }
    *file_size = view.version->meta.stat.st_size;
    return result;
}

int volume_seek(struct store *store, struct store_object *object, int whence, uint64_t offset,
                uint64_t *out)
{
    uint64_t block = offset / BLOCK_BYTES;
    uint64_t file_size = 0;
    int result;

    (void)store;
    do
        result = seek_stretch(object_of(object), whence == SEEK_DATA, &block, &file_size);
    while (result == VERDICT_NOT_AT_HAND);
    TRY(result);
    *out = MIN(MAX(offset, block * BLOCK_BYTES), file_size);
    return offset >= file_size || (whence == SEEK_DATA && *out == file_size) ? -ENXIO : 0;
}
