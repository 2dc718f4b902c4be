#include "ganesha-fsal/snapshot/updates.h"

#include "common/text.h"
#include "ganesha-fsal/batch/batch.h"
#include "ganesha-fsal/kept.h"
#include "ganesha-fsal/request.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/snapshot/save_names.h"
#include "ganesha-fsal/transaction/edits.h"
#include "ganesha-fsal/transaction/transaction.h"
#include "ganesha-fsal/wire.h"

enum {
    /* The headers, buckets and rows that deleting one thing saves, so that it works past a quota.
     */
    DELETION_BYTES = 40 * 1024
};

typedef char stored_name[2 * NAME_HASH_BYTES + 1];

/* Leaves *directory NULL unless the client has told the truth. */
static void follow_hint(const struct staged *staged, struct handle **directory, stored_name name)
{
    struct request *request;

    text_hex(staged->stage.name, NAME_HASH_BYTES, name);
    if (!staged->stage.directory.size || request_current(&request) < 0 ||
        wire_find(staged->stage.directory, request->volume, directory) < 0 ||
        !handle_is_directory(*directory) ||
        names_check_leads_to(*directory, name, staged->body) < 0)
        handle_release(TAKE(*directory));
}

static int note_file(struct save *save, struct subject *file, const struct staged *staged,
                     bool is_first)
{
    AUTO(handle_release) struct handle *directory = NULL;
    stored_name name;
    uint32_t names;

    if (staged->gains_or_loses_name && staged_keeps_body(staged))
        return 0;
    TRY(kept_count_names(save->pass->history->key.id, file->object, &names));
    if (!names)
        return save_weigh_kept(save, file,
                               charge_of_body(staged->header.blocks, staged->header.spill_bytes));
    /* Unless it has had other names, the way to it is known by now, or comes with its new name. */
    if (names == 1 && staged->facts.links == 1 && (!is_first || staged->gains_or_loses_name))
        return 0;
    if (names == 1)
        follow_hint(staged, &directory, name);
    return save_way_to_file(save, file, directory, name);
}

static int save_staged(struct save *save, struct subject *subject, const struct staged *staged)
{
    const int is_needed = save_is_needed(save, subject);
    const int is_first =
        is_needed > 0 ? save_state(save, subject, (int64_t)staged->facts.size) : is_needed;

    if (is_needed <= 0 || is_first < 0)
        return is_first;
    if (!handle_is_directory(subject->object))
        TRY(note_file(save, subject, staged, is_first));
    else if (is_first)
        TRY(save_way_to_directory(save, subject));
    const uint64_t boundary = edits_boundary(staged);
    const struct edit whole = {EDIT_DEALLOCATE, .length = boundary};

    for (unsigned i = 0; i < staged->edit_count; i++)
        TRY(save_places(save, subject, edit_clip(staged->edits[i], 0, boundary)));
    return save_places(save, subject,
                       edit_clip(whole, body_bytes_allowed(&staged->header), boundary));
}

/* What leaves the live volume's count costs nothing more in a snapshot's. */
static int64_t credit_of(const struct usage_pass *usage)
{
    return MAX(-usage->change.bytes, 0) + (usage->grown ? 0 : DELETION_BYTES * usage->shrunk);
}

/* With the catalog damaged, the live volume goes on without it. */
static int finish(struct save *save, int result)
{
    struct history *history = save->pass->history;

    result = history_judge(history, save_end(save, result));
    return history_facts(history).has_catalog ? result : 0;
}

/* Each of a transaction's objects, once. */
struct cast {
    struct subject subjects[TRANSACTION_OBJECTS_MAX + 5];
    size_t count;
};

static void cast_clear(struct cast *cast)
{
    for (size_t i = 0; i < cast->count; i++)
        handle_release(cast->subjects[i].object);
}

static struct subject *cast_add(struct cast *cast, struct party party)
{
    if (!party.object)
        return NULL;
    for (struct subject *each = cast->subjects; each < cast->subjects + cast->count; each++)
        if (handle_same(each->object, party.object))
            return each;
    cast->subjects[cast->count] = (struct subject){handle_hold(party.object), .body = party.body};
    return &cast->subjects[cast->count++];
}

