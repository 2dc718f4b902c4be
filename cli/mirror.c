/* rtnfs mirror: keeps a copy of a volume's ciphertext in a local folder. */
#include "tools/mirror/mirror.h"
#include "cli/acl/words.h"
#include "cli/command.h"
#include "cli/mount_options.h"
#include "cli/options.h"
#include "cli/output.h"
#include "cli/verify_report.h"
#include "client-module/daemon/relay.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"
#include "format/snapshot.h"
#include "keymgmt/roles.h"
#include "policy/client.h"
#include "tools/mirror/switch.h"
#include "tools/verify/wording.h"

#include <inttypes.h>
#include <string.h>

enum {
    KEEP_SECONDS_DEFAULT = 10 * 86400 /* a weekly run that is late still finds it */
};

static const char *const labels[MIRROR_FINDINGS] = {
    [MIRROR_DAMAGED] = "damaged", [MIRROR_ROLLED_BACK] = "outdated", [MIRROR_DENIED] = "denied"};

struct request {
    struct share share;
    struct mount_options options;
    struct mirror_settings settings;
    struct mirror_folder folder;
    struct mirror_totals totals;
    struct credentials *credentials; /* for the policy service */
    struct keyring *keyring;
    uint8_t *record;
    bool as_json;
};

/* For --json. NULL once memory has run out, so that no short list is printed. */
static json_t *collected;

static void request_clear(struct request *request)
{
    share_clear(&request->share);
    credentials_free_scoped(&request->credentials);
    keyring_free_scoped(&request->keyring);
    mirror_folder_close(&request->folder);
    free(request->record);
    json_decref(TAKE(collected));
}

static void print_totals(FILE *to, const struct mirror_totals *totals)
{
    (void)fprintf(to,
                  "Compared %" PRIu64 " names, and fetched %s of %" PRIu64 " files and directories",
                  totals->compared, text_of_size(totals->bytes).text, totals->fetched);
}

static void show_progress(const struct mirror_totals *totals)
{
    static int64_t due_ns;
    const bool terminal = isatty(STDERR_FILENO);

    if (clock_now_ns() < due_ns)
        return;
    due_ns = clock_now_ns() + (terminal ? 200 * NS_PER_MS : 5 * NS_PER_S);
    report_erase_progress();
    print_totals(stderr, totals);
    (void)fputs(terminal ? "" : "\n", stderr);
}

static void show_finding(enum mirror_finding finding, const char *path, const char *detail)
{
    report_erase_progress();
    wording_print(stdout, labels[finding], ": ", path);
    printf(": %s\n", detail);
}

static void collect_finding(enum mirror_finding finding, const char *path, const char *detail)
{
    json_t *item = json_pack("{ssss}", "kind", labels[finding], "reason", detail);

    if (json_array_append_new(collected, item) ||
        report_set_path(item, "path", "path_hex", path) < 0)
        json_decref(TAKE(collected));
}

static int print_json(const struct request *request)
{
    const struct mirror_totals *totals = &request->totals;
    AUTO(json_decref)
    json_t *all = json_pack(
        "{sosbsbsIsIsIsIsO}", "time",
        totals->is_replaced ? json_integer(totals->time) : json_null(), "verified",
        request->keyring != NULL, "compared_all", totals->compared_all, "compared",
        (json_int_t)totals->compared, "fetched", (json_int_t)totals->fetched, "bytes",
        (json_int_t)totals->bytes, "removed", (json_int_t)totals->removed, "findings", collected);

    if (!all)
        return -ENOMEM;
    output_print_json(all);
    return 0;
}

static int conclude(const struct request *request, struct fault *fault)
{
    const struct mirror_totals *totals = &request->totals;

    if (request->as_json) {
        TRY(print_json(request));
    } else if (totals->is_replaced) {
        print_totals(stdout, totals);
        printf(".\nThe copy is of %s, and %s.\n", text_of_time(totals->time).text,
               request->keyring ? "is verified" : "is checked as far as it can be with no key");
    }
    (void)fflush(stdout);
    if (totals->findings[MIRROR_ROLLED_BACK])
        return FAIL(
            fault, FAULT_INTEGRITY,
            "what is listed as outdated has gone back on the server, so the copy stays as it "
            "is; if that was on purpose, mirror into a new folder, or add --accept-restore");
    if (totals->findings[MIRROR_DAMAGED])
        return FAIL(fault, FAULT_INTEGRITY,
                    "the server's files are damaged as listed, so the copy stays as it is; have "
                    "someone with a key run 'rtnfs verify', which gives their real names");
    if (request->folder.state.has_lost)
        return FAIL(fault, FAULT_INTEGRITY,
                    "something has deleted files from the copy; run this again to fetch them");
    if (totals->findings[MIRROR_DENIED])
        return FAIL(fault, FAULT_DENIED,
                    "the copy lacks what is listed as denied; for a whole one, mirror as a user "
                    "whose role is mirror");
    return 0;
}

static int connect_to_policy(const void *context, struct rpc_client **out, struct fault *fault)
{
    const struct request *request = context;

    return policy_connect(request->share.host, relay_port(&request->share), request->credentials,
                          out, fault);
}

static int read_role(struct request *request, struct fault *fault)
{
    SCOPED(record_clear) struct record record = {0};
    struct mirror_settings *settings = &request->settings;
    char principal[256];

    TRY(share_fetch_record(&request->share, &request->record, &settings->record.size, fault));
    TRY(record_explain(record_decode(span_of(request->record, settings->record.size), &record),
                       fault));
    settings->reads_all = remote_ask_principal(settings->remote, principal) == 0 &&
                          record_standing(&record, principal).role == ROLE_MIRROR;
    return 0;
}

