#include "tools/repair/state.h"

#include "client-module/volume/ledger_check.h"

#include <utlist.h>

int problem_add(struct repair *repair, struct object *directory, const char *path,
                const struct child *entry, struct problem **out)
{
    AUTO_FREE struct problem *problem = calloc(1, sizeof *problem);

    if (!problem)
        return -ENOMEM;
    problem->path = strdup(path);
    if (!problem->path)
        return -ENOMEM;
    problem->entry = *entry;
    problem->entry.name.text = strrchr(problem->path, '/') + 1;
    object_hold(directory);
    problem->directory = directory;
    DL_APPEND(repair->problems, problem);
    *out = TAKE(problem);
    return 0;
}

void problem_free(struct problem *problem)
{
    object_release(problem->directory);
    free(problem->path);
    free(problem);
}

static void free_problems(struct problem *list)
{
    struct problem *problem;
    struct problem *next;

    DL_FOREACH_SAFE (list, problem, next)
        problem_free(problem);
}

void repair_close(struct repair *repair)
{
    struct seen *seen = repair->seen;

    HASH_CLEAR(hh, repair->seen);
    for (struct seen *next; seen; seen = next) {
        next = seen->hh.next;
        free(seen->path);
        free(seen->fh);
        free(seen);
    }
    walker_close(&repair->walker);
    free_problems(repair->problems);
    rescue_close(&repair->rescue);
    quarantine_close(&repair->quarantine);
    if (repair->volume)
        repair->volume->store.ops->free(&repair->volume->store);
}

struct seen *seen_find(const struct repair *repair, const uint8_t id[OBJECT_ID_BYTES])
{
    struct seen *seen;

    HASH_FIND(hh, repair->seen, id, OBJECT_ID_BYTES, seen);
    return seen;
}

static struct seen *seen_new(struct repair *repair, const struct stored_file *probe,
                             enum condition condition)
{
    AUTO_FREE struct seen *seen = malloc(sizeof *seen);

    if (!seen)
        return NULL;
    *seen = (struct seen){
        .inode = probe->stat.st_ino,
        .generation = probe->version->generation,
        .links = probe->version->meta.stat.st_nlink,
        .condition = condition,
    };
    memcpy(seen->id, probe->version->object_id, OBJECT_ID_BYTES);
    HASH_ADD(hh, repair->seen, id, OBJECT_ID_BYTES, seen);
    if (repair->observer.progress)
        repair->observer.progress(repair->observer.context, HASH_COUNT(repair->seen));
    return seen->hh.tbl ? TAKE(seen) : NULL;
}

int seen_count(struct repair *repair, const struct stored_file *probe, const char *path,
               enum condition condition)
{
    struct seen *seen = seen_find(repair, probe->version->object_id);

    if (!seen)
        seen = seen_new(repair, probe, condition);
    if (!seen)
        return -ENOMEM;
    seen->names++;
    if (seen->fh || S_ISDIR(probe->stat.st_mode) || (seen->names == 1 && seen->links == 1))
        return 0;
    seen->path = strdup(path);
    seen->fh = malloc(sizeof *seen->fh);
    if (!seen->path || !seen->fh)
        return -ENOMEM;
    *seen->fh = probe->fh;
    return 0;
}

int repair_went_back(struct repair *repair, const struct stored_file *probe)
{
    SCOPED(stored_clear) struct stored_file again = {0};
    const struct ledger_entry found = freshness_entry(probe->version);
    struct published *published = repair->volume->published;
    struct published_entry latest;
    struct ledger_entry held;

    TRY(ledger_recall(published_ledger(published), found.id, &held));
    TRY(published_recall(published, found.id, &latest));
    if (freshness_judge(&held, &found) == VERDICT_SOUND &&
        freshness_judge_published(&latest, &found) == VERDICT_SOUND)
        return 0;
    /* A mount on this machine may have changed it since the probe. */
    TRY(stored_probe(repair->volume, &probe->fh, NULL, &again));
    return memcmp(again.digest, probe->digest, DIGEST_BYTES) == 0;
}

int repair_assess(struct repair *repair, const struct stored_file *probe, enum condition *out)
{
    SCOPED(inspection_close) struct inspection inspection = {0};
    int result = repair_went_back(repair, probe);

    *out = CONDITION_ROLLED_BACK;
    if (result)
        return result < 0 ? result : 0;
    result = inspection_run(&inspection, repair->volume, probe);
    if (result != REPAIR_CHANGED)
        TRY(result);
    repair->met_others |= inspection.closed;
    if (inspection_found_damage(&inspection))
        *out = CONDITION_DAMAGED;
    else
        *out = result < 0 || inspection.closed ? CONDITION_UNCHECKED : CONDITION_SOUND;
    return 0;
}

int repair_prepare(struct repair *repair, struct object *directory)
{
    struct store *store = &repair->volume->store;
    int result;

    TRY(store->ops->access(store, &directory->base, W_OK | X_OK));
    result = quarantine_make(&repair->quarantine);
    return result == -EACCES || result == -EPERM ? -ENOTCONN : result;
}

void repair_tell(struct repair *repair, const struct repair_event *event)
{
    struct repair_event told = *event;

    if (!*told.path)
        told.path = "/";
    repair->observer.done(repair->observer.context, &told);
}

static const char *reason_for(int result)
{
    switch (-result) {
    case EACCES:
    case EPERM:
        return "you may not change it; have its owner, or that of its directory, run the repair";
    case ENOTCONN:
        return "you may not make " LOST_AND_FOUND
               "; have the owner of the volume's root run the repair first";
    case EKEYREJECTED:
        return "it has ranges that are sealed, or closed to you; copy what you need, and delete it";
    case E2BIG:
        return "there are too many stored files for one run; run the repair again";
    case EPROTONOSUPPORT:
        return "it is in a newer format; upgrade rtnfs";
    case -REPAIR_UNREADABLE:
        return "the server could not read it; check the server's disk, and run the repair again";
    case -REPAIR_UNSEARCHED:
        return "it may lie in what the server failed to read; mend that, and run the repair again";
    case -VERDICT_LATER_EPOCH:
        return "its key is later than the volume's record; restore the newest " VOLUME_RECORD_NAME
               ", and run the repair again";
    case -VERDICT_RETIRED_EPOCH:
        return "its key was retired before a repair gave it back; use 'rtnfs decrypt' on a copy of "
               "the volume with an older " VOLUME_RECORD_NAME;
    default:
        return "the server failed or refused; see its log, and run the repair again";
    }
}

static bool is_failure(int result)
{
    return result == -EIO || result == REPAIR_UNREADABLE;
}

int repair_report_failure(struct repair *repair, const char *path, int result)
{
    static const int fatal[] = {ETIMEDOUT, ENOMEM, ENOSPC, EDQUOT, EROFS, ENOKEY, EKEYREVOKED};

    for (size_t i = 0; i < COUNT_OF(fatal); i++)
        if (result == -fatal[i])
            return result;
    /* If any damage is left after all, the closing check finds it. */
    if (result >= 0 || result == REPAIR_CHANGED || result == -ENOENT || result == -ESTALE)
        return 0;
    repair->met_others |= result == -EACCES || result == -EPERM;
    repair->met_failure |= is_failure(result);
    repair_tell(repair, &(struct repair_event){REPAIR_LEFT, path, .reason = reason_for(result),
                                               .server_failed = is_failure(result)});
    return 0;
}
