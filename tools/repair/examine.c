/* The walk. It changes only what needs no knowledge of the rest of the volume. */
#include "tools/repair/state.h"

#include "client-module/volume/read/strays.h"
#include "tools/repair/mend.h"

enum {
    BODY_BYTES_MAX = 1 << 30 /* a directory of some ten million names */
};

/* Only directories are nodes of the walk. */
struct folder {
    struct walker_node node;
    struct object *directory; /* held */
    char *path;               /* once its entries are examined; empty for the root */
};

/* Another's object is taken only from the caller's own directory, which could have deleted it. */
static int take_to_quarantine(struct repair *repair, struct location location, const char *folder)
{
    const struct stored_file *probe = location.occupant;

    TRY(location_confirm(location));
    if (probe->version && !stored_is_mine(repair->volume, probe) && !location.directory->mine)
        return -EPERM;
    TRY(repair_prepare(repair, location.directory));
    /* Only its owner could open it again. */
    if (!probe->version && S_ISDIR(probe->stat.st_mode))
        TRY(stored_ask_owned(repair->volume, probe) ?: -EPERM);
    return quarantine_hold(&repair->quarantine, location, folder);
}

static int note_missing(struct repair *repair, struct location location, const char *folder,
                        const char *path)
{
    struct problem *problem;
    struct held *held;

    TRY(location.occupant ? take_to_quarantine(repair, location, folder)
                          : location_confirm(location));
    TRY(problem_add(repair, location.directory, path, location.entry, &problem));
    problem->is_missing = true;
    held = quarantine_find_occupant(&repair->quarantine, location.entry);
    problem->occupant = held;
    return held ? quarantine_set_origin(held, folder, location.entry->name.text) : 0;
}

static int note_directory(struct repair *repair, struct location location, struct folder *parent,
                          const char *path)
{
    AUTO(walker_release)
    struct walker_node *node = walker_child(&parent->node, location.entry->name.text);
    struct folder *folder = (struct folder *)node;
    const int result = node ? walker_enter(node, location.entry->id) : -ENOMEM;

    if (result < 0)
        return result == -ELOOP ? 0 : result; /* it was renamed during the walk */
    node->abandoned = true;                   /* unless it gets its object */
    TRY(seen_count(repair, location.occupant, path, CONDITION_SOUND));
    TRY(stored_adopt(repair->volume, location.occupant, &folder->directory));
    object_set_name(folder->directory, location.directory, &location.entry->name);
    node->abandoned = false;
    return 0;
}

static int note_file(struct repair *repair, struct location location, const char *path,
                     bool is_left)
{
    const struct seen *seen = seen_find(repair, location.entry->id);
    enum condition condition = seen ? seen->condition : CONDITION_UNCHECKED;
    int result = seen ? 0 : repair_assess(repair, location.occupant, &condition);
    struct problem *problem;

    TRY(seen_count(repair, location.occupant, path, result < 0 ? CONDITION_UNCHECKED : condition));
    if (result < 0 || is_left || condition < CONDITION_DAMAGED)
        return result;
    return problem_add(repair, location.directory, path, location.entry, &problem);
}

/* In a directory that is left, it only counts and descends. */
static int examine(struct repair *repair, struct location location, struct folder *folder,
                   const char *path, bool is_left)
{
    SCOPED(stored_clear) struct stored_file probe = {0};
    struct nfs_fh fh = object_handle(location.directory);
    const struct seen *seen = seen_find(repair, location.entry->id);
    int result = stored_probe(repair->volume, &fh, location.stored, &probe);

    if (result == -ENOENT)
        return is_left ? 0 : note_missing(repair, location, folder->path, path);
    if (result == -EACCES) { /* a directory that may be read, but not entered */
        repair->met_others = true;
        return 0;
    }
    TRY(result);
    location.occupant = &probe;
    if (!stored_is(&probe, location.entry->id, location.entry->type) ||
        (seen && seen->inode != probe.stat.st_ino))
        return is_left ? 0 : note_missing(repair, location, folder->path, path);
    return S_ISDIR(location.entry->type) ? note_directory(repair, location, folder, path)
                                         : note_file(repair, location, path, is_left);
}

static int visit(struct repair *repair, struct folder *folder, const struct child *entry,
                 bool is_left)
{
    AUTO_FREE char *path = path_join(folder->path, entry->name.text);
    struct location location = {folder->directory, entry->name.stored, entry, NULL};

    return path ? repair_report_failure(repair, path,
                                        examine(repair, location, folder, path, is_left))
                : -ENOMEM;
}

struct stray_search {
    struct repair *repair;
    const struct folder *folder;
    const struct children *children;
};

