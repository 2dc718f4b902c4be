#include "ganesha-fsal/journal/recover.h"

#include "ganesha-fsal/journal/logfile.h"
#include "ganesha-fsal/journal/replay.h"

#include <utlist.h>

struct step {
    struct span record;
    uint64_t *dead_from; /* for each of its objects */
    struct step *prev, *next;
};

struct server_plan {
    struct log_head head;
    struct step *steps;
    int count;
    struct locator locator;
};

static void plan_close(struct server_plan *plan)
{
    struct step *step, *next;

    DL_FOREACH_SAFE (plan->steps, step, next) {
        gsh_free(step->dead_from);
        gsh_free(step);
    }
    locator_clear(&plan->locator);
}

static int locate_all(struct server_plan *plan, bool searched)
{
    locator_clear(&plan->locator);
    plan->locator.searched = searched;
    for (const struct step *step = plan->steps; step; step = step->next) {
        SCOPED(redo_clear) struct redo redo = {0};

        TRY(redo_decode(step->record, &redo));
        for (unsigned i = 0; i < redo.object_count; i++)
            TRY(locator_add(&plan->locator, &redo.objects[i]));
    }
    return 0;
}

static int find_objects(const struct recovery *recovery, struct server_plan *plan,
                        struct fault *fault)
{
    struct wire_handle root;

    TRY(below_wire(recovery->root, &root));
    /* A copy's hints could lead to the original's files. */
    if (span_equal(plan->head.root, wire_span(&root)))
        TRY(locate_all(plan, false));
    if (locator_found_any(&plan->locator))
        return 0;
    LogEvent(COMPONENT_FSAL, "searching the export for the objects in its log");
    TRY(locate_all(plan, true));
    return locator_search(&plan->locator, recovery->root, fault);
}

static int add_step(struct server_plan *plan, struct span record)
{
    struct step *step = gsh_calloc(1, sizeof *step);
    SCOPED(redo_clear) struct redo redo = {0};

    step->record = record;
    DL_APPEND(plan->steps, step);
    plan->count++;
    return redo_decode(record, &redo);
}

/* With -EBADMSG, the scan's offset is at or just after the damage. */
static int read_log(const struct recovery *recovery, struct server_plan *plan,
                    struct log_scan *scan)
{
    struct span record;
    int result;

    TRY(log_head_decode(recovery->file, &plan->head));
    *recovery->salt = plan->head.salt;
    *scan = log_scan_of(recovery->file, &plan->head);
    while ((result = log_scan_next(scan, &record)) > 0)
        TRY(add_step(plan, record));
    return result;
}

static int read_log_or_explain(const struct recovery *recovery, struct server_plan *plan,
                               struct fault *fault)
{
    struct log_scan scan = {0};
    int result = read_log(recovery, plan, &scan);

    if (result == -EPROTONOSUPPORT)
        return FAIL(fault, FAULT_OTHER,
                    "the log %s/" LOG_NAME " is from a later version of rtnfs; start the server "
                    "with that one",
                    recovery->folder);
    if (result == -EBADMSG)
        return FAIL(fault, FAULT_OTHER,
                    "the log %s/" LOG_NAME " is damaged near byte %zu, and nothing has been "
                    "changed; restore the server's folder from a backup, or move the log away to "
                    "give up its transactions and then run `rtnfs verify` on each volume",
                    recovery->folder, scan.offset);
    return result;
}

/*
 * Going backwards, finds from which offset a later record has made each body's bytes dead. Blocks
 * that bypassed the log may lie there now, and space that a cut gave up may be somebody else's.
 */
static int find_dead_places(struct server_plan *plan, struct step *step)
{
    SCOPED(redo_clear) struct redo redo = {0};

    TRY(redo_decode(step->record, &redo));
    step->dead_from = gsh_calloc(redo.object_count, sizeof *step->dead_from);
    for (unsigned i = 0; i < redo.object_count; i++) {
        struct located object;

        TRY(locator_look_up(&plan->locator, &redo.objects[i], &object));
        struct known *known = object.known;
        step->dead_from[i] = known->dead_from;
        known->dead_from = MIN(known->dead_from, redo.objects[i].direct_from);
        /* Only a record that can no longer be refused is sure to cut. */
        if (redo.kind == NAME_NONE && redo.object_count == 1 &&
            known->stored_generation >= object.header.generation)
            known->dead_from = MIN(known->dead_from, body_bytes_allowed(&object.header));
    }
    return 0;
}

static int replay_all(const struct recovery *recovery, struct server_plan *plan)
{
    for (struct step *step = plan->steps; step; step = step->next) {
        SCOPED(redo_clear) struct redo redo = {0};
        uint8_t volume_id[VOLUME_ID_BYTES];

        TRY(redo_decode(step->record, &redo));
        TRY(redo_volume_id(&redo, volume_id));
        const int stands = replay(recovery, &plan->locator, &redo, step->dead_from);

        TRY(stands);
        if (!stands)
            continue;
        numbers_note(recovery->numbers, &redo.number);
        accounts_replay(recovery->accounts, plan->head.salt, volume_id, redo.charge);
    }
    return 0;
}

int recover(const struct recovery *recovery, struct fault *fault)
{
    SCOPED(plan_close) struct server_plan plan = {0};

    TRY(read_log_or_explain(recovery, &plan, fault));
    if (!plan.steps)
        return 0;
    TRY(find_objects(recovery, &plan, fault));
    struct step *step = plan.steps;
    do {
        step = step->prev;
        TRY(find_dead_places(&plan, step));
    } while (step != plan.steps);

    disk_borrow_spare(recovery->disk);
    int result = replay_all(recovery, &plan);
    disk_return_spare(recovery->disk);
    TRY(result);
    LogEvent(COMPONENT_FSAL, "recovered %d transactions from the log", plan.count);
    return plan.count;
}
