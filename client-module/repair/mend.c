/*
 * Much damage takes several transactions. Gaps are filled first, lowest position first, and damaged
 * blocks are punched only then. So in between a name may fail, but never lands in a wrong bucket.
 */
#include "client-module/repair/mend.h"

#include "client-module/volume/txn.h"
#include "common/clock.h"

#include <sys/param.h>

enum {
    CHORES_PER_STEP = 12, /* each writes a block and the pages above it */
    SETBACKS_MAX = 50,
};

static bool is_drafted(const struct edit *edit, unsigned level, uint64_t index)
{
    for (size_t i = 0; i < edit->draft_count; i++)
        if (edit->drafts[i].level == level && edit->drafts[i].index == index)
            return true;
    return false;
}

/* Gives the edit a page of holes, so that it never asks for the damaged one. */
static int blank_page(struct edit *edit, unsigned level, uint64_t index)
{
    AUTO(page_release) struct page *page = page_new(BLOCK_BYTES);
    struct draft_page *drafts =
        page ? reallocarray(edit->drafts, edit->draft_count + 1, sizeof *drafts) : NULL;

    if (!drafts)
        return -ENOMEM;
    memset(page->data, 0, BLOCK_BYTES);
    edit->drafts = drafts;
    drafts[edit->draft_count++] =
        (struct draft_page){.level = level, .index = index, .page = TAKE(page)};
    return 0;
}

/* Makes a hole of the block, and of all that a damaged page above it held. */
static int clear_block(struct edit *edit, const struct scan *scan, uint64_t block)
{
    for (unsigned level = 1; level <= HEIGHT_MAX; level++) {
        const struct stretches *bad = &scan->bad_pages[level - 1];
        const uint64_t index = layout_index(level, block);

        for (size_t i = 0; i < bad->count; i++)
            if (bad->all[i].first <= index && index < bad->all[i].end &&
                !is_drafted(edit, level, index))
                TRY(blank_page(edit, level, index));
    }
    return edit_punch(edit, block, 1);
}

/* Each gap gets the shallowest buckets that fit it. */
static int fill_gaps(struct edit *edit, const struct roster *roster)
{
    unsigned chores = 0;

    for (size_t i = 0; i < roster->gaps.count; i++) {
        struct stretch gap = roster->gaps.all[i];

        for (; gap.first < gap.end && chores < CHORES_PER_STEP; chores++) {
            unsigned bits = 63 - __builtin_clzll(gap.end - gap.first);
            uint64_t index;
            uint8_t *block;

            if (gap.first)
                bits = MIN(bits, (unsigned)__builtin_ctzll(gap.first));
            index = bucket_index(gap.first << (64 - BUCKET_DEPTH_MAX), BUCKET_DEPTH_MAX - bits);
            TRY(edit_resize(edit, MAX(edit->header.blocks, index + 1)));
            TRY(clear_block(edit, &roster->scan, index));
            TRY(edit_block(edit, index, &block));
            block[0] = BUCKET_DEPTH_MAX - bits; /* an empty bucket is its depth, and zeros */
            gap.first += UINT64_C(1) << bits;
        }
    }
    return 0;
}

static int punch_lost(struct edit *edit, const struct scan *scan)
{
    unsigned chores = 0;

    for (size_t i = 0; i < scan->lost.count; i++) {
        struct stretch lost = scan->lost.all[i];

        for (; lost.first < lost.end && chores < CHORES_PER_STEP; chores++)
            do
                TRY(clear_block(edit, scan, lost.first++));
            while (lost.first < lost.end && lost.first % PAGE_ENTRIES);
    }
    return 0;
}

static int mend_some(struct txn *txn, struct edit *edit, const struct roster *roster)
{
    edit->meta.stat.st_size = (off_t)roster->count;
    edit->meta.stat.st_nlink = 2 + roster->subdirectories;
    if (roster->scan.spill_lost) {
        const struct store_change change = {.fields = STORE_MODE,
                                            .mode = edit->meta.stat.st_mode & ALLPERMS & ~S_IRWXG};

        TRY(edit_change(edit, &change));
        edit->header.spill_bytes = 0;
        memset(edit->header.spill_digest, 0, DIGEST_BYTES);
    }
    if (!roster->count)
        TRY(edit_resize(edit, 0));
    else
        TRY(roster->gaps.count ? fill_gaps(edit, roster) : punch_lost(edit, &roster->scan));
    return txn_commit(txn);
}

static int leap(struct txn *txn, struct edit *edit, const struct roster *roster)
{
    txn->call = nfs_call_new(edit->volume->store.client, NFS_CALL_CHUNKS);
    if (!txn->call)
        return -ENOMEM;
    TRY(stored_leap(edit));
    TRY(edit_seal(edit));
    nfs_putfh(txn->call, &roster->probe.fh);
    nfs_lookup(txn->call, DIRECTORY_BODY_NAME);
    TRY(txn_add_edit(txn->call, edit, STAGE_LEAP));
    nfs_setxattr(txn->call, KEY_COMMIT, span_of(NULL, 0));
    return txn_run(txn, nfs_call_added(txn->call));
}

typedef int step(struct txn *txn, struct edit *edit, const struct roster *roster);

/* -EAGAIN if the roster is out of date. */
static int attempt(const struct roster *roster, struct object *directory, step *run)
{
    struct retry retry = RETRY_START;
    SCOPED(txn_end) struct txn txn;

    txn_begin(&txn, &retry, &directory, 1);
    TRY(fetch_current(txn.views, clock_now_ns(), NULL, 0));
    if (!version_equal(txn.views->version, roster->probe.version))
        return -EAGAIN;
    return run(&txn, txn_edit(&txn, directory), roster);
}

int mend_rollback(struct roster *roster, struct object *directory)
{
    int result = -EAGAIN;

    for (unsigned tries = 0; result == -EAGAIN && tries < SETBACKS_MAX; tries++) {
        result = attempt(roster, directory, leap);
        TRY(roster_load(roster, directory));
    }
    return result == -EAGAIN ? REPAIR_CHANGED : result;
}

int mend_folder(struct roster *roster, struct object *directory)
{
    /* A server that spoils what it is given must not keep this going. */
    uint64_t steps = SETBACKS_MAX + roster->probe.version->blocks / (CHORES_PER_STEP / 2);

    while (roster_lost_buckets(roster) || roster->scan.spill_lost ||
           !roster_counts_are_right(roster)) {
        int result = steps-- ? attempt(roster, directory, mend_some) : REPAIR_CHANGED;

        if (result != -EAGAIN)
            TRY(result);
        TRY(roster_load(roster, directory));
    }
    return 0;
}
