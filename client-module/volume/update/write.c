/*
 * Writing bytes. Whole blocks are encrypted before the write waits in its queue, so writes to one
 * file share out that work, and each is sent on top of the one before without waiting for its
 * reply.
 */
#include "client-module/volume/operations.h"

#include "client-module/volume/behind/behind.h"
#include "client-module/volume/offline/attempt.h"
#include "client-module/volume/pace.h"
#include "format/stage.h"

#include <sys/param.h>

enum {
    CACHED_BYTES_MAX = 24 * 1024 * 1024, /* of one file */
    /* What one call has room for, beside pages and a spill. Any one extent fits. */
    CALL_RUNS_MAX = 36,
    CALL_OPERATIONS_MAX = 80,
};

/* An extent, as the whole blocks that it covers and the parts of blocks at either end. */
struct cut {
    size_t head_bytes;
    uint64_t first;
    size_t count;
    size_t tail_bytes;
};

static struct cut cut_of(const struct store_extent *extent)
{
    size_t head = MIN(extent->data.size, -extent->offset % BLOCK_BYTES);
    size_t rest = extent->data.size - head;

    return (struct cut){head, layout_blocks_for(extent->offset), rest / BLOCK_BYTES,
                        rest % BLOCK_BYTES};
}

/* With compression, only whole runs can be sealed ahead. The edit joins the rest to their own. */
static struct cut sealed_ahead(struct cut cut, bool compresses)
{
    const uint64_t first = roundup(cut.first, RUN_BLOCKS);
    const uint64_t end = (cut.first + cut.count) / RUN_BLOCKS * RUN_BLOCKS;

    if (!compresses)
        return cut;
    if (first >= end)
        return (struct cut){cut.head_bytes, .first = cut.first};
    return (struct cut){cut.head_bytes + (first - cut.first) * BLOCK_BYTES, first,
                        .count = end - first};
}

struct writing {
    struct store_write *write;
    struct update *update;
    bool is_small;               /* so it may run behind */
    bool is_cached;              /* so it goes block by block */
    bool is_in_doubt;            /* it was sent and not answered */
    struct update_number number; /* that it went with then, if no other can follow in its slot */
    unsigned done;               /* extents that earlier steps have written */
    bool wants_end;              /* of the file, only so as to compress it */
    bool has_fetched;            /* all that this attempt wants */
    bool spares_end;             /* since asking for it has failed */
    struct view view;
    struct block_run runs[STORE_EXTENTS_MAX];
    struct want wants[5 * STORE_EXTENTS_MAX];
    size_t want_count;
};

static void writing_close(struct writing *writing)
{
    view_close(&writing->view);
    for (size_t i = 0; i < COUNT_OF(writing->runs); i++)
        block_run_clear(&writing->runs[i]);
}

/*
 * A compressed run that is written in part is stored anew. So is the end of a file that grows,
 * which may only now be worth compressing.
 */
static struct want *want_run_ends(struct writing *writing, struct want *want,
                                  const struct view *view, const struct store_extent *extent)
{
    const uint64_t first = extent->offset / BLOCK_BYTES;
    const uint64_t end = layout_blocks_for(extent->offset + extent->data.size);
    const uint64_t before = first % RUN_BLOCKS;

    if (before && end > view->version->blocks && view_may_compress(view) && !writing->spares_end) {
        *want++ = (struct want){WANT_BLOCKS, first - before, before};
        writing->wants_end = true;
    } else if (before && view->version->has_compressed_runs) {
        *want++ = (struct want){WANT_COMPRESSED, first, 1};
    }
    if (end % RUN_BLOCKS && view->version->has_compressed_runs)
        *want++ = (struct want){WANT_COMPRESSED, end, 1};
    return want;
}

