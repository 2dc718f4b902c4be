/* rtnfs verify: reads a whole volume, lists what is damaged, and on request repairs it. */
#include "cli/command.h"
#include "cli/mount_options.h"
#include "cli/options.h"
#include "cli/snapshot/keeper.h"
#include "cli/verify_report.h"
#include "client-module/share/share.h"
#include "client-module/volume/snapshot/remote.h"
#include "client-module/volume/snapshot/store.h"
#include "common/clock.h"
#include "common/log.h"
#include "keymgmt/revision.h"
#include "tools/ledger/acceptance.h"

#include <inttypes.h>
#include <string.h>

enum {
    CACHE_BYTES = 64 << 20
};

struct request {
    struct share share;
    const char *snapshot; /* or NULL */
    bool as_json;
    bool repair;
    bool discard;
};

/* job is "the check" or the like. */
static int explain_stop(struct nfs_client *client, const char *job, int result, struct fault *fault)
{
    struct nfs_status status;

    report_erase_progress();
    if (result >= 0 || fault->kind != FAULT_NONE)
        return result;
    nfs_client_status(client, &status);
    if (result == -EPROTONOSUPPORT)
        return FAIL(fault, FAULT_OTHER, "the volume's root is in a newer format; upgrade rtnfs");
    if (result == STORE_DAMAGED)
        return FAIL(fault, FAULT_INTEGRITY,
                    "%s is incomplete: it met damage; run 'rtnfs verify --repair'", job);
    if (result == -EDQUOT)
        return FAIL(
            fault, FAULT_OTHER,
            "%s is incomplete: the volume has reached its quota; delete some files, or have "
            "the server's administrator raise it with 'rtnfs server quota', and run it again",
            job);
    if (result == -EROFS)
        return FAIL(fault, FAULT_DENIED,
                    "%s is incomplete: the volume takes no writes; see 'rtnfs ledger accept', and "
                    "the server's log",
                    job);
    if (result == -ENOSPC)
        return FAIL(fault, FAULT_OTHER,
                    "%s is incomplete: the server has no room; free some, and run it again", job);
    if (result == -EIO)
        return FAIL(fault, FAULT_OTHER,
                    "%s is incomplete: the server failed a call; see its log, and run it again",
                    job);
    if (result != -ETIMEDOUT)
        return FAIL(fault, result == -EACCES || result == -EPERM ? FAULT_DENIED : FAULT_OTHER,
                    "%s is incomplete: %s; see the server's log", job, strerror(-result));
    if (status.last_fault.kind == FAULT_NONE)
        return FAIL(fault, FAULT_UNREACHABLE,
                    "%s is incomplete: the server stopped answering; check the network", job);
    return FAIL(fault, status.last_fault.kind, "%s is incomplete: %.900s", job,
                status.last_fault.text);
}

static int check(struct store *store, struct report *report, struct fault *fault)
{
    struct ledger *ledger = volume_ledger(store);
    struct verify_totals *totals = &report->totals;

    TRY(ledger_walk_begin(ledger, fault));
    report->store = store;
    TRY(explain_stop(store->client, "the check",
                     verify_store(store, report_verify_observer(report), totals), fault));
    /* What cannot be compared with the ledger is left unchecked, through no fault of the server's.
     */
    if (totals->findings[VERIFY_UNCHECKED]) {
        *fault = ledger_trouble(ledger);
        if (fault->kind != FAULT_NONE)
            return -ECANCELED;
    }
    TRY(explain_stop(store->client, "the check", repair_count_held(store, &report->held), fault));
    report->complete = !totals->findings[VERIFY_UNCHECKED];
    if (!report->complete || !totals->met_all || report->held || totals->findings[VERIFY_DAMAGED])
        return 0;
    return ledger_walk_end(ledger, &report->forgotten, fault);
}

static int open_snapshot(struct store *live, const char *name, struct store **out,
                         struct fault *fault)
{
    SCOPED(snapshot_list_clear) struct snapshot_list list = {0};
    int result = snapshots_fetch(live, &list);
    const struct snapshot *found = snapshot_list_find(&list, name);

