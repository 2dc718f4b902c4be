/* rtnfs ledger accept: goes on from a volume that was restored from a backup. */
#include "cli/ledger/commands.h"
#include "cli/ledger/opening.h"
#include "cli/output.h"
#include "common/log.h"
#include "common/text.h"
#include "tools/ledger/acceptance.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

struct acceptance {
    struct opening opening;
    bool yes;
    bool anyway;
    bool keeps_everyone;
    bool is_replaced;
    bool needs_renewal;
    enum reach reach;
    enum verdict record;
    enum verdict published; /* as this machine judges it */
    json_t *returned;       /* the names of the slots that it knows to be removed */
};

static void acceptance_clear(struct acceptance *acceptance)
{
    opening_clear(&acceptance->opening);
    json_decref(acceptance->returned);
}

static int show_volume(struct acceptance *acceptance, struct fault *fault)
{
    struct opening *opening = &acceptance->opening;
    uint8_t held[VOLUME_ID_BYTES];
    char ids[2][2 * VOLUME_ID_BYTES + 1];
    const int is_replaced = differences_find_former_volume(&opening->found, held, fault);

    if (is_replaced <= 0)
        return is_replaced;
    acceptance->is_replaced = true;
    text_hex(held, VOLUME_ID_BYTES, ids[0]);
    text_hex(opening->session.record.summary.volume_id, VOLUME_ID_BYTES, ids[1]);
    if (opening->differences)
        return opening_collect(opening, json_pack("{ssssssss}", "kind", "replaced", "of", "volume",
                                                  "id", ids[1], "was", ids[0]));
    printf("another volume: %s, in place of %s\n", ids[1], ids[0]);
    return 0;
}

static int show_record(struct acceptance *acceptance, struct fault *fault)
{
    struct opening *opening = &acceptance->opening;
    struct ledger_record_order record;

    TRY(ledger_compare_record(opening->ledger, opening->found.record, &record, fault));
    acceptance->record = freshness_of_order(record.order);
    if (acceptance->record == VERDICT_SOUND)
        return 0;
    if (opening->differences)
        return opening_collect_record(opening, acceptance->record);
    printf("%s: the volume record, from number %" PRIu64 " to %" PRIu64
           "; roles, passphrases and newcomers are as they were then, so check 'rtnfs key list'\n",
           difference_title(acceptance->record), record.held_serial, record.serial);
    return 0;
}

static int add_returned(void *context, const struct record_slot *slot)
{
    struct acceptance *acceptance = context;
    json_t *name = json_string_nocheck(slot->name);

    if (json_array_append_new(acceptance->returned, name))
        return -ENOMEM;
    if (acceptance->opening.differences)
        return 0;
    (void)fputs("removed since, and has a key again: ", stdout);
    output_print_name(name);
    putchar('\n');
    return 0;
}