static int open_volume(struct request *request, struct fault *fault)
{
    struct mirror_settings *settings = &request->settings;
    struct share *share = &request->share;
    /* A saved share may still name the key of someone who has become a mirror. */
    const bool has_key = credential_is_given(request->options.source);

    TRY(mount_options_finish(&request->options, fault));
    TRY(share_connect(share, fault));
    settings->remote = share_remote(share);
    settings->given_head = share->head;
    TRY(read_role(request, fault));
    if (!settings->reads_all || has_key) {
        free(request->record);
        TRY(share_unlock(share, &request->keyring, &request->record, &settings->record.size,
                         fault));
        settings->keyring = request->keyring;
        settings->head = published_head(share->published);
    }
    settings->record.data = request->record;
    return relay_credentials(share, &request->credentials, fault);
}

static int read_keep(const char *text, uint32_t *out, struct fault *fault)
{
    const int64_t now = time(NULL);
    int64_t until = now + (text ? 0 : KEEP_SECONDS_DEFAULT);

    if (text && strcmp(text, "none") != 0)
        TRY(words_time(text, now, &until, fault));
    if (until - now > SNAPSHOT_TEMPORARY_SECONDS_MAX)
        return FAIL(fault, FAULT_USAGE, "--keep %.100s is past the limit of 32 days; give less",
                    text);
    *out = until - now;
    return 0;
}

/* A switch that was cut short comes first, since the server may be gone by now. */
static int mirror(struct request *request, const char *path, struct fault *fault)
{
    const int exists = mirror_folder_open(&request->folder, path, fault);

    TRY(exists);
    if (exists && request->folder.state.phase != PHASE_AT_REST) {
        TRY(switch_finish(&request->folder, fault));
        log_warning(
            "an earlier run was cut short while it switched to its copy, which is now whole");
    }
    TRY(open_volume(request, fault));
    TRY(exists ? 0 : mirror_folder_make(&request->folder, fault));
    const int result = mirror_run(&request->settings, &request->folder, &request->totals, fault);

    report_erase_progress();
    return result ?: conclude(request, fault);
}

static int finish(struct mirror_folder *folder, const char *path, struct fault *fault)
{
    TRY(mirror_folder_open(folder, path, fault));
    TRY(switch_finish(folder, fault));
    if (!folder->state.snapshot)
        return FAIL(fault, FAULT_OTHER,
                    "no run has yet fetched a whole copy into %.400s; run 'rtnfs mirror SHARE "
                    "DEST' to its end, or take another copy",
                    path);
    if (folder->state.has_lost || faccessat(folder->root, VOLUME_RECORD_NAME, F_OK, 0))
        return FAIL(fault, FAULT_INTEGRITY,
                    "something has deleted files from the copy in %.400s; mirror again with --all, "
                    "or see what 'rtnfs decrypt' can save",
                    path);
    puts("The copy is whole.");
    return 0;
}

int command_mirror(int argc, char **argv, struct fault *fault)
{
    SCOPED(request_clear)
    struct request request = {
        .options = {.share = &request.share, .port_only = true},
        .settings = {.connect = connect_to_policy, .context = &request},
        .folder = MIRROR_FOLDER_CLOSED,
    };
    bool shows_progress = isatty(STDERR_FILENO);
    bool only_finishes = false;
    const char *keep = NULL;
    const struct option_spec specs[] = {
        SHARE_OPTIONS(&request.options),
        PORT_OPTIONS(&request.options),
        {"all", .flag = &request.settings.checks_all,
         .help = "also check all that the copy has, and fetch again what is damaged there"},
        {"accept-restore", .flag = &request.settings.accepts_restore,
         .help = "follow a volume that has gone back on purpose"},
        {"keep", .value = "TIME", .text = &keep,
         .help = "keep the snapshot for the next run this long (default 10d), or none"},
        {"finish", .flag = &only_finishes,
         .help = "with no SHARE, server or key: finish a switch to a new copy that was cut short"},
        {"progress", .flag = &shows_progress,
         .help = "show progress even if standard error is no terminal"},
        OPTION_JSON(&request.as_json),
        {0},
    };
    const struct usage usage = {
        "mirror", "[SHARE] DEST",
        "Makes the folder DEST a copy of the volume's ciphertext, as it is at one moment.", specs,
        .details = "It fetches only what has changed, and goes on from where a killed run stopped. "
                   "The role\n"
                   "mirror needs no key. 'rtnfs decrypt' and 'rtnfs server import' read the copy."};
    const char *arguments[2] = {0};

    TRY(options_parse(&usage, argc, argv, arguments, fault));
    if (only_finishes ? arguments[1] || request.as_json : !arguments[1])
        return FAIL(fault, FAULT_USAGE, "give SHARE and DEST, or else only --finish and DEST");
    if (only_finishes)
        return finish(&request.folder, arguments[0], fault);
    TRY(read_keep(keep, &request.settings.keep_seconds, fault));
    request.share.text = arguments[0];
    request.settings.found = request.as_json ? collect_finding : show_finding;
    request.settings.progress = shows_progress ? show_progress : NULL;
    collected = json_array();
    return mirror(&request, arguments[1], fault);
}