static int take_if_stray(void *context, const char *stored)
{
    const struct stray_search *stray_search = context;
    const struct folder *folder = stray_search->folder;
    struct repair *repair = stray_search->repair;
    SCOPED(stored_clear) struct stored_file probe = {0};
    AUTO_FREE char *path = NULL;
    int result;

    if (children_has_stored(stray_search->children, stored) ||
        (!*folder->path && strcmp(stored, QUARANTINE_NAME) == 0))
        return 0;
    result = stored_probe(repair->volume, &stray_search->children->probe.fh, stored, &probe);
    if (result == 0)
        result = take_to_quarantine(
            repair, (struct location){folder->directory, stored, NULL, &probe}, folder->path);
    if (asprintf(&path, "%s/#%s", folder->path, stored) < 0) {
        path = NULL;
        return -ENOMEM;
    }
    return repair_report_failure(repair, path, result);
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

/* It is read first, because making the quarantine updates the root. */
static int keep_a_copy(struct repair *repair, const struct folder *folder,
                       const struct stored_file *directory)
{
    AUTO_FREE uint8_t *bytes = NULL;
    size_t size;

    TRY(read_as_stored(repair->volume, directory, &bytes, &size));
    TRY(repair_prepare(repair, folder->directory));
    return quarantine_hold_copy(&repair->quarantine, span_of(bytes, size), folder->path);
}

static int mend_if_need_be(struct repair *repair, const struct folder *folder,
                           struct children *children)
{
    struct repair_event event = {REPAIR_REBUILT, *folder->path ? folder->path : "/", .losses = 0};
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
    if ((event.losses & (LOSS(CHANGES) | LOSS(GROUP))) && !folder->directory->mine)
        return -EPERM;
    if (event.losses) {
        TRY(keep_a_copy(repair, folder, &children->probe));
        TRY(notes_record(repair, &event));
    } else {
        event.action = REPAIR_RECOUNTED;
    }
    if (went_back)
        TRY(mend_rollback(children, folder->directory));
    TRY(mend_folder(children, folder->directory));
    repair_tell(repair, &event);
    return 0;
}

static int walk_directory(struct repair *repair, struct folder *folder)
{
    SCOPED(children_close) struct children children = {0};
    struct stray_search stray_search = {repair, folder, &children};
    int result = children_load(&children, folder->directory);

    if (result == -EACCES) {
        repair->met_others = true;
        return 0;
    }
    TRY(result);
    result = mend_if_need_be(repair, folder, &children);
    TRY(repair_report_failure(repair, folder->path, result));
    if (result < 0 && !*folder->path)
        repair->quarantine.root_is_left = repair->rescue.root_is_left = true;
    for (size_t i = 0; i < children.count; i++)
        TRY(visit(repair, folder, &children.all[i], result < 0));
    if (result < 0)
        return 0;
    result = stored_list(repair->volume, &children.probe.fh, take_if_stray, &stray_search);
    repair->met_others |= result == -EACCES;
    return result == -EACCES ? 0 : result;
}

static int set_path(struct folder *folder)
{
    folder->path = folder->node.path_length ? walker_path(&folder->node) : strdup("");
    return folder->path ? 0 : -ENOMEM;
}

/*
 * A directory is finished before any below it is begun, so that its entries are probed soon after
 * they are read. So this gives no child, and note_directory enters them.
 */
static int next(void *repair, struct walker_node *node, struct walker_node **child)
{
    struct folder *folder = (struct folder *)node;

    (void)child;
    TRY(set_path(folder));
    const int result = repair_report_failure(repair, folder->path, walk_directory(repair, folder));

    free(TAKE(folder->path)); /* or a deep tree would keep one for every level */
    return result;
}

static void clear(void *repair, struct walker_node *node)
{
    struct folder *folder = (struct folder *)node;

    (void)repair;
    if (folder->directory)
        object_release(folder->directory);
    free(folder->path);
}

const struct walker_ops examine_ops = {sizeof(struct folder), next, .clear = clear};

static struct walker_node *tree_new(struct repair *repair, struct object *directory,
                                    const char *path)
{
    struct walker_node *node = walker_root(&repair->walker, path);

    if (node) {
        object_hold(directory);
        ((struct folder *)node)->directory = directory;
    }
    return node;
}

int examine_add_tree(struct repair *repair, struct object *directory, const char *path)
{
    AUTO(walker_release) struct walker_node *node = tree_new(repair, directory, path);

    return node ? walker_enter(node, directory->id) : -ENOMEM;
}

int examine_entry(struct repair *repair, struct object *directory, const char *folder,
                  const struct child *entry)
{
    AUTO(walker_release) struct walker_node *node = tree_new(repair, directory, folder);

    TRY(node ? set_path((struct folder *)node) : -ENOMEM);
    return visit(repair, (struct folder *)node, entry, false);
}
