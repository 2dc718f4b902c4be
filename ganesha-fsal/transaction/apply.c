/*
 * Applies a transaction, all or none. docs/reference/crashes.md says why the order is this:
 *
 * 1. What needs space and nobody sees: growth, holes to be filled, and a new object in the temp
 * directory. Also what snapshots save.
 * 2. The record, and its sync.
 * 3. Headers and the change of a name, which can still be refused and undone.
 * 4. What destroys the old state: overwriting, punching, cutting and modes.
 */
#include "common/text.h"
#include "ganesha-fsal/journal/journal.h"
#include "ganesha-fsal/kept.h"
#include "ganesha-fsal/rights/contributor.h"
#include "ganesha-fsal/rights/last_writer.h"
#include "ganesha-fsal/rights/reach.h"
#include "ganesha-fsal/snapshot/updates.h"
#include "ganesha-fsal/transaction/create.h"
#include "ganesha-fsal/transaction/edits.h"
#include "ganesha-fsal/usage/dir_size.h"

/* From here on, a sync of the body costs less than writing the blocks twice. */
enum {
    DIRECT_BYTES_MIN = 256 * 1024
};

struct work {
    struct transaction *transaction;
    struct name_change *change;
    struct journal *journal;
    struct below_file files[TRANSACTION_OBJECTS_MAX];
    unsigned headers_replaced;
    struct temp_object temp;
    struct journal_entry entry;
    struct redo redo;
    struct redo_object logged[REDO_OBJECTS_MAX];
    struct wire_handle hints[REDO_OBJECTS_MAX][2];
};

static void work_close(struct work *work)
{
    for (size_t i = 0; i < COUNT_OF(work->files); i++)
        below_close(&work->files[i]);
    temp_object_release(&work->temp);
}

/* Each note holds whether or not the transaction is applied. */
static int make_notes(struct work *work)
{
    const struct transaction *transaction = work->transaction;
    const struct name_change *change = work->change;
    int noted = 0;

    if (change->subject.object)
        TRY(noted = reach_note_name(change->to.object, change->to_name, change->subject.object,
                                    change->kind == NAME_RENAME));
    work->entry.inodes |= noted && !on_ceph();
    for (unsigned i = 0; i < transaction->object_count; i++) {
        const struct staged *object = transaction->objects[i];

        contributor_note_update(object->body, &object->facts);
        TRY(dir_size_note(object->body, object->dir_size));
        TRY(noted = last_writer_note(object));
        work->entry.inodes |= noted && !on_ceph();
    }
    if (!transaction->created)
        return 0;
    TRY(reach_note_creation(change->to.object, change->to_name, work->temp.object));
    TRY(last_writer_note_creation(work->temp.body));
    return contributor_note_creation(work->temp.body);
}

static int prepare(struct work *work)
{
    const struct transaction *transaction = work->transaction;

    for (unsigned i = 0; i < transaction->object_count; i++) {
        const struct staged *object = transaction->objects[i];

        if (object->edit_count || edits_cut(object))
            TRY(below_open(object->body, &work->files[i]));
        TRY(edits_prepare(object, &work->files[i]));
    }
    if (work->change->kind == NAME_LINK)
        TRY(kept_check_room(work->change->subject.object));
    if (transaction->created)
        TRY(temp_object_make(transaction, work->change, &work->temp));
    return make_notes(work)
               ?: updates_save_transaction(work->transaction, work->change, work->temp.object);
}

/* No header refers to any of this, so a failure only wastes space. */
static void unprepare(struct work *work)
{
    for (unsigned i = 0; i < work->transaction->object_count; i++)
        edits_unprepare(work->transaction->objects[i], &work->files[i]);
    temp_object_discard(&work->temp, work->change);
}

static int describe_object(struct work *work, const struct staged *object, struct handle *body,
                           struct handle *directory, struct below_file *file)
{
    const unsigned i = work->redo.object_count++;

    TRY(staged_describe(object, body, directory, work->hints[i], &work->logged[i]));
    if (edits_growth_bytes(object) >= DIRECT_BYTES_MIN) {
        work->logged[i].direct_from = edits_boundary(object);
        work->entry.files[work->entry.body_count] = file;
        work->entry.bodies[work->entry.body_count++] = body;
    }
    return 0;
}