/* A body's handle does not tell whether it is a directory's. But only a file's has a note. */
static int cast_add_staged(struct cast *cast, const struct staged *staged, struct subject **out)
{
    AUTO(handle_release) struct handle *directory = NULL;
    struct subject file = {staged->body, .body = staged->body};

    for (*out = cast->subjects; *out < cast->subjects + cast->count; (*out)++)
        if (handle_same((*out)->body, staged->body))
            return 0;
    TRY(save_read_note(&file));
    if (!file.note.born && !file.note.id)
        TRY(reserved_marked_directory(staged->body, DIRECTORY_BODY_NAME, &directory));
    const int result =
        directory ? names_check_leads_to(directory, DIRECTORY_BODY_NAME, staged->body) : -ECONFLICT;

    TRY(result == -ECONFLICT ? 0 : result);
    *out = cast_add(cast, (struct party){result == 0 ? directory : staged->body, staged->body});
    if (result < 0)
        **out = file;
    return 0;
}

static int save_transaction(struct save *save, const struct transaction *transaction,
                            struct cast *cast)
{
    for (unsigned i = 0; i < transaction->object_count && save->pass->latest; i++) {
        struct subject *subject;

        TRY(cast_add_staged(cast, transaction->objects[i], &subject));
        TRY(save_staged(save, subject, transaction->objects[i]));
    }
    return save_names(save);
}

int updates_save_transaction(struct transaction *transaction, const struct name_change *change,
                             struct handle *made)
{
    SCOPED(cast_clear) struct cast cast = {0};
    struct subject *from = cast_add(&cast, change->from);
    struct subject *to = cast_add(&cast, change->to);
    struct subject *moved =
        cast_add(&cast, made ? (struct party){.object = made} : change->subject);
    struct subject *victim = cast_add(&cast, change->victim);
    const struct name_edit names[] = {
        {from, change->from_name, .before = moved ?: victim},
        {to, change->to_name, victim, moved},
    };
    struct save save = {
        .pass = &transaction->history,
        .usage = &transaction->usage,
        .number = &transaction->number,
        .credit_bytes = credit_of(&transaction->usage),
        .names = names + !from,
        /* A rename from one name of a file to another changes neither. */
        .name_count = moved == victim ? 0 : (from != NULL) + (to != NULL),
    };

    if (made)
        moved->is_made = true;
    return save.pass->history ? finish(&save, save_transaction(&save, transaction, &cast)) : 0;
}

struct batch_cast {
    struct subject subjects[BATCH_OBJECTS_MAX];
    struct name_edit names[BATCH_NAMES_MAX];
    stored_name texts[BATCH_NAMES_MAX];
};

static struct subject *subject_at(struct batch_cast *cast, uint16_t place)
{
    return place == BATCH_NOBODY ? NULL : &cast->subjects[place];
}

static int save_batch(struct save *save, const struct batch *batch, struct batch_cast *cast)
{
    const struct manifest *manifest = batch->manifest;

    for (unsigned i = 0; i < manifest->object_count; i++) {
        const struct batch_item *item = &batch->items[i];

        cast->subjects[i] =
            (struct subject){item->object, item->staged.body, .is_made = item->is_new};
    }
    for (unsigned i = 0; i < manifest->name_count; i++) {
        const struct manifest_name *name = &manifest->names[i];

        text_hex(name->hash, NAME_HASH_BYTES, cast->texts[i]);
        cast->names[i] =
            (struct name_edit){&cast->subjects[name->directory], cast->texts[i],
                               subject_at(cast, name->before), subject_at(cast, name->after)};
    }
    for (unsigned i = 0; i < manifest->object_count; i++)
        TRY(save_staged(save, &cast->subjects[i], &batch->items[i].staged));
    return save_names(save);
}

int updates_save_batch(struct batch *batch)
{
    AUTO_FREE struct batch_cast *cast = gsh_malloc(sizeof *cast);
    struct save save = {
        .pass = &batch->history,
        .usage = &batch->usage,
        .number = &batch->claim.number,
        .credit_bytes = credit_of(&batch->usage),
        .names = cast->names,
        .name_count = batch->manifest->name_count,
    };

    return finish(&save, save_batch(&save, batch, cast));
}

static int save_renewal(struct save *save, struct subject *directory)
{
    const int is_needed = save_is_needed(save, directory);

    if (is_needed <= 0)
        return is_needed;
    TRY(save_way_to_directory(save, directory));
    TRY(save_whole(save, directory));
    return save_names(save);
}

int updates_save_renewal(const struct history_pass *pass, struct usage_pass *usage,
                         struct handle *directory, struct handle *body, const char *name)
{
    struct subject subject = {directory, .body = body};
    const struct name_edit edit = {&subject, name, .after = &(struct subject){body, .body = body}};
    struct save save = {pass, usage, .names = &edit, .name_count = body != NULL};

    return finish(&save, save_renewal(&save, &subject));
}
