/* Removing people, changing what they may do, and taking over what they leave. */
#include "keymgmt/revise/work.h"

#include "common/text.h"
#include "keymgmt/roles.h"

#include <string.h>
#include <sys/param.h>

#define EACH_SLOT(slot, record)                                                                    \
    for (struct record_slot * (slot) = (record)->slots;                                            \
         (slot) < (record)->slots + (record)->slot_count; (slot)++)

static bool are_one_person(const struct record_slot *a, const struct record_slot *b)
{
    return strcmp(a->principal, b->principal) == 0;
}

static int find_named(const struct work *work, struct record_slot **out)
{
    *out = record_slot_named(&work->draft.record, work->change->name);
    if (!*out)
        return FAIL(work->fault, FAULT_OTHER,
                    "the volume has no key slot named '%.300s'; see 'rtnfs key list'",
                    work->change->name);
    return 0;
}

/* The recovery key may be lost, so it counts only while it is in use. */
static bool counts_as_admin(const struct work *work, const struct record_slot *slot)
{
    return slot->admin &&
           (slot->kind != SLOT_RECOVERY || work->access->slot->kind == SLOT_RECOVERY);
}

static int refuse_last_admin(const struct work *work, const char *verb)
{
    return FAIL(work->fault, FAULT_OTHER,
                "'%s' is the last admin, and was not %s; add another first with 'rtnfs key add "
                "--admin' or 'rtnfs key role --admin'",
                work->change->name, verb);
}

/* The person must not keep, through another's slot, what they are to lose. */
static int check_ways_in(const struct work *work, const struct record_slot *loser, bool only_admins)
{
    EACH_SLOT (slot, &work->draft.record) {
        if (slot->kind == SLOT_RECOVERY && are_one_person(slot, loser))
            return FAIL(
                work->fault, FAULT_OTHER,
                "%s was shown the recovery key, which would still let them in, so nothing "
                "was changed; first have another admin run 'rtnfs key recovery', or if they "
                "are staying, add their new slot",
                slot->principal);
        if (strcmp(slot->maker, loser->principal) == 0 && (slot->admin || !only_admins) &&
            !slot_is_unused_invitation(slot) && !slot_is_guest_of(&work->draft.record, slot, loser))
            return FAIL(
                work->fault, FAULT_OTHER,
                "%s chose the first passphrase of the key slot '%s', which would still let "
                "them in, so nothing was changed; first have its user run 'rtnfs key passwd'",
                slot->maker, slot->name);
    }
    return 0;
}

/* Their maker may have kept them. */
static int withdraw_invitations(struct work *work, struct record_slot **named)
{
    const struct record *record = &work->draft.record;

    for (size_t i = record->slot_count; i-- > 0;) {
        struct record_slot *slot = &record->slots[i];

        if (slot == *named || !slot_is_unused_invitation(slot) ||
            strcmp(slot->maker, (*named)->principal) != 0)
            continue;
        TRY(draft_remove(&work->draft, slot, ENDING_LAPSED));
        TRY(find_named(work, named));
        i = record->slot_count;
    }
    return 0;
}

int revise_remove(struct work *work)
{
    const struct record *record = &work->draft.record;
    struct record_slot *leaving;
    bool has_other_admin = false;
    bool has_other_slot = false;

    TRY(find_named(work, &leaving));
    if (!work->draft.admin_key)
        return work_amend(
            work, (struct amendment){AMENDMENT_DISMISSAL, .dismissed = leaving - record->slots});
    EACH_SLOT (slot, record) {
        has_other_admin |= slot != leaving && counts_as_admin(work, slot);
        has_other_slot |=
            slot != leaving && slot->kind != SLOT_RECOVERY && are_one_person(slot, leaving);
    }
    if (!has_other_admin)
        return refuse_last_admin(work, "removed");
    if (leaving->kind != SLOT_RECOVERY && !has_other_slot)
        TRY(check_ways_in(work, leaving, false));
    TRY(withdraw_invitations(work, &leaving));
    work_witness(work, leaving->public_key, false);
    return draft_remove(&work->draft, leaving, ENDING_REMOVED);
}

int revise_check_terms(const struct work *work, const struct record_slot *slot)
{
    const struct record_slot *host =
        *slot->host ? record_slot_named(&work->draft.record, slot->host) : NULL;
    const char *objection = NULL;

    if (slot->admin && (slot->role < ROLE_MEMBER || slot->until))
        objection = "an admin is a member or an editor, and has no end; leave out --admin, or give "
                    "--no-admin";
    else if (slot->admin && (host || slot_is_unused_invitation(slot)))
        objection = "a guest cannot be an admin, nor can someone who has yet to join; add them "
                    "with 'rtnfs key add --admin'";
    else if (slot->role == ROLE_MIRROR && slot->may_invite)
        objection = "a mirror has no key to pass on; leave out --may-invite";
    else if (slot->kind == SLOT_KEYLESS && slot->role != ROLE_MIRROR)
        objection =
            "only a mirror does without a key; add a slot with --recipient or --new-passfile";
    else if (host && (slot->role > host->role || slot->role == ROLE_MIRROR ||
                      slot_end(slot) > slot_end(host) || slot->may_invite > host->may_invite))
        objection = "a guest cannot have more rights or time than their host; remove the guest, "
                    "and invite them yourself";
    return objection ? FAIL(work->fault, FAULT_USAGE, "%s", objection) : 0;
}