static int look(struct acceptance *acceptance, struct fault *fault)
{
    struct opening *opening = &acceptance->opening;
    struct differences *found = &opening->found;

    TRY(opening_read_published(opening, PUBLISHED_UNCACHED, fault));
    acceptance->needs_renewal = published_needs_renewal(opening->published);
    TRY(show_volume(acceptance, fault));
    TRY(show_record(acceptance, fault));
    if (!acceptance->keeps_everyone)
        TRY(differences_find_returned(found, &opening->session.record, add_returned, acceptance,
                                      fault));
    TRY(differences_find_objects(found, fault));
    acceptance->published = published_refusal(opening->published).verdict ?: found->of_published;
    if (opening->differences)
        return 0;
    if (acceptance->published)
        printf("%s: the published ledger\n", difference_title(acceptance->published));
    if (found->skipped)
        printf("paths that are damaged or denied: %" PRIu64 "\n", found->skipped);
    if (found->unmet)
        printf("objects that were not found, and will be forgotten: %" PRIu64 "\n", found->unmet);
    return 0;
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

static int note_record(const struct opening *opening, struct fault *fault)
{
    return ledger_note_record(
        opening->ledger, span_of(opening->session.stored, opening->session.stored_size), 0, fault);
}

static int remove_again(struct acceptance *acceptance, const char *name, struct fault *fault)
{
    struct session *session = &acceptance->opening.session;
    const struct record_slot *slot = record_slot_named(&session->record, name);

    /* A guest goes with their host. The other two kinds need a new secret, and so a person. */
    if (!slot || slot->kind == SLOT_RECOVERY || strcmp(name, session->own.name) == 0)
        return 0;
    TRY(session_apply_with_care(session, (struct key_change){KEY_REMOVE, .name = name}, fault));
    TRY(note_record(&acceptance->opening, fault));
    if (!acceptance->opening.differences)
        printf("Removed '%s' again.\n", name);
    return 0;
}

static bool has_gone_back(const struct acceptance *acceptance)
{
    return acceptance->anyway || acceptance->record || acceptance->published ||
           acceptance->opening.found.count;
}

static int renew_keys(struct acceptance *acceptance, struct fault *fault)
{
    TRY(session_apply(&acceptance->opening.session, (struct key_change){.kind = KEY_REPLACE_ALL},
                      fault));
    return note_record(&acceptance->opening, fault);
}

static int prepare_era(struct acceptance *acceptance, struct fault *fault)
{
    const struct opening *opening = &acceptance->opening;
    const int reach = acceptance_reach(&opening->found, fault);

    TRY(reach);
    acceptance->reach = reach;
    if (reach == REACH_SOME && !acceptance->anyway && !acceptance->keeps_everyone)
        return FAIL(
            fault, FAULT_DENIED,
            "nothing was accepted, since this key was no admin's in the record that was lost, "
            "and machines that have seen that would not follow; use the recovery key or "
            "another admin's, or give --anyway and have each of those accept too");
    if (!acceptance->anyway && !acceptance->record && !acceptance->published)
        return 0;
    /* Nobody can list all who were given the restored keys in the time that is lost. */
    acceptance->needs_renewal = true;
    return ledger_require_renewal(opening->ledger, opening->session.record.summary.epoch, fault);
}

static int accept_all(struct acceptance *acceptance, struct fault *fault)
{
    struct opening *opening = &acceptance->opening;
    const bool is_admin = opening->session.own.admin;
    const bool starts_era = is_admin && has_gone_back(acceptance);
    struct fault refusal;
    uint64_t count;

    if (!is_admin && opening->found.of_published)
        return FAIL(fault, FAULT_DENIED,
                    "nothing was accepted, since only an admin can start the published ledger "
                    "afresh; have one run 'rtnfs ledger accept'");
    TRY(starts_era ? prepare_era(acceptance, fault) : 0);
    TRY(acceptance_make(&opening->found, starts_era, fault));
    TRY(acceptance->keeps_everyone ? ledger_forget_undone(opening->ledger, fault) : 0);
    for (size_t i = 0; is_admin && i < json_array_size(acceptance->returned); i++)
        if (remove_again(acceptance, json_string_value(json_array_get(acceptance->returned, i)),
                         &refusal) < 0)
            log_warning("%s", refusal.text);
    TRY(is_admin && acceptance->needs_renewal ? renew_keys(acceptance, fault) : 0);
    /* The others give up all that they have seen, so the published ledger must have everything. */
    TRY(starts_era ? differences_note_all(&opening->found, fault) : 0);
    TRY(opening_read_published(opening, PUBLISHED_WHOLE, fault));
    return acceptance_publish_all(opening->published, &count, fault);
}

/* It never asks, since the question would come before the list. */
static int conclude_in_json(struct acceptance *acceptance, bool differs, struct fault *fault)
{
    const struct opening *opening = &acceptance->opening;

    if (differs && acceptance->yes)
        TRY(accept_all(acceptance, fault));
    TRY(ledger_print_json(
        json_pack("{sO ss? sO sI sI sb}", "differences", opening->differences, "published_ledger",
                  difference_kind(acceptance->published), "removed_since", acceptance->returned,
                  "skipped", (json_int_t)opening->found.skipped, "missing",
                  (json_int_t)opening->found.unmet, "accepted", differs && acceptance->yes)));
    return differs && !acceptance->yes
               ? FAIL(fault, FAULT_OTHER, "nothing was accepted; to accept, add --yes")
               : 0;
}

static int conclude_in_words(struct acceptance *acceptance, bool differs, struct fault *fault)
{
    if (!differs) {
        puts("Nothing has gone back.");
        return 0;
    }
    if (!acceptance->yes)
        TRY(confirm(fault));
    TRY(accept_all(acceptance, fault));
    const bool is_admin = acceptance->opening.session.own.admin;

    if (is_admin && acceptance->needs_renewal)
        puts("Replaced the volume's keys.");
    if (!is_admin || !has_gone_back(acceptance))
        puts("Accepted, on this machine.");
    else if (acceptance->reach == REACH_ALL && !acceptance->anyway)
        puts("Accepted, for every machine.");
    else
        puts("Accepted. A machine that has seen a later admin key must accept too.");
    return 0;
}

int command_ledger_accept(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        "ledger accept", "SHARE",
        .summary = "After a restore from backup: lists what has gone back, and asks whether to go "
                   "on from there. Unmount the volume first.",
        .details = "An admin's acceptance serves every machine, and removes again whoever this\n"
                   "machine has seen removed since the backup."};
    SCOPED(acceptance_clear)
    struct acceptance acceptance = {OPENING_START(acceptance.opening), .returned = json_array()};
    struct opening *opening = &acceptance.opening;
    struct fault bar = {0};

    const struct option_spec extra[] = {
        {"yes", .flag = &acceptance.yes, .help = "do not ask"},
        {"anyway", .flag = &acceptance.anyway,
         .help = "for an admin: even if only other machines have seen a later state"},
        {"keep-everyone", .flag = &acceptance.keeps_everyone,
         .help = "remove nobody again, since an attacker had removed them"},
    };

    TRY(opening_parse(opening, usage, extra, argc, argv, fault));
    TRY(opening_open(opening, true, fault));
    if (acceptance.anyway)
        TRY(revision_require_admin(opening->session.keyring, fault));
    TRY(ledger_claim(opening->ledger, fault));
    TRY(look(&acceptance, fault));
    const bool differs = has_gone_back(&acceptance) || acceptance.keeps_everyone ||
                         acceptance.is_replaced || opening->found.unmet ||
                         opening->found.unsealed ||
                         (opening->session.own.admin &&
                          (json_array_size(acceptance.returned) || acceptance.needs_renewal));

    TRY((opening->differences ? conclude_in_json : conclude_in_words)(&acceptance, differs, fault));
    published_explain_bar(opening->published, &bar);
    if (bar.kind != FAULT_NONE && opening->session.own.admin)
        return FAIL(fault, FAULT_OTHER, "%s", bar.text);
    if (bar.kind != FAULT_NONE)
        log_warning("%s", bar.text);
    return 0;
}
