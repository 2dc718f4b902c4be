/*
 * One thread scans the tree for stale blocks. Others each read a slice of them and encipher it, and
 * then join the object's queue as a write does, so that their transactions are pipelined. A block
 * is replaced only if its entry is still the one that was read, so no other write is ever undone.
 */
#include "tools/rekey/convert.h"

#include "client-module/volume/pace.h"
#include "client-module/volume/update/txn.h"
#include "object/sealed.h"

#include <sys/param.h>

enum {
    SLICE_BLOCKS = 256,
    SLICES_IN_FLIGHT = 12,
    STRETCH_BLOCKS = 32 * PAGE_ENTRIES, /* whose entries one call fetches */
    RUNS_PER_TRANSACTION = 8,
};

struct scan {
    struct workers *workers;
    const struct conversion *conversion;
    bool only_looking;
    struct job_group jobs;
};

struct slice {
    struct job job;
    struct scan *scan;
    uint64_t first;
    size_t count;

    struct view view;
    uint8_t ranges_digest[DIGEST_BYTES];
    uint8_t entries[SLICE_BLOCKS][ENTRY_BYTES]; /* as they were read */
    uint8_t *plain;
    struct block_run run;
    size_t done;
};

uint64_t convert_old_keys(const struct header *header, uint32_t epoch)
{
    uint64_t old = 0;

    for (const struct header_key *key = header->keys; key < header->keys + header->key_count; key++)
        if (key->epoch < epoch && key->index >> ENTRY_INDEX_BITS == 0)
            old |= UINT64_C(1) << key->index;
    return old;
}

static bool is_stale(const struct conversion *conversion, uint64_t old_keys, const uint8_t *entry)
{
    const struct entry_key named = entry_key_of(entry);

    return !entry_is_hole(entry) &&
           (conversion->epoch ? old_keys >> named.index & 1 : named.range != conversion->range);
}

static int digest_ranges(struct view *view, uint8_t out[DIGEST_BYTES])
{
    struct span list = {0};

    if (view->version->has_sealed_ranges)
        TRY(view_extensions(view, &list));
    return sealed_digest(list, out);
}

static int read_once(struct slice *slice, bool is_first)
{
    struct view *view = &slice->view;
    SCOPED(fetch_close) struct fetch fetch;

    fetch_init(&fetch, view, true);
    fetch.trusts_entries = is_first; /* the scan has just read them */
    fetch_want(&fetch, (struct want){WANT_STREAM, slice->first, slice->count});
    TRY(fetch_all(&fetch));
    for (size_t i = 0; i < slice->count; i++) {
        uint8_t *plain = slice->plain + i * BLOCK_BYTES;
        const uint8_t *entry;

        TRY(view_entry(view, 0, slice->first + i, &entry));
        memcpy(slice->entries[i], entry, ENTRY_BYTES);
        if (entry_is_hole(entry)) {
            memset(plain, 0, BLOCK_BYTES);
            continue;
        }
        TRY(fetch_decrypt(&fetch, slice->first + i, entry, plain));
    }
    return digest_ranges(view, slice->ranges_digest);
}

static int prepare(struct slice *slice)
{
    struct object *object = slice->view.object;
    struct header header;
    int result = VERDICT_NOT_AT_HAND;

    slice->plain = malloc(slice->count * BLOCK_BYTES);
    if (!slice->plain)
        return -ENOMEM;
    TRY(fetch_current(&slice->view, INT64_MIN, NULL, 0));
    for (unsigned rounds = 0; verdict_is_open(result);) {
        TRY(fetch_round(object, &rounds));
        result = read_once(slice, rounds == 1);
    }
    TRY(result);
    version_header(slice->view.version, &header);
    if (header.has_sealed_ranges) /* edit_put_run chooses the keys */
        return 0;
    return block_run_seal(&slice->run, object->volume->keyring, object->id,
                          &header.keys[header.key_count - 1], slice->first, slice->count,
                          slice->plain, view_may_compress(&slice->view));
}

static int put_part(const struct slice *slice, struct edit *edit, size_t start, size_t end)
{
    struct block_run part = slice->run;

    part.first = slice->first + start;
    part.count = end - start;
    part.plain = slice->plain + start * BLOCK_BYTES;
    if (part.stored) {
        part.stored += start * BLOCK_BYTES;
        part.entries += start;
    }
    return edit_put_run(edit, &part);
}

/* Replaces unchanged blocks from slice->done on, and gives how far it got. */
static int put_unchanged(const struct slice *slice, struct edit *edit, size_t *reached)
{
    const struct conversion *conversion = slice->scan->conversion;
    const uint64_t old_keys = convert_old_keys(&edit->header, conversion->epoch);
    size_t start = slice->done;
    size_t at = start;

    for (unsigned runs = 0; at < slice->count && runs < RUNS_PER_TRANSACTION; at++) {
        const uint8_t *entry;

        TRY(view_entry(edit->view, 0, slice->first + at, &entry));
        if (!entry_is_hole(entry) && memcmp(entry, slice->entries[at], ENTRY_BYTES) == 0)
            continue;
        if (is_stale(conversion, old_keys, entry))
            return -ERESTART;
        TRY(put_part(slice, edit, start, at));
        runs += at > start;
        start = at + 1;
    }
    *reached = at;
    return put_part(slice, edit, start, at);
}

