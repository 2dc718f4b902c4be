/* rtnfs ledger: carries what this machine has seen to another, or gives it up after a restore. */
#include "cli/command.h"
#include "cli/mount_options.h"
#include "cli/options.h"
#include "cli/output.h"
#include "cli/verify_report.h"
#include "client-module/ledger/export.h"
#include "client-module/share/share.h"
#include "common/text.h"
#include "tools/ledger/differences.h"
#include "tools/ledger/export_file.h"
#include "tools/verify/wording.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* A volume that is opened whatever its ledger says, and that ledger. */
struct session {
    struct share share;
    struct mount_options options;
    const char *file; /* NULL for standard input or output */
    char share_key[PATH_MAX];
    struct keyring *keyring;
    uint8_t *record;
    size_t record_size;
    struct ledger *ledger;
    struct differences found;
    json_t *differences; /* for --json, and otherwise NULL */
};

static void session_close(struct session *session)
{
    if (session->ledger)
        ledger_close(session->ledger);
    share_clear(&session->share);
    keyring_free(session->keyring);
    free(session->record);
    differences_clear(&session->found);
    json_decref(session->differences);
}

/* extra is one more option. Without it, the command takes a FILE. */
static int session_parse(struct session *session, struct usage usage, struct option_spec extra,
                         int argc, char **argv, struct fault *fault)
{
    session->options = (struct mount_options){.share = &session->share, .port_only = true};

    AUTO_FREE const char **arguments = calloc(argc + 1, sizeof *arguments);
    bool as_json = false;
    const struct option_spec specs[] = {
        SHARE_OPTIONS(&session->options),
        PORT_OPTIONS(&session->options),
        {"json", .flag = &as_json, .help = "print one JSON object"},
        extra,
        {0},
    };
    size_t files = 0;

    if (!arguments)
        return -ENOMEM;
    usage.options = specs;
    usage.more = extra.name ? NULL : &files;
    TRY(options_parse(&usage, argc, argv, arguments, fault));
    if (files > 1)
        return FAIL(fault, FAULT_USAGE, "too many arguments; use 'rtnfs %s %s'", usage.command,
                    usage.arguments);
    session->differences = as_json ? json_array() : NULL;
    if (as_json && !session->differences)
        return -ENOMEM;
    session->share.text = arguments[0];
    session->file = files && strcmp(arguments[1], "-") != 0 ? arguments[1] : NULL;
    return mount_options_finish(&session->options, fault);
}

static const char *title_of(enum verdict verdict)
{
    return verdict == VERDICT_FORK ? "different history" : "went back";
}

static json_t *difference_new(enum verdict verdict, const char *subject)
{
    return json_pack("{ssss}", "kind", verdict == VERDICT_FORK ? "different-history" : "went-back",
                     "of", subject);
}

/* Takes the item. */
static int collect(struct session *session, json_t *item)
{
    return json_array_append_new(session->differences, item) ? -ENOMEM : 0;
}

static int show_object(void *context, enum verdict verdict, const uint8_t *object_id,
                       const char *path)
{
    struct session *session = context;
    char id[2 * OBJECT_ID_BYTES + 1];

    text_hex(object_id, OBJECT_ID_BYTES, id);
    if (session->differences) {
        json_t *item = difference_new(verdict, "object");

        TRY(collect(session, item));
        return json_object_set_new(item, "id", json_string(id))
                   ? -ENOMEM
                   : report_set_path(item, "path", "path_hex", path);
    }
    if (path)
        wording_print(stdout, title_of(verdict), ": ", path);
    else
        printf("%s: object %s, whose name was not found", title_of(verdict), id);
    putchar('\n');
    return 0;
}

static struct span record_of(const struct session *session)
{
    return span_of(session->record, session->record_size);
}

static int session_open(struct session *session, bool any_volume, struct fault *fault)
{
    struct share *share = &session->share;
    struct volume_facts facts;

    share->no_ledger = true;
    TRY(share_connect(share, fault));
    TRY(share_unlock(share, &session->keyring, &session->record, &session->record_size, fault));
    share_ledger_key(share, session->share_key);
    facts = keyring_facts(session->keyring);
    if (!any_volume && !share->volume_id)
        TRY(ledger_check_share(session->share_key, facts.volume_id, fault));
    TRY(ledger_open(facts.volume_id, &session->ledger, fault));
    session->found = (struct differences){
        .ledger = session->ledger,
        .share = session->share_key,
        .record = record_of(session),
        .client = share->client,
        .volume_name = share_volume_name(share),
        .keyring = session->keyring,
        .show = show_object,
        .context = session,
    };
    return 0;
}

