/* Gathers updates into a batch. batch_send.c does the rest. */
#include "client-module/volume/behind/batch.h"

#include "common/clock.h"
#include "common/text.h"
#include "format/charge.h"

#include <assert.h>
#include <sys/param.h>
#include <utlist.h>

enum {
    UPDATES_MAX = BATCH_STEPS_MAX / 8
};

struct batch *batch_new(struct volume *volume)
{
    struct batch *batch = calloc(1, sizeof *batch);

    if (!batch)
        return NULL;
    batch->volume = volume;
    for (size_t i = 0; i < BATCH_PIECES_MAX; i++)
        LL_PREPEND(batch->free_pieces, &batch->pieces[i]);
    return batch;
}

static void drop_pieces_from(struct batch *batch, struct batch_object *object, uint64_t end)
{
    struct batch_piece **link = &object->pieces;

    while (*link && (*link)->at < end)
        link = &(*link)->next;
    while (*link) {
        struct batch_piece *piece = *link;

        *link = piece->next;
        page_release(piece->page);
        LL_PREPEND(batch->free_pieces, piece);
        object->piece_count--;
        batch->piece_count--;
    }
}

void batch_clear(struct batch *batch)
{
    while (batch->object_count) {
        struct batch_object *object = &batch->objects[--batch->object_count];

        drop_pieces_from(batch, object, 0);
        object_drop_draft(object->object, object->version);
        version_release(object->version);
        object_release(object->object);
    }
    batch->name_count = batch->manifest_bytes = batch->update_count = 0;
    batch->charge_bytes = 0;
    batch->number = (struct update_number){0};
}

void batch_free(struct batch *batch)
{
    batch_clear(batch);
    free(batch);
}

/* Its edits, with that of a new object last. Then NULL. */
static const struct edit *edit_at(const struct txn *txn, size_t i)
{
    return i < txn->count ? &txn->edits[i] : i == txn->count ? &txn->created : NULL;
}

#define EACH_EDIT(edit, i, txn)                                                                    \
    for (size_t i = 0; ((edit) = edit_at(txn, i)); (i)++)                                          \
        if ((edit)->sealed)

bool batch_can_carry(const struct txn *txn)
{
    const struct edit *edit;

    EACH_EDIT (edit, i, txn) {
        if (edit->space.count || edit->vacancy_count || edit->piece_count > BATCH_OBJECT_WRITES_MAX)
            return false;
        for (size_t j = 0; j < edit->piece_count; j++)
            if (!edit->pieces[j].owner ||
                edit->pieces[j].data.data != edit->pieces[j].owner->data ||
                edit->pieces[j].data.size != BLOCK_BYTES)
                return false;
    }
    return true;
}

static struct batch_object *find(const struct batch *batch, const struct object *object)
{
    for (size_t i = batch->object_count; object && i > 0; i--)
        if (batch->objects[i - 1].object == object)
            return (struct batch_object *)&batch->objects[i - 1];
    return NULL;
}

static size_t manifest_bytes_of(const struct version *version)
{
    return MANIFEST_OBJECT_BYTES + version->stored.size;
}

/* As if nothing in the update replaced anything in the batch. */
struct growth {
    size_t manifest_bytes;
    size_t pieces;
    int64_t charge_bytes;
};

static int64_t charge_of(const struct version *version)
{
    return charge_of_body(version->blocks, version->spill_bytes);
}

static int64_t charge_added_by(const struct edit *edit)
{
    if (edit->view)
        return MAX(charge_of(edit->sealed) - charge_of(edit->view->version), 0);
    return charge_of(edit->sealed) + (S_ISDIR(edit->meta.stat.st_mode) ? CHARGE_INODE_BYTES : 0);
}

static struct growth growth_of(const struct batch_update *update)
{
    struct growth growth = {0};
    const struct edit *edit;

    if (!update)
        return growth;
    growth.manifest_bytes = update->step_count * MANIFEST_NAME_BYTES;
    growth.charge_bytes = (int64_t)update->step_count * CHARGE_NAME_BYTES;
    for (size_t i = 0; i < update->step_count; i++)
        if (!update->steps[i].before)
            growth.charge_bytes += (int64_t)CHARGE_ENTRY_BLOCKS_MAX * BLOCK_BYTES;
    EACH_EDIT (edit, i, update->txn) {
        growth.manifest_bytes += manifest_bytes_of(edit->sealed);
        growth.pieces += edit->piece_count;
        growth.charge_bytes += charge_added_by(edit);
    }
    return growth;
}

