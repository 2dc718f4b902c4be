/* New passphrases, key pairs and recovery keys. */
#include "keymgmt/revise/work.h"

#include "common/text.h"
#include "keymgmt/curve.h"
#include "keymgmt/invitation.h"
#include "keymgmt/proof.h"
#include "keymgmt/roles.h"
#include "keymgmt/slot.h"

#include <string.h>

/* Puts a slot's private key under the change's credential. -EINVAL if that is of the wrong kind. */
static int protect(const struct work *work, struct record_slot *slot,
                   const struct secret *private_key)
{
    const struct credential *credential = work->change->credential;
    const struct secret *guard = slot->kind == SLOT_RECOVERY ? credential->keys : credential->text;

    if (credential->kind == CREDENTIAL_IDENTITIES || !guard)
        return -EINVAL;
    return slot_protect(slot, work->draft.record.summary.volume_id, private_key, guard);
}

int revise_protect_new(struct work *work, struct record_slot *slot, struct secret **private_key)
{
    if (slot->kind == SLOT_IDENTITY) {
        *private_key = secret_copy(secret_span(work->change->credential->keys));
        return *private_key ? x25519_public(*private_key, slot->public_key) : -ENOMEM;
    }
    *private_key = secret_random(KEY_BYTES);
    return *private_key ? protect(work, slot, *private_key) : -ENOMEM;
}

static int add_guarded(struct work *work, struct record_slot *slot, struct secret **private_key)
{
    TRY(revise_protect_new(work, slot, private_key));
    work_witness(work, slot->public_key, true);
    return draft_add(&work->draft, slot);
}

/* For an admin. Only its holder can pass a slot's private key on. */
static int replace(struct work *work, struct record_slot *old, struct record_slot slot)
{
    AUTO_SECRET struct secret *private_key = NULL;
    struct draft *draft = &work->draft;
    const bool is_own = old == work_own_slot(work);
    const bool holds_heir =
        is_own && memcmp(old->public_key, work->access->slot->public_key, PUBLIC_KEY_BYTES) != 0;
    struct heir heir;

    TRY(draft_end_epoch(draft, old, is_own ? ENDING_INHERITED : ENDING_REMOVED));
    *slot.maker = '\0';
    slot.heir = (struct heir){0};
    TRY(revise_protect_new(work, &slot, &private_key));
    work_witness(work, slot.public_key, true);
    *old = slot;
    if (!is_own)
        return 0;
    TRY(slot_bequeath(draft->record.summary.volume_id,
                      holds_heir ? work->access->private_key : work->access->slot_key, private_key,
                      &heir));
    memcpy(draft_last_epoch(draft)->heir, heir.public_key, PUBLIC_KEY_BYTES);
    memcpy(draft_last_epoch(draft)->private_key, heir.bequest, WRAPPED_KEY_BYTES);
    return 0;
}

int claim_proof(const struct record *record, const struct record_slot *slot,
                const struct secret *private_key, const uint8_t *peer, uint8_t out[DIGEST_BYTES])
{
    uint8_t bytes[2 * PUBLIC_KEY_BYTES + WRAPPED_KEY_BYTES];
    struct writer claim = writer_of(bytes, sizeof bytes);

    writer_copy(&claim, slot->public_key, PUBLIC_KEY_BYTES);
    writer_copy(&claim, slot->heir.public_key, PUBLIC_KEY_BYTES);
    writer_copy(&claim, slot->heir.bequest, WRAPPED_KEY_BYTES);
    return proof_of(secret_span(private_key), peer, record->summary.volume_id, writer_span(&claim),
                    out);
}

/* A record without roles has no signing keys, and only an admin could bring them in. */
static int claim(struct work *work, struct record_slot *slot)
{
    const struct record *record = &work->draft.record;
    uint8_t admin_key[PUBLIC_KEY_BYTES];

    slot->heir.state = HEIR_CLAIMED;
    TRY(ed25519_public_as_x25519(record->summary.admin_key, admin_key));
    return claim_proof(record, slot, work->access->slot_key, admin_key, slot->heir.proof);
}

/* For anyone but an admin. */
static int name_heir(struct work *work, struct record_slot *slot, const struct secret *heir_key)
{
    const uint8_t *volume_id = work->draft.record.summary.volume_id;
    AUTO_SECRET struct secret *signing_key = NULL;
    struct amendment amendment = {AMENDMENT_HEIR, .heir.state = HEIR_SIGNED};

    TRY(slot_bequeath(volume_id, work->access->slot_key, heir_key, &amendment.heir));
    work_witness(work, amendment.heir.public_key, true);
    slot->heir = amendment.heir;
    if (!work->draft.record.has_roles)
        return claim(work, slot);
    TRY(heir_signing_key(volume_id, heir_key, &signing_key));
    TRY(ed25519_public(signing_key, amendment.signing_key));
    return work_amend(work, amendment);
}

