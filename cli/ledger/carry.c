/* rtnfs ledger export and import: carry what one machine has seen to another. */
#include "cli/ledger/commands.h"
#include "cli/ledger/opening.h"
#include "client-module/ledger/export.h"
#include "tools/ledger/export_file.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

int command_ledger_export(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        "ledger export", "SHARE [FILE]",
        .summary = "Writes what this machine has seen of the volume to FILE or standard output, "
                   "authenticated with the volume's key. It holds no names and no data."};
    SCOPED(opening_clear) struct opening opening = OPENING_START(opening);
    AUTO_FREE uint8_t *bytes = NULL;
    uint64_t count;
    size_t size;
    int result;

    TRY(opening_parse(&opening, usage, NULL, argc, argv, fault));
    if (!opening.file && opening.differences)
        return FAIL(fault, FAULT_USAGE, "--json needs standard output; give a FILE for the ledger");
    if (!opening.file && isatty(STDOUT_FILENO))
        return FAIL(fault, FAULT_USAGE, "an exported ledger is not text; give a FILE for it");
    TRY(opening_open(&opening, false, fault));
    TRY(opening_read_published(&opening, PUBLISHED_INDEX, fault));
    TRY(ledger_export(opening.ledger, opening.session.keyring, &bytes, &size, &count, fault));
    result = export_file_write(opening.file, span_of(bytes, size));
    if (result == -EEXIST)
        return FAIL(fault, FAULT_OTHER,
                    "'%.500s' exists and is not an exported ledger; choose another name",
                    opening.file);
    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "cannot write '%.500s': %s; choose another place",
                    opening.file ? opening.file : "-", strerror(-result));
    if (opening.differences)
        return ledger_print_json(json_pack("{sI}", "objects", (json_int_t)count));
    (void)fprintf(opening.file ? stdout : stderr, "Objects exported: %" PRIu64 "\n", count);
    return 0;
}

/* One from before a restore may be under keys that are lost, so that is said first. */
static int open_export(struct opening *opening, struct span file, struct ledger_export *out,
                       struct fault *fault)
{
    TRY(opening_read_published(opening, PUBLISHED_INDEX, fault));
    const int result = ledger_export_open(opening->session.keyring, file, out, fault);

    if ((result == 0 || out->head.position) &&
        out->head.position < published_restore_start(opening->published))
        return FAIL(fault, FAULT_INTEGRITY,
                    "the exported ledger is from before a restore that an admin has accepted, and "
                    "nothing was imported; export it again");
    return result;
}

/* How the published ledger stands to the one that the exporting machine was shown. */
static int compare_heads(struct opening *opening, struct ledger_head head, enum verdict *out,
                         struct fault *fault)
{
    const int result = published_check_head(opening->published, head);

    if (result == VERDICT_LEDGER_BEHIND || result == VERDICT_LEDGER_FORKED)
        *out = result == VERDICT_LEDGER_BEHIND ? VERDICT_ROLLBACK : VERDICT_FORK;
    else if (result == VERDICT_UNCHECKED)
        *out = published_refusal(opening->published).verdict;
    return *out ? 0 : published_explain(result, "read", fault);
}

static int show_import(struct opening *opening, uint64_t count, const struct ledger_import *import,
                       enum verdict of_published)
{
    if (!opening->differences)
        printf("Objects in the file: %" PRIu64 ", of which new or newer: %" PRIu64 "\n", count,
               import->newer);
    if (import->record.order == LEDGER_FORKED && opening->differences)
        TRY(opening_collect_record(opening, VERDICT_FORK));
    else if (import->record.order == LEDGER_FORKED)
        printf("different history: the volume record\n");
    if (of_published && !opening->differences)
        printf("%s: the published ledger\n", difference_title(of_published));
    TRY(differences_show_forks(&opening->found));
    if (!opening->differences)
        return 0;
    return ledger_print_json(json_pack(
        "{sIsIsOss?}", "objects", (json_int_t)count, "newer", (json_int_t)import->newer,
        "differences", opening->differences, "published_ledger", difference_kind(of_published)));
}

int command_ledger_import(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        "ledger import", "SHARE [FILE]",
        .summary = "Adds what another machine has seen of the volume, from FILE or standard input, "
                   "and lists whatever the two were told different histories of."};
    SCOPED(opening_clear) struct opening opening = OPENING_START(opening);
    struct ledger_import import = {.forked = differences_add, .context = &opening.found};
    AUTO_FREE uint8_t *bytes = NULL;
    struct ledger_export export = {0};
    enum verdict of_published = VERDICT_SOUND;
    size_t size = 0;
    int result;

    TRY(opening_parse(&opening, usage, NULL, argc, argv, fault));
    if (!opening.file && isatty(STDIN_FILENO))
        return FAIL(fault, FAULT_USAGE, "missing argument; give the FILE to import");
    result = export_file_read(opening.file, &bytes, &size);
    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "cannot read '%.500s': %s; give an exported ledger",
                    opening.file ? opening.file : "-", strerror(-result));
    TRY(opening_open(&opening, false, fault));
    TRY(open_export(&opening, span_of(bytes, size), &export, fault));
    TRY(compare_heads(&opening, export.head, &of_published, fault));
    TRY(ledger_import(opening.ledger, &export, &import, fault));
    TRY(show_import(&opening, export.count, &import, of_published));
    if (published_is_refused(opening.published))
        return FAIL(fault, FAULT_INTEGRITY, "%s", published_refusal(opening.published).fault.text);
    if (of_published == VERDICT_ROLLBACK)
        return FAIL(fault, FAULT_INTEGRITY,
                    "the published ledger is older than the other machine has seen (a rollback), "
                    "and this one now refuses what has gone back too; " PUBLISHED_REMEDY);
    if (opening.found.count || import.record.order == LEDGER_FORKED || of_published)
        return FAIL(fault, FAULT_INTEGRITY,
                    "the two machines were told different histories, and this one keeps its own; "
                    "unless the volume was restored from a backup in between, the server is "
                    "dishonest");
    return ledger_note_volume(opening.share_key, opening.found.record, fault);
}
