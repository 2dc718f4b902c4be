#include "ganesha-fsal/transaction/create.h"

#include "common/files.h"
#include "common/text.h"
#include "ganesha-fsal/lease/writers.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/snapshot/keeper.h"
#include "ganesha-fsal/snapshot/note.h"
#include "ganesha-fsal/transaction/edits.h"

/* Objects are made with their owners' credentials, so that quotas count. */
#define TEMP_DIR_MODE 01733

static mode_t mode_for_directory(uint32_t staged)
{
    return staged | S_IRWXU;
}

static mode_t mode_for_body(uint32_t staged, bool of_directory)
{
    return of_directory ? mode_for_directory(staged) & ACCESSPERMS : staged | S_IRUSR | S_IWUSR;
}

int modes_set(struct handle *body, bool of_directory, struct handle *directory, uint32_t staged)
{
    TRY(below_set_mode(body, mode_for_body(staged, of_directory)));
    return directory ? below_set_mode(directory, mode_for_directory(staged)) : 0;
}

int temp_dir_open(struct handle *root, struct handle **out)
{
    TRY(below_lookup_if_present(root, TEMP_DIR_NAME, out));
    if (!*out)
        TRY(below_mkdir(root, TEMP_DIR_NAME, TEMP_DIR_MODE, out));
    return below_set_mode(*out, TEMP_DIR_MODE);
}

struct handle *temp_dir_current(void)
{
    return export_current()->temp_dir;
}

static int remove_file(struct handle *directory, const char *name, struct handle *entry,
                       void *unused)
{
    (void)unused;
    return below_unlink(directory, name, entry);
}

int temp_dir_remove(const char *name, struct handle *object)
{
    if (handle_is_directory(object))
        TRY(below_list(object, remove_file, NULL));
    return below_unlink(temp_dir_current(), name, object);
}

static int remove_leftover(struct handle *temp_dir, const char *name, struct handle *entry,
                           void *unused)
{
    (void)temp_dir, (void)unused;
    return writers_is_note(name) || removed_name_is(name) ? 0 : temp_dir_remove(name, entry);
}

int temp_dir_sweep(void)
{
    return below_list(temp_dir_current(), remove_leftover, NULL);
}

/* The header comes last, and so tells recovery that the rest is there. */
static int fill_body(const struct staged *object, struct handle *body)
{
    SCOPED(below_close) struct below_file file = {0};

    if (object->edit_count) {
        TRY(below_open(body, &file));
        TRY(edits_prepare(object, &file));
    }
    TRY(below_xattr_set(body, KEY_HEADER, object->stage.header, SETXATTR4_CREATE));
    return below_sync_on_ceph(body, &file);
}

static int make_reserved(struct handle *directory, const char *name, mode_t mode,
                         struct handle **out)
{
    TRY(below_create(directory, name, mode, NULL, FSAL_O_RDWR, out));
    return reserved_mark(directory, name, *out);
}

static int make_record(const struct transaction *transaction, struct handle *directory)
{
    AUTO(handle_release) struct handle *record = NULL;
    SCOPED(below_close) struct below_file file = {0};

    TRY(make_reserved(directory, VOLUME_RECORD_NAME, RECORD_MODE, &record));
    TRY(below_open(record, &file));
    TRY(below_write(&file, 0, span_of(transaction->record, transaction->record_size)));
    TRY(below_sync(record));
    return below_check_writes(&file);
}

static int make_directory(const struct staged *object, struct temp_object *out)
{
    const uint32_t mode = object->stage.mode;

    TRY(below_mkdir(temp_dir_current(), out->name, mode_for_directory(mode), &out->object));
    return make_reserved(out->object, DIRECTORY_BODY_NAME, mode_for_body(mode, true), &out->body);
}

static int make_file(const struct staged *object, const struct name_change *change,
                     struct temp_object *out)
{
    TRY(below_create(temp_dir_current(), out->name, mode_for_body(object->stage.mode, false),
                     change->open_state, change->open_flags, &out->object));
    out->open = change->open_state != NULL;
    out->body = handle_hold(out->object);
    return 0;
}

int temp_object_make(const struct transaction *transaction, const struct name_change *change,
                     struct temp_object *out)
{
    uint64_t number;

    TRY(random_fill(&number, sizeof number));
    text_hex(&number, sizeof number, out->name);
    TRY(change->kind == NAME_CREATE_FILE ? make_file(transaction->created, change, out)
                                         : make_directory(transaction->created, out));
    if (transaction->record)
        TRY(make_record(transaction, out->object) ?: keeper_give_default(out->object));
    TRY(note_creation(&transaction->history, out->object));
    TRY(fill_body(transaction->created, out->body));
    /* Now, while a failure can still refuse the transaction. */
    return change->new_attrs ? result_of(CALL_BELOW(out->object, getattrs, change->new_attrs)) : 0;
}

int temp_object_make_closed(const struct history_pass *history, const struct staged *object,
                            bool is_directory, struct temp_object *out)
{
    TRY(is_directory ? make_directory(object, out)
                     : make_file(object, &(struct name_change){.open_flags = FSAL_O_RDWR}, out));
    TRY(note_creation(history, out->object));
    return fill_body(object, out->body);
}

int temp_object_move_into_place(struct temp_object *temp, struct name_change *change)
{
    AS_SERVER;

    TRY(below_rename(temp->object, temp_dir_current(), temp->name, change->to.object,
                     change->to_name));
    change->new_object = TAKE(temp->object);
    return 0;
}

void temp_object_close(struct temp_object *temp, const struct name_change *change)
{
    if (temp->open)
        CALL_BELOW(temp->object, close2, change->open_state);
    temp->open = false;
}

void temp_object_discard(struct temp_object *temp, const struct name_change *change)
{
    temp_object_close(temp, change);
    if (temp->object && temp_dir_remove(temp->name, temp->object) < 0)
        LogWarn(COMPONENT_FSAL, "cannot remove " TEMP_DIR_NAME "/%s; the next start will",
                temp->name);
}

void temp_object_release(struct temp_object *temp)
{
    handle_release(temp->object);
    handle_release(temp->body);
}
