#include "ganesha-fsal/transaction/create.h"

#include "common/files.h"
#include "common/text.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/transaction/edits.h"

/* Objects are made with their owners' credentials, so that quotas count. */
#define NURSERY_MODE 01733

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

int nursery_open(struct handle *root, struct handle **out)
{
    TRY(below_lookup_if_present(root, NURSERY_NAME, out));
    if (!*out)
        TRY(below_mkdir(root, NURSERY_NAME, NURSERY_MODE, out));
    return below_set_mode(*out, NURSERY_MODE);
}

struct handle *nursery_current(void)
{
    return export_current()->nursery;
}

static int remove_file(struct handle *directory, const char *name, struct handle *entry,
                       void *unused)
{
    (void)unused;
    return below_unlink(directory, name, entry);
}

static int remove_unborn(struct handle *nursery, const char *name, struct handle *entry,
                         void *unused)
{
    if (handle_is_directory(entry))
        TRY(below_list(entry, remove_file, unused));
    return below_unlink(nursery, name, entry);
}

int nursery_sweep(void)
{
    return below_list(nursery_current(), remove_unborn, NULL);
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
    return below_settle(body, &file);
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

static int make_directory(const struct transaction *transaction, struct unborn *out)
{
    const uint32_t mode = transaction->created->stage.mode;

    TRY(below_mkdir(nursery_current(), out->name, mode_for_directory(mode), &out->object));
    TRY(make_reserved(out->object, DIRECTORY_BODY_NAME, mode_for_body(mode, true), &out->body));
    return transaction->record ? make_record(transaction, out->object) : 0;
}

static int make_file(const struct staged *object, const struct name_change *change,
                     struct unborn *out)
{
    TRY(below_create(nursery_current(), out->name, mode_for_body(object->stage.mode, false),
                     change->open_state, change->open_flags, &out->object));
    out->open = change->open_state != NULL;
    out->body = handle_hold(out->object);
    return 0;
}

int unborn_make(const struct transaction *transaction, const struct name_change *change,
                struct unborn *out)
{
    uint64_t number;

    TRY(random_fill(&number, sizeof number));
    text_hex(&number, sizeof number, out->name);
    TRY(change->kind == NAME_CREATE_FILE ? make_file(transaction->created, change, out)
                                         : make_directory(transaction, out));
    TRY(fill_body(transaction->created, out->body));
    /* Now, while a failure can still refuse the transaction. */
    return change->new_attrs ? result_of(CALL_BELOW(out->object, getattrs, change->new_attrs)) : 0;
}

int unborn_deliver(struct unborn *unborn, struct name_change *change)
{
    TRY(below_rename(unborn->object, nursery_current(), unborn->name, change->to.object,
                     change->to_name));
    change->new_object = TAKE(unborn->object);
    return 0;
}

void unborn_close(struct unborn *unborn, const struct name_change *change)
{
    if (unborn->open)
        CALL_BELOW(unborn->object, close2, change->open_state);
    unborn->open = false;
}

void unborn_discard(struct unborn *unborn, const struct name_change *change)
{
    unborn_close(unborn, change);
    if (unborn->object && remove_unborn(nursery_current(), unborn->name, unborn->object, NULL) < 0)
        LogWarn(COMPONENT_FSAL, "cannot remove " NURSERY_NAME "/%s; the next start will",
                unborn->name);
}

void unborn_release(struct unborn *unborn)
{
    handle_release(unborn->object);
    handle_release(unborn->body);
}
