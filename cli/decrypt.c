/* rtnfs decrypt: plain files from a copy of a stored volume, with no server. */
#include "tools/decrypt/decrypt.h"
#include "cli/command.h"
#include "cli/credential/source.h"
#include "cli/mount_options.h"
#include "cli/options.h"
#include "cli/output.h"
#include "cli/snapshot/keeper.h"
#include "cli/verify_report.h"
#include "client-module/published/head.h"
#include "client-module/share/pin.h"
#include "client-module/share/share.h"
#include "common/clock.h"
#include "common/text.h"
#include "tools/mirror/folder.h"
#include "tools/verify/wording.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static const char *const labels[DECRYPT_FINDINGS] = {
    [DECRYPT_DAMAGED] = "damaged",       [DECRYPT_OUTDATED] = "outdated",
    [DECRYPT_NOT_KEPT] = "not kept",     [DECRYPT_SEALED] = "sealed",
    [DECRYPT_DENIED] = "denied",         [DECRYPT_UNREADABLE] = "unreadable",
    [DECRYPT_NEEDS_ROOT] = "needs root", [DECRYPT_NEEDS_SUID] = "needs --suid",
    [DECRYPT_RESCUED] = "rescued",       [DECRYPT_IGNORED] = "ignored",
};

static const char *const json_kinds[DECRYPT_FINDINGS] = {
    [DECRYPT_DAMAGED] = "damaged",       [DECRYPT_OUTDATED] = "outdated",
    [DECRYPT_NOT_KEPT] = "not-kept",     [DECRYPT_SEALED] = "sealed",
    [DECRYPT_DENIED] = "denied",         [DECRYPT_UNREADABLE] = "unreadable",
    [DECRYPT_NEEDS_ROOT] = "needs-root", [DECRYPT_NEEDS_SUID] = "needs-suid",
    [DECRYPT_RESCUED] = "rescued",       [DECRYPT_IGNORED] = "ignored",
};

/* For --json. NULL once memory has run out, so that no short list is printed. */
static json_t *collected;

static void erase_progress(void)
{
    if (isatty(STDERR_FILENO))
        (void)fputs("\r\033[K", stderr);
}

static void print_totals(FILE *to, const struct decrypt_totals *totals)
{
    (void)fprintf(to, "%" PRIu64 " directories, %" PRIu64 " files, %" PRIu64 " bytes",
                  totals->directories, totals->files, totals->bytes);
}

static void show_progress(const struct decrypt_totals *totals)
{
    static int64_t due_ns;

    if (clock_now_ns() < due_ns)
        return;
    const bool terminal = isatty(STDERR_FILENO);
    due_ns = clock_now_ns() + (terminal ? 200 * NS_PER_MS : 5 * NS_PER_S);
    erase_progress();
    print_totals(stderr, totals);
    if (!terminal)
        (void)fputc('\n', stderr);
}

static void print_escaped(const char *text)
{
    AUTO_FREE char *escaped = wording_escape(text);

    printf(": %s", escaped ? escaped : "?");
}

static void show_finding(enum decrypt_finding finding, const char *path, const char *detail)
{
    erase_progress();
    printf("%s", labels[finding]);
    print_escaped(path);
    print_escaped(detail);
    printf("\n");
    (void)fflush(stdout);
}

static void collect_finding(enum decrypt_finding finding, const char *path, const char *detail)
{
    AUTO_FREE char *reason = wording_escape(detail);
    json_t *item = json_pack("{ssss}", "kind", json_kinds[finding], "reason", reason);

    if (json_array_append_new(collected, item) ||
        report_set_path(item, "path", "path_hex", path) < 0)
        json_decref(TAKE(collected));
}

static int print_json(const char *id, const char *snapshot, const struct decrypt_totals *totals)
{
    AUTO(json_decref)
    json_t *all = json_pack("{ssss*sIsIsIsO}", "volume_id", id, "snapshot", snapshot, "directories",
                            (json_int_t)totals->directories, "files", (json_int_t)totals->files,
                            "bytes", (json_int_t)totals->bytes, "findings", collected);

    if (!all)
        return -ENOMEM;
    output_print_json(all);
    return 0;
}

