/*
 * What becomes of unsettled entries, and of what the attic holds. An entry is given up only once
 * every directory has been walked, since its object may turn up in any of them. A loss is written
 * down, and what can be saved is saved, before the transaction that hides the damage.
 */
#include "tools/repair/state.h"

#include "client-module/volume/read/strays.h"
#include "client-module/volume/update/txn.h"
#include "common/clock.h"
#include "common/text.h"
#include "tools/repair/salvage.h"

#include <utlist.h>

enum {
    TITLE_ID_BYTES = 8
};

static struct end end_of(const struct task *task, const struct stored_file *occupant)
{
    return (struct end){task->directory, task->entry.name.stored, &task->entry, occupant};
}

static void tell(struct repair *repair, enum repair_action action, const char *path)
{
    repair_tell(repair, &(struct repair_event){action, path, .losses = 0});
}

/* Once lost+found can be reached, nothing is given up unless its loss can be written there. */
static int open_rescue(struct repair *repair)
{
    int result = rescue_open(&repair->rescue);

    return result == -EACCES || result == -EPERM ? -ENOTCONN : result;
}

/* The entry vouches for the id, so this is the same object, wherever the server had it. */
static int put_back(struct repair *repair, struct task *task, struct held *held)
{
    AUTO_FREE char *folder = strndup(task->path, task->entry.name.text - 1 - task->path);
    struct task *last = repair->unsettled ? repair->unsettled->prev : NULL;

    if (!folder)
        return -ENOMEM;
    TRY(move_stored(attic_end(&repair->attic, held), end_of(task, NULL)));
    held->settled = true;
    tell(repair, REPAIR_RESTORED, task->path);
    TRY(survey_entry(repair, task->directory, folder, &task->entry));
    if (repair->unsettled && repair->unsettled->prev != last)
        repair->unsettled->prev->was_put_back = true;
    return 0;
}

/* Returns 1 if it tried any. */
static int put_back_all(struct repair *repair)
{
    struct task *next;
    int tried = 0;

    for (struct task *each = repair->unsettled; each; each = next) {
        struct held *held = attic_find_object(&repair->attic, &each->entry);

        next = each->next;
        if (!held || !each->is_missing || each->was_put_back || seen_find(repair, each->entry.id))
            continue;
        AUTO(task_free) struct task *task = each;

        DL_DELETE(repair->unsettled, task);
        TRY(repair_excuse(repair, task->path, put_back(repair, task, held)));
        tried = 1;
    }
    return tried;
}

/* A name is used only for what nobody could take for the contents that belong under it. */
static char *title_of(const struct repair *repair, const struct held *held, bool by_name)
{
    const struct version *version = held->probe.version;
    const struct seen *seen = version ? seen_find(repair, version->object_id) : NULL;
    const char *folder = held->folder ? held->folder : "";
    char name[sizeof(attic_name)] = "#";
    char *end = name + 1 + (size_t)2 * TITLE_ID_BYTES;

    if (held->is_copy)
        return path_join(folder, "#stored-directory");
    if (by_name && held->name)
        return path_join(folder, held->name);
    if (version)
        text_hex(version->object_id, TITLE_ID_BYTES, name + 1);
    else
        memcpy(name + 1, held->stored + 1, end - (name + 1));
    /* A file may have lost thousands of names, too many to try a number for each. */
    if (seen && seen->inode == held->probe.stat.st_ino)
        (void)snprintf(end, name + sizeof name - end, "~%u", seen->names + 1);
    return path_join(folder, name);
}

static int publish(struct repair *repair, struct held *held, const char *path,
                   enum condition condition)
{
    AUTO(object_release) struct object *directory = NULL;
    SCOPED(spot_clear) struct spot spot = {0};

    TRY(open_rescue(repair));
    TRY(rescue_move_in(&repair->rescue, attic_end(&repair->attic, held), path, &spot));
    repair_tell(repair, &(struct repair_event){held->is_copy ? REPAIR_KEPT : REPAIR_FOUND, path,
                                               .saved_as = spot.path});
    TRY(seen_count(repair, &held->probe, spot.path, condition));
    if (!S_ISDIR(held->probe.stat.st_mode))
        return 0;
    TRY(stored_adopt(repair->volume, &held->probe, &directory));
    object_set_name(directory, spot.directory, spot.name);
    return survey_add_tree(repair, directory, spot.path);
}

static int keep(struct repair *repair, struct held *held, const char *path)
{
    TRY(attic_keep_held(&repair->attic, held));
    tell(repair, REPAIR_KEPT, path);
    return 0;
}

static bool needs_renewal(const struct repair *repair, const struct held *held)
{
    const struct version *version = held->probe.version;

    return !version || seen_find(repair, version->object_id) || !version->meta.stat.st_nlink;
}