size_t batch_bytes(const struct batch *batch, const struct batch_update *update)
{
    const struct growth growth = growth_of(update);

    return batch->manifest_bytes + growth.manifest_bytes +
           (batch->piece_count + growth.pieces) * BLOCK_BYTES;
}

static bool has_holes(const struct version *version)
{
    return version->has_compressed_runs ||
           (S_ISREG(version->meta.stat.st_mode) && version->live_blocks < version->blocks);
}

bool batch_has_room(const struct batch *batch, const struct batch_update *update)
{
    const struct growth growth = growth_of(update);
    const struct txn *txn = update->txn;

    for (size_t i = 0; i < txn->count; i++) {
        const struct batch_object *object = find(batch, txn->objects[i]);
        const struct edit *edit = &txn->edits[i];

        /* Only a cut that is sent takes the old blocks out of what are now holes. */
        if (object && edit->sealed &&
            (object->piece_count + edit->piece_count > BATCH_OBJECT_WRITES_MAX ||
             (object->was_cut && has_holes(edit->sealed))))
            return false;
    }
    return batch->update_count < UPDATES_MAX &&
           batch->object_count + txn->count + 1 <= BATCH_OBJECTS_MAX &&
           batch->name_count + update->step_count <= BATCH_NAMES_MAX &&
           batch->piece_count + growth.pieces <= BATCH_PIECES_MAX &&
           batch->charge_bytes + growth.charge_bytes <= BATCH_CHARGE_MAX &&
           batch->manifest_bytes + growth.manifest_bytes <=
               MANIFEST_BYTES_MAX - (size_t)BATCH_PIECES_MAX * MANIFEST_WRITE_BYTES - 64;
}

static void put_piece(struct batch *batch, struct batch_object *object, const struct piece *piece)
{
    struct batch_piece **link = &object->pieces;

    while (*link && (*link)->at < piece->place.at)
        link = &(*link)->next;
    piece->owner->references++;
    if (*link && (*link)->at == piece->place.at) {
        page_release((*link)->page);
        (*link)->page = piece->owner;
        return;
    }
    struct batch_piece *added = batch->free_pieces;

    assert(added); /* batch_has_room has counted them */
    batch->free_pieces = added->next;
    *added = (struct batch_piece){piece->place.at, piece->owner, *link};
    *link = added;
    object->piece_count++;
    batch->piece_count++;
}

static void add_edit(struct batch *batch, struct object *subject, const struct edit *edit)
{
    struct batch_object *object = find(batch, subject);
    const struct version *sealed = edit->sealed;

    if (object) {
        batch->manifest_bytes -= manifest_bytes_of(object->version);
        version_release(object->version);
    } else {
        object = &batch->objects[batch->object_count++];
        *object = (struct batch_object){subject, .is_new = !edit->view};
        object_hold(subject);
        if (edit->view)
            memcpy(object->expected, edit->view->version->digest, DIGEST_BYTES);
    }
    object->version = version_hold(edit->sealed);
    object->mode_changed |= edit->mode_changed;
    object->was_cut |=
        !object->is_new && edit->view && sealed->blocks < edit->view->version->blocks;
    batch->manifest_bytes += manifest_bytes_of(sealed);
    drop_pieces_from(batch, object,
                     layout_body_bytes(sealed->blocks, sealed->spill_bytes) / BLOCK_BYTES);
    for (size_t i = 0; i < edit->piece_count; i++)
        put_piece(batch, object, &edit->pieces[i]);
}

static void add_step(struct batch *batch, const struct name_step *step)
{
    struct batch_name wanted = {find(batch, step->directory), .before = find(batch, step->before)};
    struct batch_name *name = batch->names + batch->name_count;

    (void)!text_unhex(step->name->stored, wanted.hash, NAME_HASH_BYTES); /* which made the digits */
    for (struct batch_name *each = batch->names; each < name; each++)
        if (each->directory == wanted.directory &&
            memcmp(each->hash, wanted.hash, NAME_HASH_BYTES) == 0)
            name = each;
    if (name == batch->names + batch->name_count) {
        batch->names[batch->name_count++] = wanted;
        batch->manifest_bytes += MANIFEST_NAME_BYTES;
    }
    name->after = find(batch, step->after);
}

void batch_add(struct batch *batch, const struct batch_update *update)
{
    const struct txn *txn = update->txn;
    const struct edit *edit;

    if (!batch->update_count++)
        batch->begun_ns = clock_now_ns();
    batch->charge_bytes += growth_of(update).charge_bytes;
    EACH_EDIT (edit, i, txn)
        add_edit(batch, i < txn->count ? txn->objects[i] : update->made, edit);
    for (size_t i = 0; i < update->step_count; i++)
        add_step(batch, &update->steps[i]);
}
