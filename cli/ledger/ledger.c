/* rtnfs ledger: carries what this machine has seen to another, or gives it up after a restore. */
#include "cli/command.h"
#include "cli/ledger/survey.h"
#include "cli/mount_options.h"
#include "cli/options.h"
#include "cli/output.h"
#include "cli/verify_report.h"
#include "client-module/ledger/export.h"
#include "client-module/share/share.h"
#include "common/clock.h"
#include "common/files.h"
#include "common/log.h"
#include "common/text.h"
#include "tools/verify/wording.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    CACHE_BYTES = 64 << 20,
};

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
    struct store *store;

    /* The objects on which the ledger and the other side disagree. */
    struct ledger_entry *disputed;
    size_t disputed_count;
    json_t *differences; /* for --json, and otherwise NULL */
};

static void session_close(struct session *session)
{
    if (session->store)
        session->store->ops->free(session->store);
    if (session->ledger)
        ledger_close(session->ledger);
    share_clear(&session->share);
    keyring_free(session->keyring);
    free(session->record);
    free(session->disputed);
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
    return ledger_open(facts.volume_id, &session->ledger, fault);
}

static int run_survey(struct session *session, struct survey *survey, struct fault *fault)
{
    const struct store_settings settings = {
        .actimeo_ns = 60 * NS_PER_S, .cache_bytes = CACHE_BYTES, .no_ledger = true};
    struct share *share = &session->share;

    survey->context = session;
    TRY(volume_open(share->client, share_volume_name(share), session->keyring, &settings,
                    &session->store, fault));
    return survey_volume(session->store, survey, fault);
}

static int add_dispute(void *context, const struct ledger_entry *entry)
{
    struct session *session = context;
    size_t count = session->disputed_count;

    if ((count & (count - 1)) == 0) {
        struct ledger_entry *more = reallocarray(session->disputed, 2 * count + 1, sizeof *more);

        if (!more)
            return -ENOMEM;
        session->disputed = more;
    }
    session->disputed[session->disputed_count++] = *entry;
    return 0;
}

static bool is_difference(enum ledger_order order)
{
    return order == LEDGER_FORKED || order == LEDGER_OLDER;
}

static const char *title_of(enum ledger_order order)
{
    return order == LEDGER_FORKED ? "different history" : "went back";
}

static json_t *difference_new(enum ledger_order order, const char *subject)
{
    return json_pack("{ssss}", "kind", order == LEDGER_FORKED ? "different-history" : "went-back",
                     "of", subject);
}

/* Takes the item. */
static int collect(struct session *session, json_t *item)
{
    return json_array_append_new(session->differences, item) ? -ENOMEM : 0;
}