/* A directory with no header of its own gets an empty one, and the walk finds its children. */
static int settle_held_directory(struct repair *repair, struct held *held, const char *path)
{
    if (needs_renewal(repair, held)) {
        if (held->probe.stat.st_uid != repair->attic.owner)
            return keep(repair, held, path);
        TRY(stored_renew(repair->volume, &held->probe, NULL, NULL));
        held->was_renewed = true;
    }
    return publish(repair, held, path, CONDITION_SOUND);
}

/* Saves what it can of the occupant, and then keeps that. */
static int salvage(struct repair *repair, struct end end, const char *path,
                   enum condition condition)
{
    struct repair_event event = {REPAIR_SAVED, path,
                                 .losses = condition == CONDITION_ROLLED_BACK ? LOSS(CHANGES) : 0};
    SCOPED(spot_clear) struct spot spot = {0};
    int result = open_rescue(repair);

    if (result == 0)
        result = salvage_file(&repair->rescue, end.occupant,
                              !end.entry || condition == CONDITION_ROLLED_BACK, &event, &spot);
    SCOPED(stretches_clear) __attribute__((unused)) struct stretches lost = event.lost;

    TRY(result);
    result = attic_keep(&repair->attic, end);
    if (result == 0)
        repair_tell(repair, &event);
    else if (event.saved_as && (result == REPAIR_CHANGED || result == -EACCES || result == -EPERM))
        TRY(rescue_remove(&repair->rescue, &spot));
    return result;
}

static int settle_held_file(struct repair *repair, struct held *held, const char *path)
{
    const struct version *version = held->probe.version;
    const struct seen *seen = version ? seen_find(repair, version->object_id) : NULL;
    enum condition condition;
    int result;

    if (!version)
        return keep(repair, held, path);
    if (seen && seen->inode == held->probe.stat.st_ino)
        return seen->condition < CONDITION_DAMAGED ? publish(repair, held, path, seen->condition)
                                                   : keep(repair, held, path);
    if (seen && seen->condition == CONDITION_SOUND && seen->generation >= version->generation)
        return keep(repair, held, path);
    TRY(repair_assess(repair, &held->probe, &condition));
    if (!seen && condition < CONDITION_DAMAGED && version->meta.stat.st_nlink)
        return publish(repair, held, path, condition);
    result = salvage(repair, attic_end(&repair->attic, held), path, condition);
    if (result != -EKEYREJECTED)
        return result;
    /* It fails where it is damaged, wherever it lies. */
    return seen ? keep(repair, held, path) : publish(repair, held, path, condition);
}

static int settle_held(struct repair *repair, struct held *held)
{
    const bool is_directory = S_ISDIR(held->probe.stat.st_mode);
    AUTO_FREE char *path =
        title_of(repair, held, is_directory ? needs_renewal(repair, held) : !held->probe.version);

    if (!path)
        return -ENOMEM;
    held->settled = true;
    /* It may have been sound when it was taken, and an older record still opens it. */
    if (held->is_inherited && held->probe.is_retired)
        return repair_excuse(repair, path, VERDICT_RETIRED_EPOCH);
    return repair_excuse(repair, path,
                         is_directory ? settle_held_directory(repair, held, path)
                                      : settle_held_file(repair, held, path));
}

static int link_back(struct repair *repair, const struct task *task, struct seen *seen)
{
    AUTO(object_release) struct object *file = NULL;
    SCOPED(stored_clear) struct stored_file probe = {0};

    TRY(stored_probe(repair->volume, seen->fh, NULL, &probe));
    if (!stored_is(&probe, task->entry.id, task->entry.type))
        return REPAIR_CHANGED;
    TRY(stored_adopt(repair->volume, &probe, &file));
    TRY(move_link(end_of(task, NULL), file));
    seen->names++;
    seen->generation++;
    tell(repair, REPAIR_RESTORED, task->path);
    return 0;
}

static bool lost_only_its_body(const struct task *task)
{
    return S_ISDIR(task->entry.type) && task->occupant && task->occupant->was_renewed;
}

static int settle_missing(struct repair *repair, const struct task *task)
{
    struct repair_event event = {REPAIR_REMOVED, task->path, .losses = 0};
    struct seen *seen = seen_find(repair, task->entry.id);
    struct store *store = &repair->volume->store;

    TRY(store->ops->access(store, &task->directory->base, W_OK));
    if (seen && seen->fh && seen->condition < CONDITION_DAMAGED && seen->names < seen->links)
        return link_back(repair, task, seen);
    if (repair->met_failure && !(seen && seen->condition >= CONDITION_DAMAGED))
        return REPAIR_UNSEARCHED;
    if (!seen)
        event.losses = lost_only_its_body(task) ? LOSS(NAMES) | LOSS(XATTRS) : LOSS(CONTENTS);
    TRY(end_confirm(end_of(task, NULL)));
    if (!rescue_depends_on(&repair->rescue, task->path))
        TRY(open_rescue(repair));
    TRY(notes_record(repair, &event));
    TRY(move_drop_entry(end_of(task, NULL)));
    repair_tell(repair, &event);
    return 0;
}

