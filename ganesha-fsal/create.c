#include "ganesha-fsal/create.h"

#include "ganesha-fsal/edits.h"
#include "ganesha-fsal/reserved.h"

/* The mode of the volume's own directory decides who can reach its record. */
#define RECORD_MODE 0644

struct pieces {
    struct handle *object;
    struct handle *directory_body;
    struct handle *record;
};

mode_t mode_for_directory(uint32_t staged)
{
    return staged | S_IRWXU;
}

mode_t mode_for_body(uint32_t staged, bool of_directory)
{
    return of_directory ? mode_for_directory(staged) & ACCESSPERMS : staged | S_IRUSR | S_IWUSR;
}

static int fill_body(const struct staged *object, struct handle *body, bool durable)
{
    SCOPED(below_close) struct below_file file = {0};

    if (object->edit_count) {
        TRY(below_open(body, &file));
        TRY(edits_prepare(object, &file));
    }
    TRY(below_xattr_set(body, KEY_HEADER, object->stage.header, SETXATTR4_CREATE));
    return durable ? below_sync(body) : 0;
}

static int make_reserved(struct handle *directory, const char *name, mode_t mode,
                         struct handle **out)
{
    TRY(below_create(directory, name, mode, NULL, FSAL_O_RDWR, out));
    return reserved_mark(directory, name, *out);
}

static int make_record(const struct transaction *transaction, struct pieces *made)
{
    SCOPED(below_close) struct below_file file = {0};

    TRY(make_reserved(made->object, VOLUME_RECORD_NAME, RECORD_MODE, &made->record));
    TRY(below_open(made->record, &file));
    TRY(below_write(&file, 0, span_of(transaction->record, transaction->record_size)));
    return below_sync(made->record);
}

static int make(const struct transaction *transaction, const struct name_change *change,
                struct pieces *made)
{
    const struct staged *object = transaction->created;
    const uint32_t mode = object->stage.mode;

    if (change->kind == NAME_CREATE_FILE) {
        TRY(below_create(change->to.object, change->to_name, mode_for_body(mode, false),
                         change->open_state, change->open_flags, &made->object));
        return fill_body(object, made->object, transaction->durable);
    }
    TRY(below_mkdir(change->to.object, change->to_name, mode_for_directory(mode), &made->object));
    TRY(make_reserved(made->object, DIRECTORY_BODY_NAME, mode_for_body(mode, true),
                      &made->directory_body));
    if (transaction->record)
        TRY(make_record(transaction, made));
    return fill_body(object, made->directory_body, transaction->durable || transaction->record);
}

static int unmake(const struct name_change *change, const struct pieces *made)
{
    if (!made->object)
        return 0;
    if (change->open_state)
        CALL_BELOW(made->object, close2, change->open_state);
    if (made->record)
        TRY(below_unlink(made->object, VOLUME_RECORD_NAME, made->record));
    if (made->directory_body)
        TRY(below_unlink(made->object, DIRECTORY_BODY_NAME, made->directory_body));
    return below_unlink(change->to.object, change->to_name, made->object);
}

int create_object(const struct transaction *transaction, struct name_change *change)
{
    struct pieces made = {0};
    int result = make(transaction, change, &made);

    if (result == 0 && change->new_attrs)
        result = result_of(CALL_BELOW(made.object, getattrs, change->new_attrs));
    if (result == 0)
        change->new_object = TAKE(made.object);
    else if (unmake(change, &made) < 0)
        LogCrit(COMPONENT_FSAL,
                "cannot remove the half-made inode %" PRIu64 "; check the export's file system",
                made.object->base.fileid);
    handle_release(made.object);
    handle_release(made.directory_body);
    handle_release(made.record);
    return result;
}
