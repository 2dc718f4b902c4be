/* Applies a batch, all or none, in the four steps of transaction/apply.c. */
#include "common/files.h"
#include "common/text.h"
#include "ganesha-fsal/batch/batch.h"
#include "ganesha-fsal/batch/moves.h"
#include "ganesha-fsal/journal/journal.h"
#include "ganesha-fsal/kept.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/rights/last_writer.h"
#include "ganesha-fsal/rights/reach.h"
#include "ganesha-fsal/snapshot/updates.h"
#include "ganesha-fsal/transaction/edits.h"
#include "ganesha-fsal/usage/dir_size.h"

struct work {
    struct batch *batch;
    struct journal *journal;
    unsigned count;
    struct redo redo;
    struct handle *objects[BATCH_OBJECTS_MAX];
    struct redo_object logged[BATCH_OBJECTS_MAX];
    struct redo_move moves[REDO_MOVES_MAX];
    unsigned headers_replaced;
    struct journal_entry entry;
};

static void work_free(struct work *work)
{
    for (unsigned i = 0; i < work->count; i++)
        below_close(&work->batch->items[i].file);
    gsh_free(work);
}
DEFINE_AUTO(struct work, work_free)

static struct redo_move *add_move(struct work *work, const struct manifest_name *name, bool is_out)
{
    struct redo_move *move = &work->moves[work->redo.move_count];

    *move = (struct redo_move){is_out, name->directory, is_out ? name->before : name->after,
                               .temp = work->redo.move_count++};
    memcpy(move->hash, name->hash, NAME_HASH_BYTES);
    return move;
}

/* An object that loses one name and gains another passes through a single temp name. */
static void plan_moves(struct work *work)
{
    const struct manifest *manifest = work->batch->manifest;
    const struct manifest_name *end = manifest->names + manifest->name_count;
    uint16_t spare[BATCH_OBJECTS_MAX];

    memset(spare, 0xff, sizeof spare);
    for (const struct manifest_name *name = manifest->names; name < end; name++)
        if (name->before != BATCH_NOBODY)
            spare[name->before] = add_move(work, name, true)->temp;
    for (const struct manifest_name *name = manifest->names; name < end; name++) {
        if (name->after == BATCH_NOBODY)
            continue;
        struct redo_move *move = add_move(work, name, false);

        if (spare[name->after] != BATCH_NOBODY)
            move->temp = spare[name->after];
        spare[name->after] = BATCH_NOBODY;
    }
}

static bool needs_source(const struct work *work, const struct redo_move *move)
{
    return !move->is_out && move->temp == move - work->moves;
}

/* Makes the new object, or for any other name a link. */
static int make_source(struct work *work, const struct redo_move *move)
{
    struct batch_item *item = &work->batch->items[move->object];
    struct temp_object temp = {0};

    moves_temp_name(&work->redo, move->temp, temp.name);
    if (item->object)
        return kept_check_room(item->object)
                   ?: below_link(item->object, temp_dir_current(), temp.name);
    const int result =
        temp_object_make_closed(&work->batch->history, &item->staged, item->is_directory, &temp);

    item->object = temp.object;
    item->staged.body = temp.body;
    return result;
}

static int make_notes(const struct work *work)
{
    const struct batch_item *items = work->batch->items;
    bool is_placed[BATCH_OBJECTS_MAX] = {0};
    char name[2 * NAME_HASH_BYTES + 1];

    for (const struct batch_item *item = items; item < items + work->count; item++) {
        TRY(dir_size_note(item->staged.body, item->staged.dir_size));
        TRY(item->is_new ? last_writer_note_creation(item->staged.body)
                         : last_writer_note(&item->staged));
    }
    for (const struct redo_move *move = work->moves; move < work->moves + work->redo.move_count;
         move++) {
        const struct batch_item *item = &items[move->object];

        if (move->is_out || is_placed[move->object])
            continue;
        is_placed[move->object] = true;
        text_hex(move->hash, NAME_HASH_BYTES, name);
        struct handle *directory = items[move->directory].object;

        TRY(item->is_new
                ? reach_note_creation(directory, name, item->object)
                : reach_note_name(directory, name, item->object, !needs_source(work, move)));
    }
    return 0;
}

static int prepare(struct work *work)
{
    for (unsigned i = 0; i < work->count; i++) {
        struct batch_item *item = &work->batch->items[i];

        if (item->is_new || !(item->staged.edit_count || edits_cut(&item->staged)))
            continue;
        TRY(below_open(item->staged.body, &item->file));
        TRY(edits_prepare(&item->staged, &item->file));
    }
    for (unsigned i = 0; i < work->redo.move_count; i++)
        if (needs_source(work, &work->moves[i]))
            TRY(make_source(work, &work->moves[i]));
    return make_notes(work) ?: updates_save_batch(work->batch);
}