static int settle_damaged(struct repair *repair, const struct task *task)
{
    SCOPED(stored_clear) struct stored_file probe = {0};
    struct nfs_fh fh = object_handle(task->directory);
    struct seen *seen = seen_find(repair, task->entry.id);
    enum condition condition = seen->condition;

    TRY(stored_probe(repair->volume, &fh, task->entry.name.stored, &probe));
    if (!stored_is(&probe, task->entry.id, task->entry.type))
        return REPAIR_CHANGED;
    /* Somebody may have written over the damage. */
    if (probe.version->generation != seen->generation)
        TRY(repair_assess(repair, &probe, &condition));
    if (condition < CONDITION_DAMAGED)
        return 0;
    if (!stored_is_mine(repair->volume, &probe) && !task->directory->mine)
        return -EPERM;
    TRY(repair_prepare(repair, task->directory));
    if (!seen->salvaged) {
        TRY(salvage(repair, end_of(task, &probe), task->path, condition));
        seen->salvaged = true;
        return 0;
    }
    TRY(attic_keep(&repair->attic, end_of(task, &probe)));
    tell(repair, REPAIR_REMOVED, task->path);
    return 0;
}

static int settle_entries(struct repair *repair, bool only_above_rescue)
{
    struct task *next;

    for (struct task *each = repair->unsettled; each; each = next) {
        next = each->next;
        if (only_above_rescue &&
            !(each->is_missing && rescue_depends_on(&repair->rescue, each->path)))
            continue;
        AUTO(task_free) struct task *task = each;

        DL_DELETE(repair->unsettled, task);
        TRY(repair_excuse(repair, task->path,
                          task->is_missing ? settle_missing(repair, task)
                                           : settle_damaged(repair, task)));
    }
    return 0;
}

static int set_links(struct edit *edit, const void *argument)
{
    const struct seen *seen = argument;

    if (edit->view->version->generation != seen->generation)
        return REPAIR_CHANGED;
    edit->meta.stat.st_nlink = seen->names;
    return 0;
}

/* The walk can miss a name that is closed to it or on the move, so the server must agree. */
static int recount(struct repair *repair, const struct seen *seen)
{
    AUTO(object_release) struct object *file = NULL;
    SCOPED(stored_clear) struct stored_file probe = {0};

    TRY(stored_probe(repair->volume, seen->fh, NULL, &probe));
    if (!probe.version || memcmp(probe.version->object_id, seen->id, OBJECT_ID_BYTES) != 0 ||
        probe.stat.st_nlink != seen->names)
        return 0;
    TRY(stored_adopt(repair->volume, &probe, &file));
    TRY(txn_update(file, set_links, seen));
    tell(repair, REPAIR_RECOUNTED, seen->path);
    return 0;
}

/* Each may hold the objects of missing entries, or more strays. */
static int settle_directories(struct repair *repair)
{
    struct held *done = NULL;

    for (;;) {
        struct held *held;
        int tried;

        TRY(walker_run(&repair->walker));
        tried = put_back_all(repair);
        TRY(tried);
        if (tried)
            continue;
        TRY(settle_entries(repair, true));
        for (held = done ? done->next : repair->attic.all; held; held = held->next)
            if (!held->settled && S_ISDIR(held->probe.stat.st_mode))
                break;
        if (!held)
            return 0;
        TRY(settle_held(repair, held));
        done = held;
    }
}

int settle_all(struct repair *repair)
{
    struct held *held;

    TRY(settle_directories(repair));
    DL_FOREACH (repair->attic.all, held)
        if (!held->settled && held->probe.version)
            TRY(settle_held(repair, held));
    TRY(settle_entries(repair, false));
    DL_FOREACH (repair->attic.all, held)
        if (!held->settled)
            TRY(settle_held(repair, held));
    for (const struct seen *seen = repair->seen; seen; seen = seen->hh.next)
        if (seen->fh && seen->names != seen->links && seen->condition < CONDITION_DAMAGED)
            TRY(repair_excuse(repair, seen->path, recount(repair, seen)));
    if (repair->rescue.unlogged)
        TRY(repair_excuse(repair, "", open_rescue(repair)));
    return repair_excuse(repair, "/#" ATTIC_NAME, notes_drop(repair));
}