/*
 * It commits even if every block has changed. The changes may be this mount's writes in flight, and
 * only a commit on top of them shows that they have landed.
 */
static int attempt(struct slice *slice, struct update *update, struct retry *retry)
{
    const struct want wants[] = {{WANT_ENTRIES, slice->first, slice->count},
                                 {.kind = WANT_EXTENSIONS}};
    uint8_t ranges_digest[DIGEST_BYTES];
    SCOPED(txn_end) struct txn txn;
    struct view *view = txn.views;
    size_t reached;

    TRY(txn_begin_pipelined(&txn, retry, update, &slice->view, wants, 1));
    struct edit *edit = txn_edit(&txn, view->object);

    TRY(fetch_missing(view, wants, 1 + view->version->has_sealed_ranges));
    TRY(digest_ranges(view, ranges_digest));
    /* The keys that opened these blocks must be those that vouch for their new one. */
    if (memcmp(ranges_digest, slice->ranges_digest, DIGEST_BYTES) != 0)
        return -ERESTART;
    TRY(put_unchanged(slice, edit, &reached));
    TRY(txn_commit(&txn));
    slice->scan->workers->blocks_converted += reached - slice->done;
    slice->done = reached;
    return 0;
}

static int commit(struct slice *slice)
{
    struct object *object = slice->view.object;
    struct update update = {&object->base, .is_pipelined = true, .keeps_contents = true};
    struct retry retry = RETRY_START;
    int result;

    update_join(&object->volume->store, &update, 1);
    do {
        result = attempt(slice, &update, &retry);
        if (result < 0)
            update_withdraw(&update);
    } while (retry_again(&retry, object, &result));
    update_leave(&update);
    return result;
}

static void run_slice(struct job *job)
{
    struct slice *slice = (struct slice *)job;
    struct scan *scan = slice->scan;
    int result;

    slice->view = view_of(scan->conversion->object);
    result = scan->workers->proceed(scan->workers) ? prepare(slice) : -EINTR;
    while (result == 0 && slice->done < slice->count)
        result = commit(slice);
    view_close(&slice->view);
    block_run_clear(&slice->run);
    free(slice->plain);
    free(slice);
    job_group_done(&scan->jobs, result == -ERESTART ? VERDICT_OVERTAKEN : result);
}

static int submit(struct scan *scan, uint64_t first, uint64_t end)
{
    if (first == end)
        return 0;
    if (scan->only_looking)
        return -EEXIST;
    AUTO_FREE struct slice *slice = malloc(sizeof *slice);

    if (!slice)
        return -ENOMEM;
    *slice = (struct slice){{.run = run_slice}, scan, first, .count = end - first};
    TRY(job_group_add(&scan->jobs, SLICES_IN_FLIGHT));
    pool_submit(scan->workers->slices, &TAKE(slice)->job);
    return 0;
}

/* A slice runs from one stale block to another, and has no hole. */
static int scan_stretch(struct scan *scan, uint64_t *block)
{
    const struct conversion *conversion = scan->conversion;
    SCOPED(view_close) struct view view = view_of(conversion->object);
    uint64_t end = MIN(conversion->end, roundup(*block + 1, STRETCH_BLOCKS));
    uint64_t slice_first = 0;
    uint64_t slice_end = 0;
    struct header header;

    TRY(fetch_current(&view, INT64_MIN, NULL, 0));
    end = MAX(*block, MIN(end, view.version->blocks));
    TRY(fetch_current(&view, INT64_MIN, &(struct want){WANT_ENTRIES, *block, end - *block}, 1));
    version_header(view.version, &header);
    const uint64_t old_keys = convert_old_keys(&header, conversion->epoch);

    for (uint64_t at = *block; at < end; at++) {
        const uint8_t *entry;

        TRY(view_entry(&view, 0, at, &entry));
        if (entry_is_hole(entry) ||
            at % MIN(pace_blocks(view.object->volume, true), SLICE_BLOCKS) == 0) {
            TRY(submit(scan, slice_first, slice_end));
            slice_first = slice_end;
        }
        if (!is_stale(conversion, old_keys, entry))
            continue;
        if (slice_first == slice_end)
            slice_first = at;
        slice_end = at + 1;
    }
    *block = view_skip_holes(&view, end);
    return submit(scan, slice_first, slice_end);
}

static int scan_all(struct workers *workers, const struct conversion *conversion, bool only_looking)
{
    struct scan scan = {workers, conversion, only_looking, JOB_GROUP_EMPTY};
    uint64_t block = conversion->first;
    int result = 0;

    while (result == 0 && block < conversion->end)
        result = workers->proceed(workers) ? scan_stretch(&scan, &block) : -EINTR;
    return job_group_wait(&scan.jobs, result);
}

int convert_blocks(struct workers *workers, const struct conversion *conversion)
{
    return scan_all(workers, conversion, false);
}

int convert_is_needed(struct workers *workers, const struct conversion *conversion)
{
    int result = scan_all(workers, conversion, true);

    return result == -EEXIST ? 1 : result;
}
