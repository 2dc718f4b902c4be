/*
 * What becomes of each problem, and of what the quarantine holds. An entry is given up only once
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
    NAME_ID_BYTES = 8
};

static struct location location_of(const struct problem *problem,
                                   const struct stored_file *occupant)
{
    return (struct location){problem->directory, problem->entry.name.stored, &problem->entry,
                             occupant};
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
static int put_back(struct repair *repair, struct problem *problem, struct held *held)
{
    AUTO_FREE char *folder = strndup(problem->path, problem->entry.name.text - 1 - problem->path);
    struct problem *last = repair->problems ? repair->problems->prev : NULL;

    if (!folder)
        return -ENOMEM;
    TRY(move_stored(quarantine_location(&repair->quarantine, held), location_of(problem, NULL)));
    held->is_resolved = true;
    tell(repair, REPAIR_RESTORED, problem->path);
    TRY(examine_entry(repair, problem->directory, folder, &problem->entry));
    if (repair->problems && repair->problems->prev != last)
        repair->problems->prev->was_put_back = true;
    return 0;
}

/* Returns 1 if it tried any. */
static int put_back_all(struct repair *repair)
{
    struct problem *next;
    int tried = 0;

    for (struct problem *each = repair->problems; each; each = next) {
        struct held *held = quarantine_find_object(&repair->quarantine, &each->entry);

        next = each->next;
        if (!held || !each->is_missing || each->was_put_back || seen_find(repair, each->entry.id))
            continue;
        AUTO(problem_free) struct problem *problem = each;

        DL_DELETE(repair->problems, problem);
        TRY(repair_report_failure(repair, problem->path, put_back(repair, problem, held)));
        tried = 1;
    }
    return tried;
}

/* A name is used only for what nobody could take for the contents that belong under it. */
static char *path_in_rescue(const struct repair *repair, const struct held *held, bool by_name)
{
    const struct version *version = held->probe.version;
    const struct seen *seen = version ? seen_find(repair, version->object_id) : NULL;
    const char *folder = held->folder ? held->folder : "";
    char name[sizeof(quarantine_name)] = "#";
    char *suffix = name + 1 + (size_t)2 * NAME_ID_BYTES;

    if (held->is_copy)
        return path_join(folder, "#stored-directory");
    if (by_name && held->name)
        return path_join(folder, held->name);
    if (version)
        text_hex(version->object_id, NAME_ID_BYTES, name + 1);
    else
        memcpy(name + 1, held->stored + 1, suffix - (name + 1));
    /* A file may have lost thousands of names, too many to try a number for each. */
    if (seen && seen->inode == held->probe.stat.st_ino)
        (void)snprintf(suffix, name + sizeof name - suffix, "~%u", seen->names + 1);
    return path_join(folder, name);
}

static int publish(struct repair *repair, struct held *held, const char *path,
                   enum condition condition)
{
    AUTO(object_release) struct object *directory = NULL;
    SCOPED(destination_clear) struct destination destination = {0};

    TRY(open_rescue(repair));
    TRY(rescue_move_in(&repair->rescue, quarantine_location(&repair->quarantine, held), path,
                       &destination));
    repair_tell(repair, &(struct repair_event){held->is_copy ? REPAIR_KEPT : REPAIR_FOUND, path,
                                               .saved_as = destination.path});
    TRY(seen_count(repair, &held->probe, destination.path, condition));
    if (!S_ISDIR(held->probe.stat.st_mode))
        return 0;
    TRY(stored_adopt(repair->volume, &held->probe, &directory));
    object_set_name(directory, destination.directory, &(struct dir_name){.text = destination.name});
    return examine_add_tree(repair, directory, destination.path);
}

static int keep(struct repair *repair, struct held *held, const char *path)
{
    TRY(quarantine_keep_held(&repair->quarantine, held));
    tell(repair, REPAIR_KEPT, path);
    return 0;
}

