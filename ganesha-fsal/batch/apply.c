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
#include "ganesha-fsal/shared_syncs.h"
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
    unsigned out_count; /* of the moves, which begin with those out of a directory */
    struct batch_item *stored[BATCH_OBJECTS_MAX]; /* the items that are not new */
    bool is_replaced[BATCH_OBJECTS_MAX];          /* whether each has its new header */
    unsigned stored_count;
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
    work->out_count = work->redo.move_count;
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

/* Whether it gives a new object its first name. Any other source is a link. */
static bool is_first_name(const struct work *work, const struct redo_move *move)
{
    if (!work->batch->items[move->object].is_new)
        return false;
    for (const struct redo_move *earlier = work->moves; earlier < move; earlier++)
        if (earlier->object == move->object)
            return false;
    return true;
}

static int make_link(const struct work *work, const struct redo_move *move)
{
    struct handle *object = work->batch->items[move->object].object;
    temp_name name;

    moves_temp_name(&work->redo, move->temp, name);
    return kept_check_room(object) ?: below_link(object, temp_dir_current(), name);
}

static int make_object(void *argument, size_t index)
{
    const struct work *work = argument;
    const struct redo_move *move = &work->moves[index];
    struct batch_item *item = &work->batch->items[move->object];
    struct temp_object temp = {0};

    if (!is_first_name(work, move))
        return 0;
    moves_temp_name(&work->redo, move->temp, temp.name);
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

static int claim_space(struct work *work)
{
    for (unsigned i = 0; i < work->stored_count; i++) {
        struct batch_item *item = work->stored[i];

        if (!item->staged.edit_count && !edits_cut(&item->staged))
            continue;
        TRY(below_open(item->staged.body, &item->file));
        TRY(edits_prepare(&item->staged, &item->file));
    }
    TRY(shared_syncs_each(work->redo.move_count, make_object, work));
    for (unsigned i = 0; i < work->redo.move_count; i++)
        if (needs_source(work, &work->moves[i]) && !is_first_name(work, &work->moves[i]))
            TRY(make_link(work, &work->moves[i]));
    return make_notes(work);
}

static int prepare(struct work *work)
{
    shared_syncs_begin();
    const int result = claim_space(work);
    const int synced = shared_syncs_end();

    return result ?: synced ?: updates_save_batch(work->batch);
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

static int replace_header(void *argument, size_t index)
{
    struct work *work = argument;
    const struct staged *staged = &work->stored[index]->staged;

    TRY(below_xattr_set(staged->body, KEY_HEADER, staged->stage.header, SETXATTR4_REPLACE));
    work->is_replaced[index] = true;
    /* By it, recovery knows that an earlier record's name has moved on. */
    if (work->out_count)
        staged_sync_on_ceph(staged, NULL);
    return 0;
}

static int publish(struct work *work)
{
    shared_syncs_begin();
    const int result = shared_syncs_each(work->stored_count, replace_header, work);

    shared_syncs_end_or_exit();
    TRY(result);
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
    for (unsigned i = 0; i < work->stored_count; i++)
        if (work->is_replaced[i])
            staged_put_back(&work->stored[i]->staged);
    TRY(journal_revoke(work->journal, &work->entry));
    unprepare(work); /* only now, since a replay would need it */
    return 0;
}

static int finish_body(void *work, size_t index)
{
    struct batch_item *item = ((struct work *)work)->stored[index];

    staged_finish(&item->staged, &item->file);
    staged_sync_on_ceph(&item->staged, &item->file);
    below_close(&item->file);
    return 0;
}

static int finish_removal(void *argument, size_t index)
{
    const struct work *work = argument;

    if (moves_is_removal(&work->redo, &work->moves[index]))
        remove_temp(work, &work->moves[index]);
    return 0;
}

/* These steps do not fail. */
static void finish_each(struct work *work, size_t count, shared_step *step)
{
    shared_syncs_begin();
    (void)!shared_syncs_each(count, step, work);
    shared_syncs_end_or_exit();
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
    for (unsigned i = 0; i < work->count; i++)
        if (!batch->items[i].is_new)
            work->stored[work->stored_count++] = &batch->items[i];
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
    finish_each(work, work->stored_count, finish_body);
    finish_each(work, work->out_count, finish_removal);
    quota_applied(&batch->usage);
    numbers_note(journal_numbers(work->journal), &work->redo.number);
    journal_applied(work->journal);
    return 0;
}
