/* Changing attributes, and changing a file's length or holes without writing to it. */
#include "client-module/volume/operations.h"

#include "client-module/volume/behind/behind.h"
#include "client-module/volume/update/block_count.h"
#include "client-module/volume/update/txn.h"

#include <fcntl.h>
#include <sys/param.h>

/* A hole is punched in slices, each of which fits one transaction. */
#define PUNCH_SLICE_BYTES ((uint64_t)32 * PAGE_ENTRIES * BLOCK_BYTES)

struct byte_range {
    uint64_t start;
    uint64_t end;
    bool keep_size;
};

/* Zeroes part of one block, and leaves a hole as it is. */
static int zero_part(struct edit *edit, uint64_t start, uint64_t end)
{
    uint64_t index = start / BLOCK_BYTES;
    const uint8_t *old;
    uint8_t *block;

    if (start >= end)
        return 0;
    TRY(fetch_missing(edit->view, &(struct want){WANT_BLOCKS, index, 1}, 1));
    TRY(view_block(edit->view, index, &old));
    if (!old)
        return 0;
    TRY(edit_block(edit, index, &block));
    memset(block + start % BLOCK_BYTES, 0, end - start);
    return 0;
}

static bool is_dense(const struct version *version)
{
    return version->live_blocks >= version->blocks;
}

/* In the version being edited. If they cannot be counted, it takes the fewest that there may be. */
static int count_holes(struct edit *edit, struct reserved_range range, uint64_t *out)
{
    const struct version *version = edit->view->version;
    const uint64_t within = MIN(range.end, version->blocks) - MIN(range.first, version->blocks);
    struct block_count count;
    const int counted =
        is_dense(version) ? 0 : block_count(edit->view, range.first, range.end, &count);

    TRY(counted);
    *out = range.end - range.first - (counted ? count.total : MIN(within, version->live_blocks));
    return 0;
}

/* Keeps account of what the server reserves or gives back. */
static int note_space(struct edit *edit, struct reserved_range range, bool is_reserved)
{
    struct reservation *reservation = &edit->reservation;
    uint64_t holes;

    if (range.first >= range.end || (!is_reserved && !reservation->count))
        return 0;
    for (unsigned i = 0; i < reservation->count; i++) {
        const struct reserved_range both = {MAX(range.first, reservation->ranges[i].first),
                                            MIN(range.end, reservation->ranges[i].end)};

        if (both.first >= both.end)
            continue;
        TRY(count_holes(edit, both, &holes));
        reservation->unwritten -= MIN(holes, reservation->unwritten);
    }
    if (is_reserved) {
        TRY(count_holes(edit, range, &holes));
        reservation->unwritten += holes;
    }
    reservation_set(reservation, range, is_reserved);
    edit->reservation_changed = true;
    return 0;
}

/* Makes the header's counts exact again, from the shorter side of the cut that can be read. */
static int recount(struct edit *edit, uint64_t blocks)
{
    const bool fewer_stay = blocks < edit->view->version->blocks - blocks;
    struct header *header = &edit->header;
    struct block_count count;
    struct header old;

    version_header(edit->view->version, &old);
    for (int side = 0; side < 2; side++) {
        const bool stays = fewer_stay != side;
        const int counted =
            block_count(edit->view, stays ? 0 : blocks, stays ? blocks : BLOCKS_MAX, &count);

        TRY(counted);
        for (unsigned i = 0; counted && i < old.key_count; i++) {
            const uint64_t found = count.by_key[old.keys[i].index];
            const uint64_t left = old.keys[i].live - MIN(old.keys[i].live, found);

            header->keys[i].live = stays ? found : MIN(left, blocks);
        }
        if (counted)
            break;
    }
    return 0;
}

static int cut(struct edit *edit, uint64_t blocks)
{
    const struct version *version = edit->view->version;

    TRY(note_space(edit, (struct reserved_range){blocks, BLOCKS_MAX}, false));
    TRY(edit_resize(edit, blocks));
    /* With one key and no holes, the bound that the resize has left is exact. */
    return is_dense(version) && edit->header.key_count == 1 ? 0 : recount(edit, blocks);
}