static int drop_admin(struct work *work, struct record_slot *named)
{
    bool has_other_admin = false;
    bool was_admin = false;

    EACH_SLOT (slot, &work->draft.record) {
        was_admin |= slot->admin && are_one_person(slot, named);
        has_other_admin |= counts_as_admin(work, slot) && !are_one_person(slot, named);
    }
    if (!was_admin)
        return 0;
    if (!has_other_admin)
        return refuse_last_admin(work, "demoted");
    TRY(check_ways_in(work, named, true));
    EACH_SLOT (slot, &work->draft.record)
        slot->admin &= !are_one_person(slot, named);
    TRY(withdraw_invitations(work, &named));
    return draft_replace_admin_key(&work->draft);
}

static struct record_slot *find_host_among(const struct record *record, const char *principal)
{
    EACH_SLOT (host, record)
        EACH_SLOT (slot, record)
            if (strcmp(host->principal, principal) == 0 && slot != host &&
                strcmp(slot->host, host->name) == 0)
                return host;
    return NULL;
}

static int take_keys_away(struct work *work, struct record_slot named)
{
    struct draft *draft = &work->draft;

    TRY(check_ways_in(work, record_slot_named(&draft->record, named.name), false));
    for (const struct record_slot *host; (host = find_host_among(&draft->record, named.principal));)
        TRY(draft_remove_guests(draft, host->name));
    EACH_SLOT (slot, &draft->record)
        if (are_one_person(slot, &named) && slot_has_key(slot))
            TRY(draft_end_epoch(draft, slot, ENDING_REMOVED));
    return 0;
}

static void limit_guests(const struct record *record, const struct record_slot *host)
{
    EACH_SLOT (slot, record) {
        if (!slot_is_guest_of(record, slot, host))
            continue;
        slot->role = MIN(slot->role, host->role);
        slot->may_invite &= host->may_invite;
        if (host->until)
            slot->until = MIN(slot->until ?: NO_END, host->until);
    }
}

/* An unvouched guest goes for good when their time is up, and takes their own guests along. */
static bool can_be_vouched_for(const struct record *record, const struct record_slot *slot)
{
    const struct record_slot *host = *slot->host ? record_slot_named(record, slot->host) : NULL;

    return host && !slot_is_unvouched(host) && !slot_is_unused_invitation(slot);
}

/* Only the named slot is revived: the key of another that has ended may be lost. */
static int set_terms(struct work *work, struct record_slot *slot, bool is_named)
{
    const struct terms *terms = &work->change->terms;

    if (is_named && slot->has_ended && !terms->until)
        return FAIL(
            work->fault, FAULT_USAGE,
            "the key slot '%s' has ended; to let them in again, give --until TIME or --until never",
            slot->name);
    slot->role = terms->role;
    if (terms->may_invite || slot->role == ROLE_MIRROR)
        slot->may_invite = terms->may_invite == CHOICE_YES;
    if (terms->until)
        slot->until = terms->until == NO_END ? 0 : terms->until;
    slot->has_ended &= !is_named;
    slot->is_countersigned = can_be_vouched_for(&work->draft.record, slot);
    TRY(revise_check_terms(work, slot));
    limit_guests(&work->draft.record, slot);
    return 0;
}

int revise_role(struct work *work)
{
    const struct terms *terms = &work->change->terms;
    struct record_slot *named;

    TRY(find_named(work, &named));
    if (terms->admin == CHOICE_NO || (terms->admin == CHOICE_UNSAID && terms->role < ROLE_MEMBER))
        TRY(drop_admin(work, named));
    TRY(find_named(work, &named));
    if (terms->role == ROLE_MIRROR) {
        TRY(withdraw_invitations(work, &named));
        TRY(take_keys_away(work, *named));
        TRY(find_named(work, &named));
    }
    if (terms->admin == CHOICE_YES && *named->maker && !*named->host &&
        !record_standing(&work->draft.record, named->maker).is_admin)
        return FAIL(
            work->fault, FAULT_OTHER,
            "%s chose the first passphrase of the key slot '%s', and would be an admin "
            "through it, so nothing was changed; first have its user run 'rtnfs key passwd'",
            named->maker, named->name);
    named->admin |= terms->admin == CHOICE_YES;
    EACH_SLOT (slot, &work->draft.record)
        if (are_one_person(slot, named))
            TRY(set_terms(work, slot, slot == named));
    work->draft.needs_grants = true;
    return 0;
}

int revise_adopt(struct work *work)
{
    struct record *record = &work->draft.record;
    const char *leaver = work->change->principal;
    const char *adopter = work->change->maker;
    const struct record_slot *slot = record_slot_of(record, leaver);
    struct adoption *adoption = record_adoption(record, leaver);

    if (slot)
        return FAIL(work->fault, FAULT_OTHER,
                    "%s still has the key slot '%s'; remove it first with 'rtnfs key remove'",
                    leaver, slot->name);
    if (!record_last_leave(record, leaver))
        return FAIL(work->fault, FAULT_OTHER,
                    "%.300s has never had a key slot in this volume; give the user as 'rtnfs who' "
                    "shows them",
                    leaver);
    if (!record_standing(record, adopter).is_admin)
        return FAIL(work->fault, FAULT_DENIED,
                    "%s has no admin's key slot of their own; mount as an admin, with your own key",
                    adopter);
    if (!adoption && record->adoption_count == RECORD_ADOPTIONS_MAX)
        return -EMSGSIZE;
    if (!adoption) {
        adoption = &record->adoptions[record->adoption_count++];
        TRY(text_format(adoption->leaver, sizeof adoption->leaver, "%s", leaver));
    }
    for (struct adoption *each = record->adoptions;
         each < record->adoptions + record->adoption_count; each++)
        if (each == adoption || strcmp(each->adopter, leaver) == 0)
            TRY(text_format(each->adopter, sizeof each->adopter, "%s", adopter));
    return 0;
}
