/*
 * Editors save by giving a new file, the heir, the name of an old one, its predecessor. They rename
 * the heir over it, or rename it away first. Either way its rules must hold when the heir shows.
 */
#include "common/text.h"
#include "ganesha-fsal/guard/caller_rights.h"
#include "ganesha-fsal/guard/vacated.h"
#include "ganesha-fsal/transaction/transaction.h"
#include "policy/query.h"

static bool names_a_file(const struct name_change *change)
{
    return change->to_name && change->kind != NAME_CREATE_DIRECTORY &&
           !handle_is_directory(change->subject.object);
}

static int subject_of_heir(const struct transaction *transaction, const struct name_change *change,
                           struct guard_subject *out)
{
    const struct staged *staged =
        transaction->created ?: transaction_find(transaction, change->subject.body);

    *out = (struct guard_subject){0};
    if (staged)
        subject_of_header(&staged->header, out);
    else if (change->subject.body)
        TRY(subject_of_body(change->subject.body, out));
    return 0;
}

/* Returns 1 if it is a file that has rules, and a name. */
static int has_rules(struct handle *file, struct guard_subject *out)
{
    struct facts facts;

    if (!file || file->base.type != REGULAR_FILE)
        return 0;
    int result = subject_of_body(file, out);
    if (result == 0 && !subject_is_marked(file, out))
        return 0;
    if (result >= 0)
        result = below_facts(file, &facts);
    if (result < 0)
        return result == -ESTALE ? 0 : result;
    return facts.links > 0;
}

/* The server cannot check a seal, only that there is one. */
static int pass_on(const struct transaction *transaction, const struct name_change *change,
                   struct handle *predecessor, bool is_entitled)
{
    struct guard_subject old;
    struct guard_subject heir;
    const struct caller_rights caller = {&old, transaction->principal, .rights = NULL};
    int result = handle_same(predecessor, change->subject.body) ? 0 : has_rules(predecessor, &old);

    if (result <= 0)
        return result;
    TRY(subject_of_heir(transaction, change, &heir));
    if (!is_entitled || !*heir.identity.principal ||
        (old.has_sealed_ranges && !heir.has_sealed_ranges))
        return caller_rights_deny(&caller, "replace", NO_BLOCK);
    result =
        query_inherit(guard_policy_folder(), &old.identity, transaction->principal, &heir.identity);
    if (result == -EACCES)
        return caller_rights_deny(&caller, "replace", NO_BLOCK);
    return result < 0 ? guard_refuse_unanswered(result) : 0;
}

/*
 * The name is kept for whoever vacated it, or the editor could write into another's file. Their
 * mount names the predecessor too, since a restart or a long outage makes the server forget it.
 */
static int pass_on_from_vacated(const struct transaction *transaction,
                                const struct name_change *change)
{
    AUTO(handle_release) struct handle *moved = NULL;
    struct vacated vacated;

    if (vacated_find(change->to.object, change->to_name, &vacated)) {
        int result = below_find(wire_span(&vacated.file), &moved);

        TRY(result == -ESTALE ? 0 : result);
        if (moved && strcmp(vacated.principal, transaction->principal) != 0)
            TRY(pass_on(transaction, change, moved, false));
    }
    struct handle *predecessor = transaction->predecessor ?: moved;

    return predecessor ? pass_on(transaction, change, predecessor, true) : 0;
}

/* Repair moves misplaced files out of names that were never theirs, and changes no entry for it. */
static bool drops_an_entry(const struct transaction *transaction, const struct name_change *change)
{
    const struct staged *directory = transaction_find(transaction, change->from.body);

    return directory && !header_same_body(&directory->old_header, &directory->header);
}

/* If the rename fails after all, the name is not free, and so the note is not used. */
static int note_vacated(const struct transaction *transaction, const struct name_change *change)
{
    struct guard_subject subject;
    struct vacated vacated;
    int result = has_rules(change->subject.body, &subject);

    if (result <= 0)
        return result;
    TRY(below_wire(change->subject.body, &vacated.file));
    TRY(text_format(vacated.principal, sizeof vacated.principal, "%s", transaction->principal));
    vacated_add(change->from.object, change->from_name, &vacated);
    return 0;
}

int guard_pass_on_rules(const struct transaction *transaction, const struct name_change *change)
{
    if (!names_a_file(change))
        return 0;
    /* First, since the name of a file that only now inherits rules has had none. */
    if (change->kind == NAME_RENAME && drops_an_entry(transaction, change))
        TRY(note_vacated(transaction, change));
    return change->victim.object ? pass_on(transaction, change, change->victim.object, true)
                                 : pass_on_from_vacated(transaction, change);
}

void guard_note_applied(const struct name_change *change)
{
    if (names_a_file(change))
        vacated_remove(change->to.object, change->to_name);
}