/* The last block is always zero past the end, so growing a file need not touch it. */
static int set_size(struct edit *edit, uint64_t size)
{
    if (!S_ISREG(edit->meta.stat.st_mode))
        return S_ISDIR(edit->meta.stat.st_mode) ? -EISDIR : -EINVAL;
    if (size < (uint64_t)edit->meta.stat.st_size)
        TRY(zero_part(edit, size, roundup(size, BLOCK_BYTES)));
    edit->meta.stat.st_size = (off_t)size;
    const uint64_t blocks = layout_blocks_for(size);

    return blocks < edit->header.blocks ? cut(edit, blocks) : edit_resize(edit, blocks);
}

static int attempt_change(struct object *object, const struct store_change *change,
                          struct retry *retry)
{
    struct operation operation = {OPERATION_CHANGE, .write.change = *change};
    SCOPED(txn_end) struct txn txn;

    txn_begin(&txn, retry, &object, 1);
    burst_join(&txn, false);
    TRY(fetch_current(txn.views, retry->since_ns, NULL, 0));
    struct edit *edit = txn_edit(&txn, object);

    if (change->fields & STORE_SIZE)
        TRY(set_size(edit, change->size));
    TRY(change_apply(edit, change));
    const int is_behind = behind_offer(&(struct offer){&txn, .operation = &operation});

    return is_behind ? MIN(is_behind, 0) : txn_commit(&txn);
}

int volume_change(struct store *store, struct store_object *object,
                  const struct store_change *change)
{
    struct retry retry = RETRY_START;
    int result;

    (void)store;
    do
        result = attempt_change(object_of(object), change, &retry);
    while (retry_again(&retry, object_of(object), &result));
    return result;
}

static int change_space(struct edit *edit, bool allocate, uint64_t first, uint64_t end)
{
    struct place place = layout_place(0, first);

    if (first < end)
        edit->space = (struct space_change){allocate, place, layout_end(end).at - place.at};
    return note_space(edit, (struct reserved_range){first, end}, allocate);
}

static int touch(struct edit *edit)
{
    struct store_change change = store_change_now(STORE_MTIME | STORE_CTIME);

    return change_apply(edit, &change);
}

static int allocate(struct edit *edit, const void *argument)
{
    const struct byte_range *range = argument;

    if (!range->keep_size && range->end > (uint64_t)edit->meta.stat.st_size)
        TRY(set_size(edit, range->end));
    TRY(change_space(edit, true, range->start / BLOCK_BYTES,
                     MIN(layout_blocks_for(range->end), edit->header.blocks)));
    return touch(edit);
}

static int punch(struct edit *edit, const void *argument)
{
    const struct byte_range *range = argument;
    uint64_t size = edit->meta.stat.st_size;
    uint64_t end = range->end >= size ? roundup(size, BLOCK_BYTES) : range->end;
    uint64_t first = layout_blocks_for(range->start);
    uint64_t past = end / BLOCK_BYTES;

    if (range->start >= size)
        return touch(edit);
    TRY(zero_part(edit, range->start, MIN(end, first * BLOCK_BYTES)));
    if (first <= past)
        TRY(zero_part(edit, past * BLOCK_BYTES, end));
    if (first < past) {
        TRY(fetch_missing(edit->view, &(struct want){WANT_ENTRIES, first, past - first}, 1));
        TRY(edit_punch(edit, first, past - first));
        TRY(change_space(edit, false, first, past));
    }
    return touch(edit);
}

int volume_fallocate(struct store *store, struct store_object *object, int mode, uint64_t offset,
                     uint64_t length)
{
    struct byte_range range = {offset, offset + length, mode & FALLOC_FL_KEEP_SIZE};
    struct store_attr attr;

    if (!(mode & FALLOC_FL_PUNCH_HOLE))
        return txn_update(object_of(object), allocate, &range);
    TRY(volume_getattr(store, object, STORE_AGE_NOW, &attr)); /* the holes skipped must be real */
    for (;;) {
        struct byte_range slice = range;
        int result;

        slice.end = MIN(range.end, roundup(range.start + 1, PUNCH_SLICE_BYTES));
        TRY(txn_update(object_of(object), punch, &slice));
        if (slice.end == range.end)
            return 0;
        result = volume_seek(store, object, SEEK_DATA, slice.end, &range.start);
        if (result < 0 || range.start >= range.end)
            return result == -ENXIO ? 0 : result;
    }
}