static int judge(const struct decrypt_settings *settings, const struct decrypt_totals *totals,
                 struct fault *fault)
{
    const uint64_t *found = totals->findings;

    if (settings->snapshot && (found[DECRYPT_DAMAGED] || totals->behind_log))
        return FAIL(fault, FAULT_INTEGRITY,
                    "the snapshot is damaged as listed, and the rest is saved; %s",
                    totals->log_would_help
                        ? "if its server had crashed, start and stop that, and decrypt again"
                        : "take those paths from another snapshot, or another copy");
    if (settings->snapshot && found[DECRYPT_OUTDATED])
        return FAIL(fault, FAULT_INTEGRITY,
                    "no damage found, but the snapshot is not of one moment, and what is listed as "
                    "outdated is saved as it is; use another snapshot or copy, or add --no-ledger");
    if (totals->record_seems_old)
        return FAIL(fault, FAULT_INTEGRITY,
                    "the copy's " VOLUME_RECORD_NAME " seems older than its files, and the rest is "
                    "saved; replace it with the newest one that you have, and decrypt again");
    if (found[DECRYPT_DAMAGED] || totals->behind_log)
        return FAIL(fault, FAULT_INTEGRITY,
                    "the copy is damaged as listed, and the rest is saved; %s",
                    !totals->log_would_help
                        ? "take those paths from a backup, or from a copy of the stopped server"
                    : settings->log
                        ? "if its server had crashed, start and stop that, and decrypt again"
                        : "if its server had crashed, add --log with that server's journal/log");
    if (totals->behind_published)
        return FAIL(fault, FAULT_INTEGRITY,
                    "no damage found, but the copy is not of one moment, and what is listed as "
                    "outdated is saved as it is; take another copy, or add --no-ledger");
    if (found[DECRYPT_OUTDATED])
        return FAIL(
            fault, FAULT_INTEGRITY,
            "no damage found, but what is listed as outdated is saved in an older state than this "
            "machine has seen; take a newer copy, or add --no-ledger if you meant an old one");
    if (found[DECRYPT_UNREADABLE] > totals->ledger_failed)
        return FAIL(
            fault, FAULT_OTHER,
            "no damage found, but what is listed as unreadable could not be read, and the rest is "
            "saved; check the copy's disk and try again, or use another copy");
    if (totals->ledger_failed)
        return FAIL(fault, FAULT_OTHER,
                    "no damage found, but this machine's ledger cannot be read, so the copy may be "
                    "out of date; mend that, or add --no-ledger");
    if (found[DECRYPT_NOT_KEPT])
        return FAIL(fault, FAULT_OTHER,
                    "the destination refused what is listed as not kept; use another file system, "
                    "such as XFS");
    if (found[DECRYPT_DENIED])
        return FAIL(fault, FAULT_DENIED,
                    "no damage found, but you may not read all of the copy; have root give it to "
                    "you with `chown -R`");
    if (found[DECRYPT_SEALED])
        return FAIL(fault, FAULT_DENIED,
                    "no damage found, but the listed ranges are sealed to other people; have their "
                    "owners decrypt those files");
    return 0;
}

/* A copy comes from no share, so the ledger cannot tell which volume was meant, as for a mount. */
static int unlock(struct decrypt_input *input, struct credential_source source, bool is_pinned,
                  struct keyring **out, struct fault *fault)
{
    AUTO_CREDENTIAL struct credential credential = {0};

    TRY(credential_read(source, false, &credential, fault));
    TRY(decrypt_input_unlock(input, &credential, out, fault));
    if (!is_pinned && credential.kind == CREDENTIAL_IDENTITIES)
        return FAIL(
            fault, FAULT_USAGE,
            "an identity needs --volume-id, since anyone can make a volume that it opens; give "
            "the id that 'rtnfs status' shows, or ask the admin who added you");
    return 0;
}

static int open_input(const char *stored, const struct decrypt_settings *settings,
                      struct decrypt_input *out, struct fault *fault)
{
    SCOPED(snapshot_list_clear) struct snapshot_list others = {0};
    const int result = decrypt_input_open(stored, settings->snapshot, out, &others, fault);

    TRY(others.count ? keeper_print_snapshots(&others, settings->found == collect_finding) : 0);
    (void)fflush(stdout);
    return result;
}