static int describe_existing(struct work *work, unsigned i)
{
    const struct staged *object = work->transaction->objects[i];
    const struct name_change *change = work->change;
    struct handle *directory = object->directory;

    if (handle_same(object->body, change->from.body)) {
        work->redo.from = i;
        directory = change->from.object;
    }
    if (handle_same(object->body, change->to.body)) {
        work->redo.to = i;
        directory = change->to.object;
    }
    if (change->kind == NAME_LINK && handle_same(object->body, change->subject.body))
        work->redo.subject = i;
    return describe_object(work, object, object->body, directory, &work->files[i]);
}

static int submit(struct work *work)
{
    const struct transaction *transaction = work->transaction;
    const struct name_change *change = work->change;
    const char *from_name = transaction->created ? work->temp.name : change->from_name;
    struct redo *redo = &work->redo;

    redo->objects = work->logged;
    redo->number = transaction->number;
    redo->charge = transaction->usage.change;
    redo->kind = change->kind;
    redo->from = redo->to = redo->subject = REDO_NOBODY;
    TRY(text_format(redo->from_name, sizeof redo->from_name, "%s", from_name ? from_name : ""));
    TRY(text_format(redo->to_name, sizeof redo->to_name, "%s",
                    change->to_name ? change->to_name : ""));
    for (unsigned i = 0; i < transaction->object_count; i++)
        TRY(describe_existing(work, i));
    if (transaction->created) {
        /* Recovery could make the object again, but not with the handle that the client has. */
        work->entry.inodes = !on_ceph(); /* where it is durable already */
        redo->subject = redo->object_count;
        TRY(describe_object(work, transaction->created, work->temp.body, NULL, NULL));
    }
    return journal_submit(work->journal, &work->entry, redo);
}

static int publish(struct work *work)
{
    struct transaction *transaction = work->transaction;

    if (transaction->link.joined)
        TRY(chain_await_turn(&transaction->link));
    for (; work->headers_replaced < transaction->object_count; work->headers_replaced++) {
        const struct staged *object = transaction->objects[work->headers_replaced];

        TRY(below_xattr_set(object->body, KEY_HEADER, object->stage.header, SETXATTR4_REPLACE));
    }
    /* By them, recovery knows that an earlier record's name has moved on. */
    for (unsigned i = 0; work->change->from.object && i < transaction->object_count; i++)
        staged_sync_on_ceph(transaction->objects[i], NULL);
    if (transaction->created)
        return temp_object_move_into_place(&work->temp, work->change);
    return work->change->kind == NAME_NONE ? 0 : names_apply(work->change);
}

static int revoke_record(struct work *work)
{
    for (unsigned i = 0; i < work->headers_replaced; i++)
        staged_put_back(work->transaction->objects[i]);
    TRY(journal_revoke(work->journal, &work->entry));
    /* Only now, since a replay would need it. In a chain, that is left to chain_leave. */
    if (!work->transaction->link.joined)
        unprepare(work);
    return 0;
}

static int apply_logged(struct work *work)
{
    struct transaction *transaction = work->transaction;
    const int logged = journal_await(work->journal, &work->entry);
    const int result = logged < 0 ? logged : publish(work);

    if (result < 0) {
        if (transaction->link.joined)
            chain_refuse(&transaction->link);
        if (logged == 0)
            TRY(revoke_record(work));
        return result;
    }
    for (unsigned i = 0; i < transaction->object_count; i++)
        staged_finish(transaction->objects[i], &work->files[i]);
    quota_applied(&transaction->usage);
    /* The next in a chain need not wait for a sync. Readers do, since the lock is still held. */
    chain_leave(&transaction->link);
    for (unsigned i = 0; i < transaction->object_count; i++)
        staged_sync_on_ceph(transaction->objects[i], &work->files[i]);
    numbers_note(journal_numbers(work->journal), &work->redo.number);
    journal_applied(work->journal);
    return 0;
}

int transaction_apply(struct transaction *transaction, struct name_change *change)
{
    WITH_GATE(journal_gate(journal_current()));
    SCOPED(work_close)
    struct work work = {.transaction = transaction, .change = change, .journal = journal_current()};

    TRY(journal_check(work.journal));
    int result = prepare(&work);
    if (result == 0)
        result = submit(&work);
    if (result < 0) {
        unprepare(&work);
        return result;
    }
    if (transaction->link.joined) {
        chain_logged(&transaction->link, transaction->objects[0]->stage.header);
        pipeline_reached(&transaction->objects[0]->version);
    }
    result = apply_logged(&work);
    if (result < 0)
        temp_object_close(&work.temp, change);
    return result;
}