/* The old tree above all that is written, and the old contents of partly written blocks. */
static void plan_wants(struct writing *writing, const struct view *view)
{
    struct want *want = writing->wants;

    for (unsigned i = writing->done; i < writing->write->extent_count; i++) {
        const struct store_extent *extent = &writing->write->extents[i];
        struct cut cut = cut_of(extent);

        if (view->version)
            want = want_run_ends(writing, want, view, extent);
        if (extent->changed) {
            const uint64_t first = extent->offset / BLOCK_BYTES;

            *want++ = (struct want){WANT_BLOCKS, first,
                                    layout_blocks_for(extent->offset + extent->data.size) - first};
            continue;
        }
        if (cut.head_bytes)
            *want++ = (struct want){WANT_BLOCKS, cut.first - 1, 1};
        *want++ = (struct want){WANT_ENTRIES, cut.first, cut.count};
        if (cut.tail_bytes)
            *want++ = (struct want){WANT_BLOCKS, cut.first + cut.count, 1};
    }
    writing->want_count = want - writing->wants;
}

/* Whether to try again. The writer may have no right to read that end, or it may be damaged. */
static bool spare_end(struct writing *writing, int result)
{
    if (!writing->wants_end || writing->has_fetched ||
        (result != -EACCES && result != STORE_DAMAGED))
        return false;
    writing->wants_end = false;
    writing->spares_end = true;
    writing->want_count = 0;
    return true;
}

static int seal_run(struct writing *writing, unsigned i, const struct header_key *key,
                    bool compresses)
{
    const struct store_extent *extent = &writing->write->extents[i];
    struct cut cut = sealed_ahead(cut_of(extent), compresses);

    return block_run_seal(&writing->runs[i], writing->view.object->volume->keyring,
                          writing->view.object->id, key, cut.first, cut.count,
                          extent->data.data + cut.head_bytes, compresses);
}

/* A program that asked not to be buffered wants the server to have it. */
static bool is_small(const struct writing *writing)
{
    const struct store_write *write = writing->write;
    struct volume *volume = writing->view.object->volume;
    const uint64_t size = writing->view.version->meta.stat.st_size;

    if (offline_is_on())
        return true;

    for (const struct store_extent *extent = write->extents;
         extent < write->extents + write->extent_count; extent++)
        if ((write->append ? size : extent->offset) + extent->data.size > BEHIND_FILE_BYTES_MAX)
            return false;
    return (writing->update->buffered || volume->replay) &&
           (size <= BEHIND_FILE_BYTES_MAX || !write->extent_count) && burst_is_on(volume);
}

/* A burst often reads back what it has written, as git does with a pack. A stream seldom does. */
static bool is_worth_caching(const struct writing *writing)
{
    struct volume *volume = writing->view.object->volume;

    return writing->write->extents[0].offset < CACHED_BYTES_MAX && burst_is_on(volume) &&
           !volume_is_near(volume);
}

static int prepare(struct writing *writing)
{
    struct header header;

    plan_wants(writing, &writing->view);
    TRY(fetch_current(&writing->view, INT64_MIN, writing->wants, writing->want_count));
    writing->is_small = is_small(writing);
    writing->is_cached = writing->is_small || is_worth_caching(writing);
    version_header(writing->view.version, &header);
    for (unsigned i = 0; i < writing->write->extent_count && !writing->is_cached; i++)
        if (!writing->write->extents[i].changed)
            TRY(seal_run(writing, i, &header.keys[header.key_count - 1],
                         view_may_compress(&writing->view)));
    return 0;
}

static int patch(struct edit *edit, uint64_t offset, const uint8_t *data, size_t size)
{
    uint8_t *block;

    if (size == 0)
        return 0;
    TRY(edit_block(edit, offset / BLOCK_BYTES, &block));
    memcpy(block + offset % BLOCK_BYTES, data, size);
    return 0;
}

static int grow_to(struct edit *edit, uint64_t end)
{
    if (end <= (uint64_t)edit->meta.stat.st_size)
        return 0;
    edit->meta.stat.st_size = (off_t)end;
    return edit_resize(edit, layout_blocks_for(end));
}