/* Takes the report. */
static int print_json(json_t *report)
{
    if (!report)
        return -ENOMEM;
    output_print_json(report);
    json_decref(report);
    return 0;
}

static int export_command(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        "ledger export", "SHARE [FILE]",
        .summary = "Writes what this machine has seen of the volume to FILE or standard output, "
                   "authenticated with the volume's key. It holds no names and no data."};
    SCOPED(session_close) struct session session = {0};
    AUTO_FREE uint8_t *bytes = NULL;
    uint64_t count;
    size_t size;
    int result;

    TRY(session_parse(&session, usage, (struct option_spec){0}, argc, argv, fault));
    if (!session.file && session.differences)
        return FAIL(fault, FAULT_USAGE, "--json needs standard output; give a FILE for the ledger");
    if (!session.file && isatty(STDOUT_FILENO))
        return FAIL(fault, FAULT_USAGE, "an exported ledger is not text; give a FILE for it");
    TRY(session_open(&session, false, fault));
    TRY(ledger_export(session.ledger, session.keyring, &bytes, &size, &count, fault));
    result = export_file_write(session.file, span_of(bytes, size));
    if (result == -EEXIST)
        return FAIL(fault, FAULT_OTHER,
                    "'%.500s' exists and is not an exported ledger; choose another name",
                    session.file);
    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "cannot write '%.500s': %s; choose another place",
                    session.file ? session.file : "-", strerror(-result));
    if (session.differences)
        return print_json(json_pack("{sI}", "objects", (json_int_t)count));
    (void)fprintf(session.file ? stdout : stderr, "Objects exported: %" PRIu64 "\n", count);
    return 0;
}

static int show_import(struct session *session, uint64_t count, const struct ledger_import *import)
{
    if (!session->differences)
        printf("Objects in the file: %" PRIu64 ", of which new or newer: %" PRIu64 "\n", count,
               import->newer);
    if (import->record.order == LEDGER_FORKED && session->differences)
        TRY(collect(session, difference_new(VERDICT_FORK, "record")));
    else if (import->record.order == LEDGER_FORKED)
        printf("different history: the volume record\n");
    TRY(differences_show_forks(&session->found));
    if (!session->differences)
        return 0;
    return print_json(json_pack("{sIsIsO}", "objects", (json_int_t)count, "newer",
                                (json_int_t)import->newer, "differences", session->differences));
}

static int import_command(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        "ledger import", "SHARE [FILE]",
        .summary = "Adds what another machine has seen of the volume, from FILE or standard input, "
                   "and lists whatever the two were told different histories of."};
    SCOPED(session_close) struct session session = {0};
    struct ledger_import import = {.forked = differences_add, .context = &session.found};
    AUTO_FREE uint8_t *bytes = NULL;
    struct ledger_export export;
    size_t size = 0;
    int result;

    TRY(session_parse(&session, usage, (struct option_spec){0}, argc, argv, fault));
    if (!session.file && isatty(STDIN_FILENO))
        return FAIL(fault, FAULT_USAGE, "missing argument; give the FILE to import");
    result = export_file_read(session.file, &bytes, &size);
    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "cannot read '%.500s': %s; give an exported ledger",
                    session.file ? session.file : "-", strerror(-result));
    TRY(session_open(&session, false, fault));
    TRY(ledger_export_open(session.keyring, span_of(bytes, size), &export, fault));
    TRY(ledger_import(session.ledger, &export, &import, fault));
    TRY(show_import(&session, export.count, &import));
    if (session.found.count || import.record.order == LEDGER_FORKED)
        return FAIL(fault, FAULT_INTEGRITY,
                    "the two machines were told different histories, and this one keeps its own; "
                    "unless the volume was restored from a backup in between, the server is "
                    "dishonest");
    return ledger_note_volume(session.share_key, record_of(&session), fault);
}

