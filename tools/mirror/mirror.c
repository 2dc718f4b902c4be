#include "tools/mirror/mirror.h"

#include "tools/mirror/ledgers.h"
#include "tools/mirror/report.h"
#include "tools/mirror/rules.h"
#include "tools/mirror/switch.h"
#include "tools/mirror/walk.h"

struct mirroring {
    struct work work;
    struct moment moment;
    struct ledgers ledgers;
    json_t *guarded; /* the keys of files that have rules */
};

static void run_clear(struct mirroring *run)
{
    sums_close(&run->work.sums);
    ledgers_clear(&run->ledgers);
    json_decref(run->guarded);
}

static void tick(void *argument)
{
    struct mirroring *run = argument;

    moment_renew(&run->moment);
    if (run->work.settings->progress)
        run->work.settings->progress(run->work.totals);
}

static int compare(struct mirroring *run)
{
    struct work *work = &run->work;

    work->doubts = false;
    work->failure = 0;
    work->totals->compared_all = !work->since;
    work->totals->compared = work->totals->fetched = 0;
    sums_close(&work->sums);
    TRY(sums_open(work->folder->staged, &work->sums));
    TRY(database_begin(work->folder->index));
    TRY(walk_snapshot(work, tick, run));
    return ledgers_judge(work, &run->ledgers);
}

/* The server's list of changes is only a hint, so a copy that does not add up gets a second try. */
static int stage(struct mirroring *run)
{
    struct work *work = &run->work;
    const struct mirror_settings *settings = work->settings;
    const struct index_state *state = &work->folder->state;

    work->checks_all =
        settings->checks_all || state->has_lost || (settings->keyring && !state->is_verified);
    if (!work->checks_all && !settings->accepts_restore && !run->ledgers.has_new_era)
        work->since = run->moment.base.number;
    const int result = compare(run);

    if (!work->since || !work->doubts)
        return result;
    (void)!database_end(work->folder->index, -ECANCELED);
    work->since = 0;
    return compare(run);
}

/* Such as a member who verifies the copy that a mirror keeps. */
static int check_not_narrower(const struct work *work, struct fault *fault)
{
    const int lacks_some =
        database_number(work->folder->index, "SELECT 1 FROM missing", NULL, &(int64_t){0});

    if (lacks_some > 0 && work->folder->state.is_by_mirror)
        return FAIL(fault, FAULT_DENIED,
                    "the role mirror has made the copy in %.400s, and you may not read all of the "
                    "volume, so the copy "
                    "stays as it is; run this as that user, or mirror into a new folder",
                    work->folder->path);
    return lacks_some;
}

static int copy_moment(struct mirroring *run, struct fault *fault)
{
    struct work *work = &run->work;
    struct mirror_folder *folder = work->folder;
    struct index_state state = folder->state;
    int64_t removed = 0;

    TRY(moment_take(work, &run->moment, fault));
    TRY(rules_list(work, &run->guarded, fault));
    TRY(ledgers_stage(work, moment_remote(&run->moment), &run->ledgers, fault));
    TRY(stage(run));
    const int has_findings = report_findings(work);

    if (has_findings)
        return has_findings;
    TRY(check_not_narrower(work, fault));
    TRY(rules_stage(work, &run->moment, run->guarded, fault));
    TRY(database_number(
        folder->index,
        "SELECT count(*) FROM names INDEXED BY changes WHERE change AND change = " REMOVED, NULL,
        &removed));
    state.snapshot = run->moment.snapshot.number;
    state.is_verified = work->settings->keyring;
    state.is_by_mirror |= work->settings->reads_all;
    state.has_lost = false;
    TRY(switch_commit(folder, state));
    TRY(switch_finish(folder, fault));
    work->totals->is_replaced = true;
    work->totals->removed = removed;
    work->totals->time = run->moment.snapshot.time;
    return report_missing(work);
}

static int explain(const struct work *work, int result, struct fault *fault)
{
    if (fault->kind != FAULT_NONE)
        return result;
    if (result == -ETIMEDOUT)
        return FAIL(fault, FAULT_UNREACHABLE,
                    "the server stopped answering; run this again, and it goes on from here");
    if (result == SERVER_DENIED)
        return FAIL(fault, FAULT_DENIED,
                    "the server refuses you what a copy needs, so the copy stays as it is; ask an "
                    "admin to see 'rtnfs key list', and the mode of the volume's root");
    if (result == SERVER_LOST)
        return FAIL(fault, FAULT_OTHER,
                    "the snapshot that was being copied has been deleted; run this again");
    if (result == SERVER_FAILED)
        return FAIL(fault, FAULT_OTHER,
                    "the server failed a call, or is too old to be mirrored; ask its administrator "
                    "to see its log");
    return mirror_folder_explain(work->folder, result, fault);
}

int mirror_run(const struct mirror_settings *settings, struct mirror_folder *folder,
               struct mirror_totals *totals, struct fault *fault)
{
    SCOPED(run_clear) struct mirroring run = {.work = {settings, folder, totals, .sums.fd = -1}};
    int result = ledgers_check_volume(&run.work, fault);

    if (result == 0) {
        result = copy_moment(&run, fault);
        moment_end(&run.work, &run.moment);
    }
    return result < 0 ? explain(&run.work, result, fault) : 0;
}