static int merge_extent(const struct store_extent *extent, struct edit *edit)
{
    for (size_t at = 0, size; at < extent->data.size; at += size) {
        const uint64_t offset = extent->offset + at;
        uint8_t *block;

        size = MIN(extent->data.size - at, BLOCK_BYTES - offset % BLOCK_BYTES);
        const uint8_t *last = memrchr(extent->changed + at, true, size);

        if (!last)
            continue;
        TRY(grow_to(edit, extent->offset + (last - extent->changed) + 1));
        TRY(edit_block(edit, offset / BLOCK_BYTES, &block));
        store_extent_merge(extent, at, size, block + offset % BLOCK_BYTES);
    }
    return 0;
}

static int put_blocks(struct edit *edit, const struct store_extent *extent, uint64_t first,
                      uint64_t end)
{
    for (uint64_t index = first; index < end; index++)
        TRY(edit_replace_block(edit, index,
                               extent->data.data + (index * BLOCK_BYTES - extent->offset)));
    return 0;
}

static int put_run(struct writing *writing, unsigned i, struct edit *edit)
{
    const struct store_extent *extent = &writing->write->extents[i];
    const bool compresses = view_may_compress(edit->view);
    const struct cut all = cut_of(extent);
    const struct cut ahead = sealed_ahead(all, compresses);

    TRY(edit_prepare_key(edit));
    TRY(seal_run(writing, i, edit_key(edit), compresses));
    TRY(put_blocks(edit, extent, all.first, ahead.first));
    TRY(edit_put_run(edit, &writing->runs[i]));
    return put_blocks(edit, extent, ahead.first + ahead.count, all.first + all.count);
}

static void note_size(const struct store_write *write, const struct edit *edit)
{
    size_t plain = 0;
    size_t stored = 0;

    for (unsigned i = 0; i < write->extent_count; i++)
        plain += write->extents[i].data.size;
    for (size_t i = 0; i < edit->piece_count; i++)
        stored += edit->pieces[i].data.size;
    pace_note(edit->view->object->volume, true, plain / BLOCK_BYTES, stored / BLOCK_BYTES);
}

static int commit(struct writing *writing, struct txn *txn)
{
    if (txn->may_run_behind) {
        struct operation operation = {OPERATION_WRITE, .write = *writing->write};
        const int is_behind = behind_offer(&(struct offer){txn, .operation = &operation});

        if (is_behind)
            return MIN(is_behind, 0);
    }
    const int result = txn_commit(txn);

    if (result == 0 && !writing->done)
        note_size(writing->write, txn->edits);
    writing->is_in_doubt = result == -ETIMEDOUT && txn->sent_ns;
    if (writing->is_in_doubt && txn->objects[0]->volume->has_given_up)
        writing->number = txn->number;
    return result;
}

static int apply_extent(struct writing *writing, unsigned i, struct edit *edit)
{
    const struct store_extent *extent = &writing->write->extents[i];
    uint64_t end = extent->offset + extent->data.size;
    struct cut cut = cut_of(extent);

    if (extent->changed)
        return merge_extent(extent, edit);
    TRY(grow_to(edit, end));
    TRY(patch(edit, extent->offset, extent->data.data, cut.head_bytes));
    TRY(writing->is_cached ? put_blocks(edit, extent, cut.first, cut.first + cut.count)
                           : put_run(writing, i, edit));
    return patch(edit, end - cut.tail_bytes, extent->data.data + extent->data.size - cut.tail_bytes,
                 cut.tail_bytes);
}

/*
 * How many extents are written once this attempt is. Each may bring whole runs along at both ends,
 * and each run may be an operation. Then they do not always fit one call.
 */