/* Returns how many of the two differ: the share's volume, and its record. */
static int show_volume(struct session *session, struct fault *fault)
{
    struct volume_facts facts = keyring_facts(session->keyring);
    struct ledger_record_order record;
    uint8_t held[VOLUME_ID_BYTES];
    char ids[2][2 * VOLUME_ID_BYTES + 1];
    const int replaced = differences_find_former_volume(&session->found, held, fault);

    TRY(replaced);
    if (replaced) {
        text_hex(held, VOLUME_ID_BYTES, ids[0]);
        text_hex(facts.volume_id, VOLUME_ID_BYTES, ids[1]);
        if (session->differences)
            TRY(collect(session, json_pack("{ssssssss}", "kind", "replaced", "of", "volume", "id",
                                           ids[1], "was", ids[0])));
        else
            printf("another volume: %s, in place of %s\n", ids[1], ids[0]);
    }
    TRY(ledger_compare_record(session->ledger, record_of(session), &record, fault));
    const enum verdict verdict = freshness_of_order(record.order);

    if (verdict == VERDICT_SOUND)
        return replaced;
    if (session->differences)
        TRY(collect(session, difference_new(verdict, "record")));
    else
        printf("%s: the volume record, from number %" PRIu64 " to %" PRIu64
               "; anyone removed since has a key again, so check 'rtnfs key list'\n",
               title_of(verdict), record.held_serial, record.serial);
    return replaced + 1;
}

static int confirm(struct fault *fault)
{
    char line[64];
    char word[sizeof line] = "";

    (void)fflush(stdout);
    (void)fputs("Take what the server has now as the truth? [y/N] ", stderr);
    if (fgets(line, sizeof line, stdin))
        (void)sscanf(line, "%63s", word);
    if (!isatty(STDIN_FILENO) || feof(stdin))
        (void)fputc('\n', stderr);
    if (strcasecmp(word, "y") == 0 || strcasecmp(word, "yes") == 0)
        return 0;
    return FAIL(fault, FAULT_OTHER, "nothing was accepted; answer yes, or give --yes");
}

/* It never asks, since the question would come before the list. */
static int conclude_in_json(struct session *session, bool yes, struct fault *fault)
{
    const struct differences *found = &session->found;
    const bool differs = found->unmet || json_array_size(session->differences);

    if (differs && yes)
        TRY(differences_accept(found, fault));
    TRY(print_json(json_pack("{sOsIsIsb}", "differences", session->differences, "skipped",
                             (json_int_t)found->skipped, "missing", (json_int_t)found->unmet,
                             "accepted", differs && yes)));
    return differs && !yes ? FAIL(fault, FAULT_OTHER, "nothing was accepted; to accept, add --yes")
                           : 0;
}

static int accept_command(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        "ledger accept", "SHARE",
        .summary = "After a restore from backup: lists what is older than this machine has seen, "
                   "and asks whether to go on from there. Unmount the volume first."};
    SCOPED(session_close) struct session session = {0};
    struct differences *found = &session.found;
    bool yes = false;
    int differences;

    TRY(session_parse(&session, usage,
                      (struct option_spec){"yes", .flag = &yes, .help = "do not ask"}, argc, argv,
                      fault));
    TRY(session_open(&session, true, fault));
    TRY(ledger_claim(session.ledger, fault));
    differences = show_volume(&session, fault);
    TRY(differences);
    TRY(differences_find_objects(found, fault));
    if (session.differences)
        return conclude_in_json(&session, yes, fault);
    if (found->skipped)
        printf("paths that are damaged or denied: %" PRIu64 "\n", found->skipped);
    if (found->unmet)
        printf("objects that were not found, and will be forgotten: %" PRIu64 "\n", found->unmet);
    if (!differences && !found->count && !found->unmet) {
        printf("Nothing has gone back.\n");
        return 0;
    }
    if (!yes)
        TRY(confirm(fault));
    TRY(differences_accept(found, fault));
    printf("Accepted. Do the same on each machine that has used the volume.\n");
    return 0;
}

int command_ledger(int argc, char **argv, struct fault *fault)
{
    static const struct command commands[] = {
        {"export", "write what this machine has seen to a file", export_command},
        {"import", "add what another machine has seen", import_command},
        {"accept", "go on from a volume that was restored from a backup", accept_command},
        {0},
    };

    return options_dispatch("rtnfs ledger", commands, argc, argv, fault);
}
