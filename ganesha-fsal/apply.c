/*
 * Applies a transaction, all or none:
 *
 * 1. Whatever needs space and can be undone: growth, holes to be filled, headers and modes.
 * 2. The change of a name, which is the last step that can be refused.
 * 3. Whatever destroys the old state: overwriting, punching and cutting.
 */
#include "ganesha-fsal/create.h"
#include "ganesha-fsal/edits.h"

/* How far one existing object has got. */
struct progress {
    const struct staged *object;
    struct below_file file;
    bool header_replaced;
    bool mode_touched;
    struct facts old_directory;
};

static uint64_t size_allowed(const struct staged *object)
{
    return layout_body_bytes(object->header.blocks, object->header.spill_bytes);
}

static int set_modes(const struct staged *object, mode_t body_mode, mode_t directory_mode)
{
    TRY(below_set_mode(object->body, body_mode));
    return object->directory ? below_set_mode(object->directory, directory_mode) : 0;
}

static int prepare(struct progress *progress)
{
    const struct staged *object = progress->object;

    if (object->edit_count || object->facts.size > size_allowed(object))
        TRY(below_open(object->body, &progress->file));
    TRY(edits_prepare(object, &progress->file));
    TRY(below_xattr_set(object->body, KEY_HEADER, object->stage.header, SETXATTR4_REPLACE));
    progress->header_replaced = true;
    if (!(object->stage.flags & STAGE_SET_MODE))
        return 0;
    if (object->directory)
        TRY(below_facts(object->directory, &progress->old_directory));
    progress->mode_touched = true;
    return set_modes(object, mode_for_body(object->stage.mode, object->directory != NULL),
                     mode_for_directory(object->stage.mode));
}

static int undo(const struct progress *progress)
{
    const struct staged *object = progress->object;
    /* First, since it frees space. The rest matters more, and is tried whatever happens. */
    int result = progress->file.state ? below_truncate(&progress->file, object->facts.size) : 0;

    if (progress->header_replaced)
        TRY(below_xattr_set(object->body, KEY_HEADER,
                            span_of(object->old_bytes.bytes, object->old_bytes.size),
                            SETXATTR4_REPLACE));
    if (progress->mode_touched)
        TRY(set_modes(object, object->facts.mode, progress->old_directory.mode));
    return result;
}

static int finish(const struct progress *progress, const struct name_change *change)
{
    const struct staged *object = progress->object;

    TRY(edits_overwrite(object, &progress->file));
    if (object->facts.size > size_allowed(object))
        TRY(below_truncate(&progress->file, size_allowed(object)));
    /*
     * The FSAL below cannot sync a directory. A journal commits in order, so a COMMIT of the body
     * covers the name if the body's inode changed after it.
     */
    if (handle_same(object->body, change->from.body) || handle_same(object->body, change->to.body))
        return below_touch(object->body);
    return 0;
}

static int change_name(const struct transaction *transaction, struct name_change *change)
{
    if (transaction->created)
        return create_object(transaction, change);
    return change->kind == NAME_NONE ? 0 : names_apply(change);
}

int transaction_apply(struct transaction *transaction, struct name_change *change)
{
    struct progress all[TRANSACTION_OBJECTS_MAX] = {0};
    unsigned begun = 0;
    int result = 0;

    for (; result == 0 && begun < transaction->object_count; begun++) {
        all[begun].object = transaction->objects[begun];
        result = prepare(&all[begun]);
    }
    if (result == 0)
        result = change_name(transaction, change);

    const bool refused = result < 0;
    for (struct progress *each = all; each < all + begun; each++) {
        int failure = refused ? undo(each) : finish(each, change);

        if (failure < 0) {
            LogCrit(COMPONENT_FSAL,
                    "inode %" PRIu64 " may be half updated: %s; check the export's file system",
                    each->object->body->base.fileid, strerror(-failure));
            result = -EIO;
        }
        below_close(&each->file);
    }
    return result;
}