static bool needs_renewal(const struct repair *repair, const struct held *held)
{
    const struct version *version = held->probe.version;

    return !version || seen_find(repair, version->object_id) || !version->meta.stat.st_nlink;
}

/* A directory with no header of its own gets an empty one, and the walk finds its children. */
static int resolve_held_directory(struct repair *repair, struct held *held, const char *path)
{
    if (needs_renewal(repair, held)) {
        const int is_owned = stored_ask_owned(repair->volume, &held->probe);

        if (is_owned <= 0)
            return is_owned ?: keep(repair, held, path);
        TRY(stored_renew(repair->volume, &held->probe, NULL, NULL));
        held->was_renewed = true;
    }
    return publish(repair, held, path, CONDITION_SOUND);
}

/* Saves what it can of the occupant, and then keeps that. */
static int salvage(struct repair *repair, struct location location, const char *path,
                   enum condition condition)
{
    struct repair_event event = {REPAIR_SAVED, path,
                                 .losses = condition == CONDITION_ROLLED_BACK ? LOSS(CHANGES) : 0};
    SCOPED(destination_clear) struct destination destination = {0};
    int result = open_rescue(repair);

    if (result == 0)
        result = salvage_file(&repair->rescue, location.occupant,
                              !location.entry || condition == CONDITION_ROLLED_BACK, &event,
                              &destination);
    SCOPED(stretches_clear) __attribute__((unused)) struct stretches lost = event.lost;

    TRY(result);
    result = quarantine_keep(&repair->quarantine, location);
    if (result == 0)
        repair_tell(repair, &event);
    else if (event.saved_as && (result == REPAIR_CHANGED || result == -EACCES || result == -EPERM))
        TRY(rescue_remove(&repair->rescue, &destination));
    return result;
}

static int resolve_held_file(struct repair *repair, struct held *held, const char *path)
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
    result = salvage(repair, quarantine_location(&repair->quarantine, held), path, condition);
    if (result != -EKEYREJECTED)
        return result;
    /* It fails where it is damaged, wherever it lies. */
    return seen ? keep(repair, held, path) : publish(repair, held, path, condition);
}

static int resolve_held(struct repair *repair, struct held *held)
{
    const bool is_directory = S_ISDIR(held->probe.stat.st_mode);
    AUTO_FREE char *path = path_in_rescue(
        repair, held, is_directory ? needs_renewal(repair, held) : !held->probe.version);

    if (!path)
        return -ENOMEM;
    held->is_resolved = true;
    /* It may have been sound when it was taken, and an older record still opens it. */
    if (held->is_inherited && held->probe.is_retired)
        return repair_report_failure(repair, path, VERDICT_RETIRED_EPOCH);
    return repair_report_failure(repair, path,
                                 is_directory ? resolve_held_directory(repair, held, path)
                                              : resolve_held_file(repair, held, path));
}

static int link_back(struct repair *repair, const struct problem *problem, struct seen *seen)
{
    AUTO(object_release) struct object *file = NULL;
    SCOPED(stored_clear) struct stored_file probe = {0};

    TRY(stored_probe(repair->volume, seen->fh, NULL, &probe));
    if (!stored_is(&probe, problem->entry.id, problem->entry.type))
        return REPAIR_CHANGED;
    TRY(stored_adopt(repair->volume, &probe, &file));
    TRY(move_link(location_of(problem, NULL), file));
    seen->names++;
    seen->generation++;
    tell(repair, REPAIR_RESTORED, problem->path);
    return 0;
}

static bool lost_only_its_body(const struct problem *problem)
{
    return S_ISDIR(problem->entry.type) && problem->occupant && problem->occupant->was_renewed;
}