static void remove_temp(const struct work *work, const struct redo_move *move)
{
    struct handle *object = work->batch->items[move->object].object;
    temp_name name;
    AS_SERVER;

    moves_temp_name(&work->redo, move->temp, name);
    const int result = object ? temp_dir_remove(name, object) : 0;

    if (result < 0 && result != -ENOENT)
        LogWarn(COMPONENT_FSAL, "cannot remove " TEMP_DIR_NAME "/%s; the next start will", name);
}

/* No header refers to any of this, so a failure only wastes space. */
static void unprepare(struct work *work)
{
    for (unsigned i = 0; i < work->redo.move_count; i++)
        if (needs_source(work, &work->moves[i]))
            remove_temp(work, &work->moves[i]);
    for (unsigned i = 0; i < work->count; i++) {
        struct batch_item *item = &work->batch->items[i];

        edits_unprepare(&item->staged, &item->file);
        if (item->is_new) {
            handle_release(TAKE(item->object));
            handle_release(TAKE(item->staged.body));
        }
    }
}

static int submit(struct work *work)
{
    for (unsigned i = 0; i < work->count; i++) {
        struct batch_item *item = &work->batch->items[i];

        work->objects[i] = item->object;
        TRY(staged_describe(&item->staged, item->staged.body,
                            item->is_directory ? item->object : NULL, item->hints,
                            &work->logged[i]));
    }
    work->entry.inodes = !on_ceph(); /* where they are durable already */
    return journal_submit(work->journal, &work->entry, &work->redo);
}

static int publish(struct work *work)
{
    for (; work->headers_replaced < work->count; work->headers_replaced++) {
        const struct batch_item *item = &work->batch->items[work->headers_replaced];

        if (!item->is_new)
            TRY(below_xattr_set(item->staged.body, KEY_HEADER, item->staged.stage.header,
                                SETXATTR4_REPLACE));
    }
    /* By them, recovery knows that an earlier record's name has moved on. */
    for (unsigned i = 0; work->redo.move_count && work->moves->is_out && i < work->count; i++)
        if (!work->batch->items[i].is_new)
            staged_sync_on_ceph(&work->batch->items[i].staged, NULL);
    return moves_make(&(struct moves){&work->redo, work->objects, false});
}

static int revoke_record(struct work *work)
{
    const int result = moves_undo(&(struct moves){&work->redo, work->objects, true});

    if (result < 0)
        LogFatal(COMPONENT_FSAL,
                 "cannot take back a refused batch: %s; check the export's disk, and start the "
                 "server again",
                 strerror(-result));
    for (unsigned i = 0; i < work->headers_replaced; i++)
        if (!work->batch->items[i].is_new)
            staged_put_back(&work->batch->items[i].staged);
    TRY(journal_revoke(work->journal, &work->entry));
    unprepare(work); /* only now, since a replay would need it */
    return 0;
}

static void finish(struct work *work)
{
    for (unsigned i = 0; i < work->count; i++) {
        struct batch_item *item = &work->batch->items[i];

        if (item->is_new)
            continue;
        staged_finish(&item->staged, &item->file);
        staged_sync_on_ceph(&item->staged, &item->file);
        below_close(&item->file);
    }
    for (unsigned i = 0; i < work->redo.move_count; i++)
        if (moves_is_removal(&work->redo, &work->moves[i]))
            remove_temp(work, &work->moves[i]);
}

int batch_apply(struct batch *batch)
{
    WITH_GATE(journal_gate(journal_current()));
    AUTO(work_free) struct work *work = gsh_calloc(1, sizeof *work);

    work->batch = batch;
    work->journal = journal_current();
    work->count = batch->manifest->object_count;
    work->redo = (struct redo){.objects = work->logged,
                               .object_count = work->count,
                               .kind = NAME_BATCH,
                               .moves = work->moves,
                               .number = batch->claim.number,
                               .charge = batch->usage.change};
    TRY(journal_check(work->journal));
    TRY(random_fill(&work->redo.temp_prefix, sizeof work->redo.temp_prefix));
    plan_moves(work);
    int result = prepare(work) ?: submit(work);

    if (result < 0) {
        unprepare(work);
        return result;
    }
    TRY(journal_await(work->journal, &work->entry));
    result = publish(work);
    if (result < 0) {
        TRY(revoke_record(work));
        return result;
    }
    finish(work);
    quota_applied(&batch->usage);
    numbers_note(journal_numbers(work->journal), &work->redo.number);
    journal_applied(work->journal);
    return 0;
}