static int replace_identity(struct work *work, struct record_slot *slot)
{
    const struct credential *credential = work->change->credential;

    if (work->change->kind != KEY_ROTATE || credential->kind != CREDENTIAL_IDENTITIES)
        return -EINVAL;
    if (work->draft.admin_key)
        return replace(work, slot, *slot);
    if (!work->draft.record.has_roles)
        return FAIL(work->fault, FAULT_DENIED,
                    "until someone in this volume has a role, only an admin replaces an identity; "
                    "ask one to add your new one, and remove '%s'",
                    slot->name);
    return name_heir(work, slot, credential->keys);
}

int revise_passphrase(struct work *work)
{
    struct record_slot *slot = work_own_slot(work);
    AUTO_SECRET struct secret *heir_key = NULL;

    if (slot_is_unused_invitation(slot))
        return FAIL(work->fault, FAULT_USAGE,
                    "that key is an invitation; run 'rtnfs join' with it");
    if (slot->kind != SLOT_PASSPHRASE)
        return replace_identity(work, slot);
    if (work->change->kind == KEY_PASSPHRASE)
        return protect(work, slot, work->access->private_key);
    if (work->draft.admin_key)
        return replace(work, slot, *slot);
    heir_key = secret_random(KEY_BYTES);
    TRY(heir_key ? name_heir(work, slot, heir_key) : -ENOMEM);
    return protect(work, slot, heir_key);
}

int revise_join(struct work *work)
{
    struct record_slot *slot = work_own_slot(work);

    if (!slot_is_unused_invitation(slot))
        return FAIL(work->fault, FAULT_DENIED, INVITATION_USED_TEXT);
    return name_heir(work, slot, work->change->credential->keys);
}

int revise_reset(struct work *work)
{
    const struct record *record = &work->draft.record;
    struct record_slot *found = NULL;
    size_t count = 0;

    for (size_t i = 0; i < record->slot_count; i++) {
        if (record->slots[i].kind == SLOT_PASSPHRASE &&
            strcmp(record->slots[i].principal, work->change->principal) == 0) {
            found = &record->slots[i];
            count++;
        }
    }
    if (count != 1)
        return FAIL(work->fault, FAULT_OTHER,
                    "%s has %zu passphrase slots, not one; use 'rtnfs key add' and 'rtnfs key "
                    "remove' with the recovery key",
                    work->change->principal, count);
    return replace(work, found, *found);
}

/* Whether its user has lost a slot for good, and with it the other way into their sealed ranges. */
static bool may_be_last_way_in(const struct record *record, const struct record_slot *recovery)
{
    for (size_t i = 0; i + 1 < record->summary.epoch; i++) {
        const struct past_epoch *past = &record->past[i];

        if (past->ending == ENDING_REMOVED && strcmp(past->principal, recovery->principal) == 0 &&
            strcmp(past->name, RECOVERY_SLOT_NAME) != 0)
            return true;
    }
    return false;
}

int revise_recovery_key(struct work *work)
{
    struct record_slot *old = record_slot_named(&work->draft.record, RECOVERY_SLOT_NAME);
    struct record_slot slot = {
        .name = RECOVERY_SLOT_NAME, .kind = SLOT_RECOVERY, .admin = true, .created = work->now};
    AUTO_SECRET struct secret *private_key = NULL;

    if (old && old != work_own_slot(work) && !work->change->discard_sealed &&
        may_be_last_way_in(&work->draft.record, old))
        return FAIL(work->fault, FAULT_OTHER,
                    "the old recovery key may be the only one that opens sealed ranges of %s; run "
                    "this with the old recovery key, which passes them on, or give them up with "
                    "--discard-sealed",
                    old->principal);
    TRY(text_format(slot.principal, sizeof slot.principal, "%s", work->change->principal));
    slot.role = record_standing(&work->draft.record, slot.principal).role;
    if (slot.role < ROLE_MEMBER)
        return FAIL(
            work->fault, FAULT_DENIED,
            "%s is a %s, and so cannot be an admin; first change that with 'rtnfs key role'",
            slot.principal, role_name(slot.role));
    return old ? replace(work, old, slot) : add_guarded(work, &slot, &private_key);
}