static unsigned extents_reached(const struct writing *writing, const struct view *view)
{
    const struct store_write *write = writing->write;
    const uint64_t run_bytes = (uint64_t)RUN_BLOCKS * BLOCK_BYTES;
    uint64_t blocks = view->version->blocks;
    uint64_t runs = 0;

    if (offline_is_on() || !(view->version->has_compressed_runs || view_may_compress(view)))
        return write->extent_count;
    for (unsigned i = writing->done; i < write->extent_count; i++) {
        const uint64_t end = write->extents[i].offset + write->extents[i].data.size;
        const uint64_t extents = i + 1 - writing->done;

        blocks = MAX(blocks, layout_blocks_for(end));
        runs += howmany(end, run_bytes) - write->extents[i].offset / run_bytes;
        if (extents > 1 && (runs > CALL_RUNS_MAX ||
                            runs + extents * (1 + layout_height(blocks)) > CALL_OPERATIONS_MAX))
            return i;
    }
    return write->extent_count;
}

/* Returns 1 after a step, when extents are left. */
static int attempt_write(struct writing *writing, struct retry *retry)
{
    struct store_write *write = writing->write;
    SCOPED(txn_end) struct txn txn;
    struct view *view = txn.views;
    struct edit *edit;

    writing->has_fetched = false;
    if (writing->is_small)
        update_wait_first(writing->update);
    TRY(txn_begin_pipelined(&txn, retry, writing->update, &writing->view, writing->wants,
                            writing->want_count));
    const unsigned reached = extents_reached(writing, view);

    txn.is_step = reached < write->extent_count;
    if (txn.is_step && txn.pipelined)
        return VERDICT_OVERTAKEN;
    if (!txn.is_step && (writing->is_small || view->object->volume->replay))
        burst_join(&txn, true);
    txn.is_operation = !txn.is_step;
    edit = txn_edit(&txn, view->object);
    if (write->append && write->extent_count)
        write->extents[0].offset = edit->meta.stat.st_size;
    plan_wants(writing, view);
    TRY(fetch_missing(view, writing->wants, writing->want_count));
    writing->has_fetched = true;
    for (unsigned i = writing->done; i < reached; i++)
        TRY(apply_extent(writing, i, edit));
    if (txn.is_step) {
        TRY(txn_commit(&txn));
        writing->done = reached;
        return 1;
    }
    TRY(change_apply(edit, &write->change));
    return commit(writing, &txn);
}

int volume_write(struct store *store, struct update *update, struct store_write *write)
{
    struct object *object = object_of(write->object);
    SCOPED(writing_close)
    struct writing writing = {.write = write, .update = update, .view = view_of(object)};
    struct retry retry = RETRY_START;
    int result = prepare(&writing);

    (void)store;
    if (spare_end(&writing, result))
        result = prepare(&writing);
    for (bool goes_on = result == 0; goes_on; goes_on = retry_again(&retry, object, &result)) {
        do
            result = attempt_write(&writing, &retry);
        while (result > 0);
        if (result < 0)
            update_withdraw(update);
        if (spare_end(&writing, result))
            result = VERDICT_OVERTAKEN;
    }
    if (result < 0)
        update_wait_first(update); /* so that failures are told in the order of the writes */
    if (result == -ETIMEDOUT && update->buffered && !update->inherited_error &&
        !attempt_current() && (!writing.is_in_doubt || writing.number.first))
        return behind_keep_write(object, write, &writing.number);
    return result;
}

int volume_sync(struct store *store, struct store_object *object)
{
    TRY(behind_sync(volume_of(store)));
    SCOPED(view_close) struct view view = view_of(object_of(object));
    SCOPED(fetch_close) struct fetch fetch;

    /* The header comes too, to show that the server still has what it is asked to keep. */
    fetch_init(&fetch, &view, false);
    TRY(fetch_build(&fetch));
    if (view.object->is_directory)
        nfs_lookup(fetch.server.call, DIRECTORY_BODY_NAME);
    nfs_commit(fetch.server.call);
    TRY(fetch_run(&fetch));
    return server_result(fetch.server.call_result);
}