    TRY(keeper_explain(result, fault));
    if (found && found->is_foreign)
        return FAIL(fault, FAULT_WRONG_KEY,
                    "snapshot '%s' is under keys that a rollback has undone; to read it, roll back "
                    "to it, or use 'rtnfs decrypt --snapshot'",
                    name);
    result = found ? shown_snapshot_open((struct snapshot_opening){live, .snapshot = found}, out)
                   : -ENOENT;
    if (result == -ENOENT)
        return FAIL(fault, FAULT_OTHER,
                    "the volume has no snapshot '%s'; see 'rtnfs snapshot list'", name);
    if (result == STORE_DAMAGED)
        return FAIL(fault, FAULT_INTEGRITY, "snapshot '%s' is damaged at its root; use another",
                    name);
    return result;
}

/* Its own published ledger stands in for this machine's, which it never feeds. */
static int check_snapshot(struct store *live, const char *name, struct report *report,
                          struct fault *fault)
{
    struct store *store = NULL;
    const int opened = open_snapshot(live, name, &store, fault);

    if (!store)
        return explain_stop(live->client, "the check", opened, fault);
    report->store = store;
    const int result = verify_store(store, report_verify_observer(report), &report->totals);

    store->ops->free(store);
    TRY(explain_stop(live->client, "the check", result, fault));
    /* Whatever was deleted under the walk has been passed over. */
    TRY(explain_stop(live->client, "the check", open_snapshot(live, name, &store, fault), fault));
    store->ops->free(store);
    report->complete = !report->totals.findings[VERIFY_UNCHECKED];
    return 0;
}

static int judge_state(const struct request *request, const struct report *report,
                       struct fault *fault)
{
    const uint64_t *findings = report->totals.findings;

    if (findings[VERIFY_DAMAGED] && request->snapshot)
        return FAIL(fault, FAULT_INTEGRITY,
                    "damaged paths in the snapshot: %" PRIu64
                    "; take them from another, or from a backup",
                    findings[VERIFY_DAMAGED]);
    if (findings[VERIFY_DAMAGED] && request->repair)
        return FAIL(fault, FAULT_INTEGRITY, "damaged paths after the repair: %" PRIu64 "; %s",
                    findings[VERIFY_DAMAGED],
                    report->left ? "see why they were left" : "run it again, or delete them");
    if (report->rollbacks)
        return FAIL(fault, FAULT_INTEGRITY,
                    "damaged paths: %" PRIu64 ", of which rolled back: %" PRIu64
                    "; after a deliberate restore run 'rtnfs ledger accept', or else save what is "
                    "left with --repair",
                    findings[VERIFY_DAMAGED], report->rollbacks);
    if (findings[VERIFY_DAMAGED])
        return FAIL(fault, FAULT_INTEGRITY,
                    "damaged paths: %" PRIu64
                    "; restore them from a backup, or save what is left with --repair",
                    findings[VERIFY_DAMAGED]);
    if (findings[VERIFY_UNCHECKED])
        return FAIL(
            fault, FAULT_OTHER,
            "the check is incomplete: paths that could not be read, and may be sound: %" PRIu64
            "; see the server's log, and run it again",
            findings[VERIFY_UNCHECKED]);
    if (report->failures)
        return FAIL(
            fault, FAULT_OTHER,
            "the repair is incomplete: paths that the server failed to read or change: %" PRIu64
            "; see its log, and run the repair again",
            report->failures);
    if (report->held && !report->left)
        return FAIL(fault, FAULT_OTHER,
                    "a repair is not finished, and holds objects that no mount shows: %" PRIu64
                    "; run 'rtnfs verify --repair'",
                    report->held);
    if (findings[VERIFY_DENIED] || findings[VERIFY_SEALED])
        return FAIL(fault, FAULT_DENIED,
                    "no damage found, but paths that you may not read in full: %" PRIu64
                    "; have their owners run 'rtnfs verify'",
                    findings[VERIFY_DENIED] + findings[VERIFY_SEALED]);
    if (report->left)
        return FAIL(fault, FAULT_DENIED,
                    "no damage is left, but stored files that could not be moved: %" PRIu64
                    "; see why they were left",
                    report->left);
    return 0;
}

/* A loss outranks whatever else kept the command from succeeding. */
static int conclude(const struct request *request, struct report *report, struct fault *fault)
{
    struct fault state = {0};
    const int result = judge_state(request, report, &state);

    report->is_sound = result == 0;
    if (!report->losses || state.kind == FAULT_INTEGRITY) {
        *fault = state;
        return result;
    }
    return FAIL(fault, FAULT_INTEGRITY,
                "%.600s%spaths of which something was lost: %" PRIu64
                "; restore them from a backup, or see what was saved in lost+found",
                state.text, result < 0 ? "; " : "", report->losses);
}

