/* The walk. It changes only what needs no knowledge of the rest of the volume. */
#include "tools/repair/state.h"

#include "client-module/volume/read/strays.h"
#include "tools/repair/mend.h"

#include <utlist.h>

enum {
    BODY_BYTES_MAX = 1 << 30 /* a directory of some ten million names */
};

/* Another's object is taken only from the caller's own directory, which could have deleted it. */
static int take_to_attic(struct repair *repair, struct end end, const char *folder)
{
    const struct stored_file *probe = end.occupant;

    TRY(end_confirm(end));
    if (probe->version && !stored_is_mine(repair->volume, probe) && !end.directory->mine)
        return -EPERM;
    TRY(repair_prepare(repair, end.directory));
    /* Only its owner could open it again. */
    if (!probe->version && S_ISDIR(probe->stat.st_mode) &&
        probe->stat.st_uid != repair->attic.owner)
        return -EPERM;
    return attic_hold(&repair->attic, end, folder);
}

static int note_missing(struct repair *repair, struct end end, const char *folder, const char *path)
{
    struct task *task;
    struct held *held;

    TRY(end.occupant ? take_to_attic(repair, end, folder) : end_confirm(end));
    TRY(task_add(&repair->unsettled, end.directory, path, end.entry, &task));
    task->is_missing = true;
    held = attic_find_occupant(&repair->attic, end.entry);
    task->occupant = held;
    return held ? attic_set_origin(held, folder, end.entry->name.text) : 0;
}

static int note_directory(struct repair *repair, struct end end, const char *path)
{
    AUTO(object_release) struct object *object = NULL;
    struct task *task;

    if (seen_find(repair, end.entry->id)) /* it was renamed during the walk */
        return 0;
    TRY(seen_count(repair, end.occupant, path, CONDITION_SOUND));
    TRY(stored_adopt(repair->volume, end.occupant, &object));
    object_set_name(object, end.directory, end.entry->name.text);
    return task_add(&repair->unwalked, object, path, NULL, &task);
}

static int note_file(struct repair *repair, struct end end, const char *path, bool is_left)
{
    const struct seen *seen = seen_find(repair, end.entry->id);
    enum condition condition = seen ? seen->condition : CONDITION_UNCHECKED;
    int result = seen ? 0 : repair_assess(repair, end.occupant, &condition);
    struct task *task;

    TRY(seen_count(repair, end.occupant, path, result < 0 ? CONDITION_UNCHECKED : condition));
    if (result < 0 || is_left || condition < CONDITION_DAMAGED)
        return result;
    return task_add(&repair->unsettled, end.directory, path, end.entry, &task);
}

/* In a directory that is left, it only counts and descends. */
static int examine(struct repair *repair, struct end end, const char *folder, const char *path,
                   bool is_left)
{
    SCOPED(stored_clear) struct stored_file probe = {0};
    struct nfs_fh fh = object_handle(end.directory);
    const struct seen *seen = seen_find(repair, end.entry->id);
    int result = stored_probe(repair->volume, &fh, end.stored, &probe);

    if (result == -ENOENT)
        return is_left ? 0 : note_missing(repair, end, folder, path);
    if (result == -EACCES) { /* a directory that may be read, but not entered */
        repair->met_others = true;
        return 0;
    }
    TRY(result);
    end.occupant = &probe;
    if (!stored_is(&probe, end.entry->id, end.entry->type) ||
        (seen && seen->inode != probe.stat.st_ino))
        return is_left ? 0 : note_missing(repair, end, folder, path);
    return S_ISDIR(end.entry->type) ? note_directory(repair, end, path)
                                    : note_file(repair, end, path, is_left);
}

static int visit(struct repair *repair, struct object *directory, const char *folder,
                 const struct child *entry, bool is_left)
{
    AUTO_FREE char *path = path_join(folder, entry->name.text);
    struct end end = {directory, entry->name.stored, entry, NULL};

    return path ? repair_excuse(repair, path, examine(repair, end, folder, path, is_left))
                : -ENOMEM;
}

int survey_entry(struct repair *repair, struct object *directory, const char *folder,
                 const struct child *entry)
{
    return visit(repair, directory, folder, entry, false);
}

struct sweeping {
    struct repair *repair;
    const struct task *task;
    const struct children *children;
};