static int decrypt(const char *stored, const struct decrypt_settings *settings,
                   struct credential_source source, const char *volume_id, struct fault *fault)
{
    SCOPED(decrypt_input_close) struct decrypt_input input = DECRYPT_INPUT_CLOSED;
    AUTO(keyring_free) struct keyring *keyring = NULL;
    char id[2 * VOLUME_ID_BYTES + 1];
    struct decrypt_totals totals;

    TRY(open_input(stored, settings, &input, fault));
    TRY(unlock(&input, source, volume_id != NULL, &keyring, fault));
    const struct record_summary summary = keyring_summary(keyring);

    text_hex(summary.volume_id, VOLUME_ID_BYTES, id);
    TRY(pin_check(volume_id, &summary, fault));
    int result = decrypt_extract(settings, &input, keyring, &totals, fault);
    erase_progress();
    TRY(result);
    if (settings->found == collect_finding) {
        TRY(print_json(id, settings->snapshot, &totals));
    } else {
        printf("Wrote ");
        print_totals(stdout, &totals);
        if (settings->snapshot)
            printf(" from snapshot %s of volume %s.\n", settings->snapshot, id);
        else
            printf(" from volume %s.\n", id);
    }
    (void)fflush(stdout);
    return judge(settings, &totals, fault);
}

int command_decrypt(int argc, char **argv, struct fault *fault)
{
    struct decrypt_settings settings = {.found = show_finding};
    struct credential_source source = {0};
    const char *volume_id = NULL;
    bool progress = false;
    bool as_json = false;
    const struct option_spec specs[] = {
        CREDENTIAL_OPTIONS(&source),
        {"volume-id", 0, "ID", "refuse a copy of any other volume; an identity needs this",
         .text = &volume_id},
        {"snapshot", 0, "NAME", "take the volume as this snapshot has it; a wrong name lists them",
         .text = &settings.snapshot},
        {"path", 0, "PATH", "take only this directory or file of the volume",
         .text = &settings.subtree},
        {"log", 0, "FILE", "complete files from the journal/log of a server that crashed",
         .text = &settings.log},
        {"strays", 0, NULL, "also rescue objects that an intact directory does not list",
         .flag = &settings.strays},
        {"suid", 0, NULL, "keep set-id bits, device files and security xattrs",
         .flag = &settings.suid},
        HEAD_OPTION(&settings.head),
        {"no-ledger", 0, NULL, "do not list what a ledger has a later state of",
         .flag = &settings.no_ledger},
        {"progress", 0, NULL, "show progress even with no terminal", .flag = &progress},
        OPTION_JSON(&as_json),
        {0},
    };
    const struct usage usage = {
        "decrypt", "STORED_DIR DEST",
        "Turns a copy of a server's export/NAME into plain files in the new or empty folder DEST.",
        specs,
        .details = "It needs no server and no root. It lists damage and carries on. A file with "
                   "bytes\nmissing is saved as NAME.damaged or NAME.partial, with zeros there."};
    AUTO_CLOSE int lock = -1;
    const char *arguments[2];

    TRY(options_parse(&usage, argc, argv, arguments, fault));
    TRY(mirror_folder_hold(arguments[0], &lock, fault));
    TRY(credential_check_source(source, fault));
    TRY(pin_parse(volume_id, fault));
    if (settings.head)
        TRY(head_parse(settings.head, &(struct volume_head){0}, fault));
    TRY(settings.snapshot ? keeper_check_name(settings.snapshot, fault) : 0);
    if (settings.snapshot && settings.log)
        return FAIL(fault, FAULT_USAGE,
                    "--log does not go with --snapshot, since the log has later writes too; if the "
                    "server had crashed, start and stop it, and copy its folder again");
    settings.destination = arguments[1];
    if (as_json) {
        settings.found = collect_finding;
        collected = json_array();
    }
    if (progress || isatty(STDERR_FILENO))
        settings.progress = show_progress;
    TRY(share_guard_process(fault));
    (void)signal(SIGXFSZ, SIG_IGN);
    umask(077);
    return decrypt(arguments[0], &settings, source, volume_id, fault);
}