static int resolve_missing(struct repair *repair, const struct problem *problem)
{
    struct repair_event event = {REPAIR_REMOVED, problem->path, .losses = 0};
    struct seen *seen = seen_find(repair, problem->entry.id);
    struct store *store = &repair->volume->store;

    TRY(store->ops->access(store, &problem->directory->base, W_OK));
    if (seen && seen->fh && seen->condition < CONDITION_DAMAGED && seen->names < seen->links)
        return link_back(repair, problem, seen);
    if (repair->met_failure && !(seen && seen->condition >= CONDITION_DAMAGED))
        return REPAIR_UNSEARCHED;
    if (!seen)
        event.losses = lost_only_its_body(problem) ? LOSS(NAMES) | LOSS(XATTRS) : LOSS(CONTENTS);
    TRY(location_confirm(location_of(problem, NULL)));
    if (!rescue_depends_on(&repair->rescue, problem->path))
        TRY(open_rescue(repair));
    TRY(notes_record(repair, &event));
    TRY(move_drop_entry(location_of(problem, NULL)));
    repair_tell(repair, &event);
    return 0;
}

static int resolve_damaged(struct repair *repair, const struct problem *problem)
{
    SCOPED(stored_clear) struct stored_file probe = {0};
    struct nfs_fh fh = object_handle(problem->directory);
    struct seen *seen = seen_find(repair, problem->entry.id);
    enum condition condition = seen->condition;

    TRY(stored_probe(repair->volume, &fh, problem->entry.name.stored, &probe));
    if (!stored_is(&probe, problem->entry.id, problem->entry.type))
        return REPAIR_CHANGED;
    /* Somebody may have written over the damage. */
    if (probe.version->generation != seen->generation)
        TRY(repair_assess(repair, &probe, &condition));
    if (condition < CONDITION_DAMAGED)
        return 0;
    if (!stored_is_mine(repair->volume, &probe) && !problem->directory->mine)
        return -EPERM;
    TRY(repair_prepare(repair, problem->directory));
    if (!seen->salvaged) {
        TRY(salvage(repair, location_of(problem, &probe), problem->path, condition));
        seen->salvaged = true;
        return 0;
    }
    TRY(quarantine_keep(&repair->quarantine, location_of(problem, &probe)));
    tell(repair, REPAIR_REMOVED, problem->path);
    return 0;
}

static int resolve_problems(struct repair *repair, bool only_above_rescue)
{
    struct problem *next;

    for (struct problem *each = repair->problems; each; each = next) {
        next = each->next;
        if (only_above_rescue &&
            !(each->is_missing && rescue_depends_on(&repair->rescue, each->path)))
            continue;
        AUTO(problem_free) struct problem *problem = each;

        DL_DELETE(repair->problems, problem);
        TRY(repair_report_failure(repair, problem->path,
                                  problem->is_missing ? resolve_missing(repair, problem)
                                                      : resolve_damaged(repair, problem)));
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
static int resolve_directories(struct repair *repair)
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
        TRY(resolve_problems(repair, true));
        for (held = done ? done->next : repair->quarantine.all; held; held = held->next)
            if (!held->is_resolved && S_ISDIR(held->probe.stat.st_mode))
                break;
        if (!held)
            return 0;
        TRY(resolve_held(repair, held));
        done = held;
    }
}

int resolve_all(struct repair *repair)
{
    struct held *held;

    TRY(resolve_directories(repair));
    DL_FOREACH (repair->quarantine.all, held)
        if (!held->is_resolved && held->probe.version)
            TRY(resolve_held(repair, held));
    TRY(resolve_problems(repair, false));
    DL_FOREACH (repair->quarantine.all, held)
        if (!held->is_resolved)
            TRY(resolve_held(repair, held));
    for (const struct seen *seen = repair->seen; seen; seen = seen->hh.next)
        if (seen->fh && seen->names != seen->links && seen->condition < CONDITION_DAMAGED)
            TRY(repair_report_failure(repair, seen->path, recount(repair, seen)));
    if (repair->rescue.unlogged)
        TRY(repair_report_failure(repair, "", open_rescue(repair)));
    return repair_report_failure(repair, "/#" QUARANTINE_NAME, notes_drop(repair));
}