/* path is NULL if the object's name was not found. */
static int show_object(struct session *session, enum ledger_order order,
                       const struct ledger_entry *object, const char *path)
{
    char id[2 * OBJECT_ID_BYTES + 1];

    text_hex(object->id, OBJECT_ID_BYTES, id);
    if (session->differences) {
        json_t *item = difference_new(order, "object");

        TRY(collect(session, item));
        return json_object_set_new(item, "id", json_string(id))
                   ? -ENOMEM
                   : report_set_path(item, "path", "path_hex", path);
    }
    if (path)
        wording_print(stdout, title_of(order), ": ", path);
    else
        printf("%s: object %s, whose name was not found", title_of(order), id);
    putchar('\n');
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

/* -EEXIST rather than replace a file that is not an earlier export. */
static int write_file(const char *path, struct span data)
{
    AUTO_CLOSE int file = -1;
    uint8_t start[sizeof LEDGER_EXPORT_MAGIC - 1];
    struct stat status;

    if (!path)
        return fd_write_all(STDOUT_FILENO, data);
    if (stat(path, &status) < 0)
        return errno == ENOENT ? file_replace(path, data, 0600) : -errno;
    file = open(path, (S_ISREG(status.st_mode) ? O_RDONLY : O_WRONLY) | O_CLOEXEC);
    if (file < 0)
        return -errno;
    if (!S_ISREG(status.st_mode))
        return fd_write_all(file, data);
    if (status.st_size && (read(file, start, sizeof start) != sizeof start ||
                           memcmp(start, LEDGER_EXPORT_MAGIC, sizeof start) != 0))
        return -EEXIST;
    AUTO_FREE char *target = realpath(path, NULL);

    return target ? file_replace(target, data, 0600) : -errno;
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
    result = write_file(session.file, span_of(bytes, size));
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

static int read_file(const char *path, uint8_t **bytes, size_t *size)
{
    AUTO_CLOSE int file = path ? open(path, O_RDONLY | O_CLOEXEC) : dup(STDIN_FILENO);

    return file < 0 ? -errno : ledger_export_read(file, bytes, size);
}

static int compare_ids(const void *left, const void *right)
{
    return memcmp(((const struct ledger_entry *)left)->id, ((const struct ledger_entry *)right)->id,
                  OBJECT_ID_BYTES);
}

/* A generation of zero marks one that has been shown. */
static int show_if_forked(void *context, const char *path, struct store_object *object)
{
    struct session *session = context;
    struct ledger_entry *state = &(struct ledger_entry){0};

    TRY(volume_state_of(object, state));
    struct ledger_entry *fork =
        bsearch(state, session->disputed, session->disputed_count, sizeof *fork, compare_ids);

    if (!fork)
        return 0;
    fork->generation = 0;
    return show_object(session, LEDGER_FORKED, fork, path);
}

/* A ledger holds no names, so they come from the server, as far as it will give them. */
static int show_forks(struct session *session)
{
    struct survey survey = {.visit = show_if_forked};
    struct fault fault = {0};

    qsort(session->disputed, session->disputed_count, sizeof *session->disputed, compare_ids);
    if (run_survey(session, &survey, &fault) < 0)
        log_warning("%s", fault.text);
    for (size_t i = 0; i < session->disputed_count; i++)
        if (session->disputed[i].generation)
            TRY(show_object(session, LEDGER_FORKED, &session->disputed[i], NULL));
    return 0;
}

static int show_import(struct session *session, uint64_t count, const struct ledger_import *import)
{
    if (!session->differences)
        printf("Objects in the file: %" PRIu64 ", of which new or newer: %" PRIu64 "\n", count,
               import->newer);
    if (import->record.order == LEDGER_FORKED && session->differences)
        TRY(collect(session, difference_new(LEDGER_FORKED, "record")));
    else if (import->record.order == LEDGER_FORKED)
        printf("different history: the volume record\n");
    if (session->disputed_count)
        TRY(show_forks(session));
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
    struct ledger_import import = {.forked = add_dispute, .context = &session};
    AUTO_FREE uint8_t *bytes = NULL;
    struct ledger_export export;
    size_t size = 0;
    int result;

    TRY(session_parse(&session, usage, (struct option_spec){0}, argc, argv, fault));
    if (!session.file && isatty(STDIN_FILENO))
        return FAIL(fault, FAULT_USAGE, "missing argument; give the FILE to import");
    result = read_file(session.file, &bytes, &size);
    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "cannot read '%.500s': %s; give an exported ledger",
                    session.file ? session.file : "-", strerror(-result));
    TRY(session_open(&session, false, fault));
    TRY(ledger_export_open(session.keyring, span_of(bytes, size), &export, fault));
    TRY(ledger_import(session.ledger, &export, &import, fault));
    TRY(show_import(&session, export.count, &import));
    if (session.disputed_count || import.record.order == LEDGER_FORKED)
        return FAIL(fault, FAULT_INTEGRITY,
                    "the two machines were told different histories, and this one keeps its own; "
                    "unless the volume was restored from a backup in between, the server is "
                    "dishonest");
    return ledger_note_volume(session.share_key, record_of(&session), fault);
}

static int show_if_behind(void *context, const char *path, struct store_object *object)
{
    struct session *session = context;
    struct ledger_entry *state = &(struct ledger_entry){0};
    struct ledger_entry held;
    enum ledger_order order;

    TRY(volume_state_of(object, state));
    TRY(ledger_recall(session->ledger, state->id, &held) < 0 ? -ECANCELED : 0);
    order = ledger_entry_compare(&held, state);
    if (!is_difference(order))
        return 0;
    TRY(show_object(session, order, state, path));
    return add_dispute(session, state);
}

/* Returns how many of the two differ: the share's volume, and its record. */
static int show_volume(struct session *session, struct fault *fault)
{
    struct volume_facts facts = keyring_facts(session->keyring);
    struct ledger_record_order record;
    uint8_t held[VOLUME_ID_BYTES];
    char ids[2][2 * VOLUME_ID_BYTES + 1];
    int replaced = ledger_recall_share(session->share_key, held, fault);

    TRY(replaced);
    replaced = replaced && memcmp(held, facts.volume_id, VOLUME_ID_BYTES) != 0;
    if (replaced) {
        text_hex(held, VOLUME_ID_BYTES, ids[0]);
        text_hex(facts.volume_id, VOLUME_ID_BYTES, ids[1]);
        if (session->differences)
            TRY(collect(session, json_pack("{ssssssss}", "kind", "replaced", "of", "volume", "id",
                                           ids[1], "was", ids[0])));
        else
            printf("another volume: %s, in place of %s\n", ids[1], ids[0]);
    }
    TRY(ledger_weigh_record(session->ledger, record_of(session), &record, fault));
    if (!is_difference(record.order))
        return replaced;
    if (session->differences)
        TRY(collect(session, difference_new(record.order, "record")));
    else
        printf("%s: the volume record, from number %" PRIu64 " to %" PRIu64
               "; anyone removed since has a key again, so check 'rtnfs key list'\n",
               title_of(record.order), record.held_serial, record.serial);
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

static int accept_all(struct session *session, struct fault *fault)
{
    TRY(ledger_walk_accept(session->ledger, session->disputed, session->disputed_count, fault));
    return ledger_accept_volume(session->ledger, session->share_key, record_of(session), fault);
}

/* It never asks, since the question would come before the list. */
static int conclude_in_json(struct session *session, bool yes, uint64_t skipped, uint64_t unmet,
                            struct fault *fault)
{
    const bool differs = unmet || json_array_size(session->differences);

    if (differs && yes)
        TRY(accept_all(session, fault));
    TRY(print_json(json_pack("{sOsIsIsb}", "differences", session->differences, "skipped",
                             (json_int_t)skipped, "missing", (json_int_t)unmet, "accepted",
                             differs && yes)));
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
    struct survey survey = {.visit = show_if_behind};
    bool yes = false;
    uint64_t unmet;
    int differences;

    TRY(session_parse(&session, usage,
                      (struct option_spec){"yes", .flag = &yes, .help = "do not ask"}, argc, argv,
                      fault));
    TRY(session_open(&session, true, fault));
    TRY(ledger_claim(session.ledger, fault));
    differences = show_volume(&session, fault);
    TRY(differences);
    TRY(ledger_walk_begin(session.ledger, fault));
    TRY(run_survey(&session, &survey, fault));
    TRY(ledger_walk_unmet(session.ledger, &unmet, fault));
    if (session.differences)
        return conclude_in_json(&session, yes, survey.skipped, unmet, fault);
    if (survey.skipped)
        printf("paths that are damaged or denied: %" PRIu64 "\n", survey.skipped);
    if (unmet)
        printf("objects that were not found, and will be forgotten: %" PRIu64 "\n", unmet);
    if (!differences && !session.disputed_count && !unmet) {
        printf("Nothing has gone back.\n");
        return 0;
    }
    if (!yes)
        TRY(confirm(fault));
    TRY(accept_all(&session, fault));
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
