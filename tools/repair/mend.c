/*
 * Much damage takes several transactions. Gaps are filled first, lowest position first, and damaged
 * blocks are punched only then. So in between a name may fail, but never lands in a wrong bucket.
 */
#include "tools/repair/mend.h"

#include "client-module/volume/update/txn.h"
#include "common/clock.h"

#include <sys/param.h>

enum {
    EDITS_PER_STEP = 12, /* each writes a block and the pages above it */
    RETRIES_MAX = 50,
};

/* Makes a hole of the block, and of all that a damaged page above it held. */
static int clear_block(struct edit *edit, const struct inspection *inspection, uint64_t block)
{
    for (unsigned level = 1; level <= HEIGHT_MAX; level++) {
        const struct stretches *bad = &inspection->bad_pages[level - 1];
        const uint64_t index = layout_index(level, block);

        for (size_t i = 0; i < bad->count; i++)
            if (bad->all[i].first <= index && index < bad->all[i].end)
                TRY(edit_blank_page(edit, level, index));
    }
    return edit_punch(edit, block, 1);
}

/* Each gap gets the shallowest buckets that fit it. */
static int fill_gaps(struct edit *edit, const struct children *children)
{
    unsigned edits = 0;

    for (size_t i = 0; i < children->gaps.count; i++) {
        struct stretch gap = children->gaps.all[i];

        for (; gap.first < gap.end && edits < EDITS_PER_STEP; edits++) {
            unsigned bits = 63 - __builtin_clzll(gap.end - gap.first);
            uint64_t index;
            uint8_t *block;

            if (gap.first)
                bits = MIN(bits, (unsigned)__builtin_ctzll(gap.first));
            index = bucket_index(gap.first << (64 - BUCKET_DEPTH_MAX), BUCKET_DEPTH_MAX - bits);
            TRY(edit_resize(edit, MAX(edit->header.blocks, index + 1)));
            TRY(clear_block(edit, &children->inspection, index));
            TRY(edit_block(edit, index, &block));
            block[0] = BUCKET_DEPTH_MAX - bits; /* an empty bucket is its depth, and zeros */
            gap.first += UINT64_C(1) << bits;
        }
    }
    return 0;
}

static int punch_lost(struct edit *edit, const struct inspection *inspection)
{
    unsigned edits = 0;

    for (size_t i = 0; i < inspection->lost.count; i++) {
        struct stretch lost = inspection->lost.all[i];

        for (; lost.first < lost.end && edits < EDITS_PER_STEP; edits++)
            do
                TRY(clear_block(edit, inspection, lost.first++));
            while (lost.first < lost.end && lost.first % PAGE_ENTRIES);
    }
    return 0;
}

static int mend_some(struct txn *txn, struct edit *edit, const struct children *children)
{
    edit->meta.stat.st_size = (off_t)children->count;
    edit->meta.stat.st_nlink = 2 + children->subdirectories;
    if (children->inspection.spill_lost) {
        const struct store_change change = {.fields = STORE_MODE,
                                            .mode = edit->meta.stat.st_mode & ALLPERMS & ~S_IRWXG};

        TRY(change_apply(edit, &change));
        edit->header.spill_bytes = 0;
        memset(edit->header.spill_digest, 0, DIGEST_BYTES);
    }
    if (!children->count)
        TRY(edit_resize(edit, 0));
    else
        TRY(children->gaps.count ? fill_gaps(edit, children)
                                 : punch_lost(edit, &children->inspection));
    return txn_commit(txn);
}

static int leap(struct txn *txn, struct edit *edit, const struct children *children)
{
    TRY(txn_begin_call(txn));
    TRY(stored_leap(txn->objects[0]->volume, edit));
    TRY(edit_seal(edit));
    nfs_putfh(txn->call, &children->probe.fh);
    nfs_lookup(txn->call, DIRECTORY_BODY_NAME);
    TRY(txn_add_edit(txn->call, edit, STAGE_LEAP));
    nfs_setxattr(txn->call, KEY_COMMIT, span_of(NULL, 0));
    return txn_run(txn, nfs_call_added(txn->call));
}

typedef int step(struct txn *txn, struct edit *edit, const struct children *children);

/* VERDICT_OVERTAKEN if the list of children is out of date. */
static int attempt(const struct children *children, struct object *directory, step *run)
{
    struct retry retry = RETRY_START;
    SCOPED(txn_end) struct txn txn;

    txn_begin(&txn, &retry, &directory, 1);
    TRY(fetch_current(txn.views, clock_now_ns(), NULL, 0));
    if (!version_equal(txn.views->version, children->probe.version))
        return VERDICT_OVERTAKEN;
    return run(&txn, txn_edit(&txn, directory), children);
}

int mend_rollback(struct children *children, struct object *directory)
{
    int result = VERDICT_OVERTAKEN;

    for (unsigned tries = 0; verdict_is_open(result) && tries < RETRIES_MAX; tries++) {
        result = attempt(children, directory, leap);
        TRY(children_load(children, directory));
    }
    return verdict_is_open(result) ? REPAIR_CHANGED : result;
}

int mend_folder(struct children *children, struct object *directory)
{
    /* A server that spoils what it is given must not keep this going. */
    uint64_t steps = RETRIES_MAX + children->probe.version->blocks / (EDITS_PER_STEP / 2);

    while (children_lost_buckets(children) || children->inspection.spill_lost ||
           !children_counts_are_right(children)) {
        int result = steps-- ? attempt(children, directory, mend_some) : REPAIR_CHANGED;

        if (!verdict_is_open(result))
            TRY(result);
        TRY(children_load(children, directory));
    }
    return 0;
}