/* What only it knew is lost with it. */
static int renew_published(const struct share *share, const struct keyring *keyring,
                           struct report *report, struct fault *fault)
{
    const struct repair_observer observer = report_repair_observer(report);
    uint64_t count;

    if (revision_require_admin(keyring, fault) < 0)
        return FAIL(fault, FAULT_INTEGRITY,
                    "nothing was repaired, since only an admin can start the published ledger "
                    "afresh; have one run 'rtnfs verify --repair'");
    TRY(acceptance_void(share->published, 0, &count, fault));
    observer.done(observer.context, &(struct repair_event){REPAIR_REBUILT, "/#" PUBLISHED_NAME,
                                                           .losses = LOSS(CONTENTS)});
    return 0;
}

/* The check stands without it. A fork that it meets is among the findings. */
static void publish_all(struct published *published)
{
    struct fault fault;
    uint64_t count;

    if (acceptance_publish_all(published, &count, &fault) < 0)
        log_warning("%s", fault.text);
}

static int verify(struct request *request, struct report *report, struct fault *fault)
{
    const struct store_settings settings = {.actimeo_ns = 60 * NS_PER_S,
                                            .cache_bytes = CACHE_BYTES};
    struct share *share = &request->share;
    const char *name = share_volume_name(share);
    AUTO(keyring_free) struct keyring *keyring = NULL;
    AUTO_FREE uint8_t *record = NULL;
    struct store *store;
    size_t size;
    int result;

    TRY(share_connect(share, fault));
    share->depth = PUBLISHED_UNCACHED;
    share->bears_damage = request->repair;
    TRY(share_unlock(share, &keyring, &record, &size, fault));
    if (published_is_refused(share->published))
        TRY(renew_published(share, keyring, report, fault));
    if (request->repair)
        TRY(explain_stop(share->client, "the repair",
                         repair_volume(share_remote(share), keyring, share->published,
                                       report_repair_observer(report), fault),
                         fault));
    if (request->discard)
        TRY(explain_stop(share->client, "discarding",
                         repair_discard(share_remote(share), keyring, share->published,
                                        &report->discarded, fault),
                         fault));
    TRY(volume_open(share->client, name, keyring, share->published, &settings, &store, fault));
    result = request->snapshot ? check_snapshot(store, request->snapshot, report, fault)
                               : check(store, report, fault);
    store->ops->free(store);
    TRY(result);
    if (!request->snapshot)
        publish_all(share->published);
    return conclude(request, report, fault);
}

static int verify_and_report(struct request *request, struct fault *fault)
{
    SCOPED(report_close) struct report report = {0};
    int result = report_open(&report, request->as_json);

    if (result == 0)
        result = verify(request, &report, fault);
    share_clear(&request->share);
    if (report_finish(&report, result < 0 ? fault : NULL) < 0)
        return FAIL(fault, FAULT_OTHER, "out of memory for the report; run it without --json");
    return result;
}

int command_verify(int argc, char **argv, struct fault *fault)
{
    struct request request = {0};
    struct mount_options options = {.share = &request.share, .port_only = true};
    const struct option_spec specs[] = {
        SHARE_OPTIONS(&options),
        PORT_OPTIONS(&options),
        OPTION_JSON(&request.as_json),
        {"snapshot", .value = "NAME", .text = &request.snapshot,
         .help = "check this snapshot, and not the live files"},
        {"repair", .flag = &request.repair,
         .help = "first move what can be saved to lost+found, and list what is lost"},
        {"discard", .flag = &request.discard,
         .help = "first delete the damaged originals that your repairs have kept"},
        {0},
    };
    const struct usage usage = {
        .command = "verify",
        .arguments = "SHARE",
        .summary = "Reads and checks all of the volume SHARE, and lists the paths that are damaged "
                   "or have gone back.",
        .options = specs,
    };

    TRY(options_parse(&usage, argc, argv, &request.share.text, fault));
    if (request.repair && request.discard)
        return FAIL(fault, FAULT_USAGE,
                    "both --repair and --discard are given; repair first, and look at lost+found "
                    "before you discard the originals");
    if (request.snapshot && (request.repair || request.discard))
        return FAIL(fault, FAULT_USAGE,
                    "a snapshot cannot be changed; leave out --snapshot to work on the live files");
    TRY(request.snapshot ? keeper_check_name(request.snapshot, fault) : 0);
    TRY(mount_options_finish(&options, fault));
    return verify_and_report(&request, fault);
}