static int take_if_stray(void *context, const char *stored)
{
    const struct sweeping *sweeping = context;
    const struct task *task = sweeping->task;
    struct repair *repair = sweeping->repair;
    SCOPED(stored_clear) struct stored_file probe = {0};
    AUTO_FREE char *path = NULL;
    int result;

    if (children_has_stored(sweeping->children, stored) ||
        (!*task->path && strcmp(stored, ATTIC_NAME) == 0))
        return 0;
    result = stored_probe(repair->volume, &sweeping->children->probe.fh, stored, &probe);
    if (result == 0)
        result =
            take_to_attic(repair, (struct end){task->directory, stored, NULL, &probe}, task->path);
    if (asprintf(&path, "%s/#%s", task->path, stored) < 0) {
        path = NULL;
        return -ENOMEM;
    }
    return repair_excuse(repair, path, result);
}

/*
 * The header's length, the header, and from the second block on the body, which under an old header
 * can be longer than that says.
 */
static int read_as_stored(struct volume *volume, const struct stored_file *directory, uint8_t **out,
                          size_t *size)
{
    struct writer first_block;

    *size = BLOCK_BYTES;
    for (size_t got = STORE_IO_BYTES_MAX; got == STORE_IO_BYTES_MAX; *size += got) {
        uint8_t *more = *size < BODY_BYTES_MAX ? realloc(*out, *size + STORE_IO_BYTES_MAX) : NULL;

        if (!more)
            return *size < BODY_BYTES_MAX ? -ENOMEM : -EFBIG;
        *out = more;
        TRY(inspection_read(volume, directory, (struct place){*size / BLOCK_BYTES - 1},
                            STORE_IO_BYTES_MAX / BLOCK_BYTES, more + *size, &got));
    }
    first_block = writer_of(memset(*out, 0, BLOCK_BYTES), BLOCK_BYTES);
    writer_opaque(&first_block, directory->version->stored);
    return 0;
}

/* It is read first, because making the attic updates the root. */
static int keep_a_copy(struct repair *repair, const struct task *task,
                       const struct stored_file *directory)
{
    AUTO_FREE uint8_t *bytes = NULL;
    size_t size;

    TRY(read_as_stored(repair->volume, directory, &bytes, &size));
    TRY(repair_prepare(repair, task->directory));
    return attic_hold_copy(&repair->attic, span_of(bytes, size), task->path);
}

static int mend_if_need_be(struct repair *repair, const struct task *task,
                           struct children *children)
{
    struct repair_event event = {REPAIR_REBUILT, *task->path ? task->path : "/", .losses = 0};
    int went_back = repair_went_back(repair, &children->probe);

    TRY(went_back);
    event.losses = (went_back ? LOSS(CHANGES) : 0) |
                   (children_lost_buckets(children) ? LOSS(NAMES) : 0) |
                   (children->inspection.spill_lost
                        ? repair_spill_losses(children->probe.version->meta.stat.st_mode)
                        : 0);
    if (!event.losses && children_counts_are_right(children))
        return 0;
    /* A directory that is being removed has no links. */
    if (!event.losses && children->probe.version->meta.stat.st_nlink == 0)
        return -ESTALE;
    if ((event.losses & (LOSS(CHANGES) | LOSS(GROUP))) && !task->directory->mine)
        return -EPERM;
    if (event.losses) {
        TRY(keep_a_copy(repair, task, &children->probe));
        TRY(notes_record(repair, &event));
    } else {
        event.action = REPAIR_RECOUNTED;
    }
    if (went_back)
        TRY(mend_rollback(children, task->directory));
    TRY(mend_folder(children, task->directory));
    repair_tell(repair, &event);
    return 0;
}

static int walk_directory(struct repair *repair, const struct task *task)
{
    SCOPED(children_close) struct children children = {0};
    struct sweeping sweeping = {repair, task, &children};
    int result = children_load(&children, task->directory);

    if (result == -EACCES) {
        repair->met_others = true;
        return 0;
    }
    TRY(result);
    result = mend_if_need_be(repair, task, &children);
    TRY(repair_excuse(repair, task->path, result));
    if (result < 0 && !*task->path)
        repair->attic.root_is_left = repair->rescue.root_is_left = true;
    for (size_t i = 0; i < children.count; i++)
        TRY(visit(repair, task->directory, task->path, &children.all[i], result < 0));
    if (result < 0)
        return 0;
    result = stored_list(repair->volume, &children.probe.fh, take_if_stray, &sweeping);
    repair->met_others |= result == -EACCES;
    return result == -EACCES ? 0 : result;
}

int survey_all(struct repair *repair)
{
    while (repair->unwalked) {
        /* The newest first, which keeps the list short. */
        AUTO(task_free) struct task *task = repair->unwalked->prev;

        DL_DELETE(repair->unwalked, task);
        TRY(repair_excuse(repair, task->path, walk_directory(repair, task)));
    }
    return 0;
}
