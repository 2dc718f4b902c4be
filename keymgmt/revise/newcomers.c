/* Adding a slot: by an admin, or by a host for a guest. */
#include "keymgmt/revise/work.h"

#include "common/text.h"
#include "keymgmt/curve.h"
#include "keymgmt/derive.h"
#include "keymgmt/roles.h"

#include <string.h>
#include <sys/param.h>

static void take_terms(const struct terms *terms, struct record_slot *slot)
{
    slot->role = terms->has_role ? terms->role : slot->role;
    slot->admin = terms->admin == CHOICE_YES;
    slot->may_invite |= terms->may_invite == CHOICE_YES;
    if (terms->until)
        slot->until = terms->until == NO_END ? 0 : terms->until;
}

/* Leaves the public key in the slot. */
static int take_key(struct work *work, struct record_slot *slot)
{
    const struct key_change *change = work->change;
    AUTO_SECRET struct secret *private_key = NULL;

    if ((change->credential || change->kind == KEY_INVITE) && change->maker &&
        strcmp(change->maker, slot->principal) != 0)
        TRY(text_format(slot->maker, sizeof slot->maker, "%s", change->maker));
    if (change->credential) {
        slot->kind = SLOT_PASSPHRASE;
        return revise_protect_new(work, slot, &private_key);
    }
    if (change->public_key) {
        slot->kind = change->kind == KEY_INVITE ? SLOT_INVITATION : SLOT_IDENTITY;
        memcpy(slot->public_key, change->public_key, PUBLIC_KEY_BYTES);
        return 0;
    }
    slot->kind = SLOT_KEYLESS;
    private_key = secret_random(KEY_BYTES);
    return private_key ? x25519_public(private_key, slot->public_key) : -ENOMEM;
}

static int append(struct work *work, const struct record_slot *slot)
{
    const int result = draft_add(&work->draft, slot);

    work_witness(work, slot->public_key, true);
    if (result == -EBADMSG)
        return FAIL(work->fault, FAULT_USAGE,
                    "the public key is malformed: no private key belongs to it; ask for it again");
    return result;
}

static int add_guest(struct work *work, struct record_slot *guest)
{
    const struct record_slot *host = work->access->slot;
    const struct record *record = &work->draft.record;

    guest->role = MIN(guest->role, host->role);
    guest->until = host->until;
    memcpy(guest->host, host->name, sizeof guest->host);
    take_terms(&work->change->terms, guest);
    TRY(take_key(work, guest));
    TRY(work_amend(work, (struct amendment){AMENDMENT_GUEST, .guest = *guest}));
    TRY(append(work, guest));
    work->amendment.guest = record->slots[record->slot_count - 1];
    return 0;
}

/* A person has one role, in all their slots. */
static int follow_other_slots(const struct work *work, struct record_slot *slot)
{
    const struct record *record = &work->draft.record;
    const struct record_slot *other = record_slot_of(record, slot->principal);
    const struct terms *terms = &work->change->terms;

    if (!other)
        return 0;
    for (const struct record_slot *each = other; each < record->slots + record->slot_count; each++)
        if (other->has_ended && strcmp(each->principal, slot->principal) == 0)
            other = each;
    if (*other->host)
        return FAIL(work->fault, FAULT_OTHER,
                    "%s is a guest, and can have no other key slot; remove '%s' first",
                    other->principal, other->name);
    if (terms->has_role && terms->role != other->role)
        return FAIL(work->fault, FAULT_OTHER,
                    "%s already has the role %s, and a person has one; leave out --role, or "
                    "change it with 'rtnfs key role'",
                    other->principal, role_name(other->role));
    slot->role = other->role;
    slot->may_invite = other->may_invite;
    slot->until = other->until;
    return 0;
}

static int give_back(struct work *work, const char *principal)
{
    struct record *record = &work->draft.record;
    struct adoption *adoption = record_adoption(record, principal);

    if (adoption && !work->change->gives_back)
        return FAIL(work->fault, FAULT_OTHER,
                    "%s has adopted the files of %s, who would get them back as they now are; move "
                    "out what is private, and add --give-back",
                    adoption->adopter, principal);
    if (adoption)
        *adoption = record->adoptions[--record->adoption_count];
    return 0;
}

static int check_key_is_free(const struct work *work, const struct record_slot *slot)
{
    const struct record *record = &work->draft.record;
    const struct record_slot *twin = record_slot_with(record, slot->public_key);
    const struct past_epoch *former = record_former_slot(record, slot->public_key);

    if (twin)
        return FAIL(work->fault, FAULT_OTHER,
                    "that public key already has the key slot '%s'; give each slot an identity of "
                    "its own",
                    twin->name);
    /* What it wrapped for others is authenticated by whose key it is. */
    if (former && strcmp(former->principal, slot->principal) != 0)
        return FAIL(work->fault, FAULT_OTHER,
                    "that public key once belonged to %s; give this user a new identity",
                    former->principal);
    return 0;
}

int revise_add(struct work *work)
{
    const struct key_change *change = work->change;
    const struct record *record = &work->draft.record;
    struct record_slot slot = {.role = change->terms.role, .created = work->now};

    TRY(text_format(slot.name, sizeof slot.name, "%s", change->name));
    TRY(text_format(slot.principal, sizeof slot.principal, "%s", change->principal));
    if (!work->draft.admin_key)
        return add_guest(work, &slot);
    if (record_slot_named(record, change->name))
        return FAIL(work->fault, FAULT_OTHER,
                    "a key slot named '%s' already exists; remove it first, or give this one "
                    "another name and --user",
                    change->name);
    if (record->slot_count >= RECORD_SLOTS_MAX - 1)
        return -EMSGSIZE; /* the last is for a recovery key */
    TRY(follow_other_slots(work, &slot));
    take_terms(&change->terms, &slot);
    if (slot_end(&slot) <= work->now)
        return FAIL(work->fault, FAULT_USAGE,
                    "the time of %s has ended; give --until TIME or --until never", slot.principal);
    TRY(give_back(work, slot.principal));
    TRY(take_key(work, &slot));
    TRY(revise_check_terms(work, &slot));
    TRY(check_key_is_free(work, &slot));
    return append(work, &slot);
}
