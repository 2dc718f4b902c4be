/* What only an admin can finish, since it takes a new epoch. */
#include "keymgmt/revise/work.h"

#include "format/digest.h"
#include "keymgmt/curve.h"
#include "keymgmt/proof.h"
#include "keymgmt/roles.h"

#include <string.h>

/* Returns 1 if the slot's holder has named its heir. */
static int is_true_heir(const struct record *record, const struct record_slot *slot,
                        const struct secret *admin_key)
{
    const uint8_t *public_key = slot->heir.public_key;
    uint8_t proof[DIGEST_BYTES];

    if (slot->heir.state != HEIR_CLAIMED)
        return slot->heir.state == HEIR_SIGNED;
    if (record_slot_with(record, public_key) || record_former_slot(record, public_key) ||
        record_slot_inherited_by(record, public_key) != slot || x25519_check_public(public_key) < 0)
        return 0;
    TRY(claim_proof(record, slot, admin_key, slot->public_key, proof));
    return digest_equal(proof, slot->heir.proof, DIGEST_BYTES);
}

static int let_heir_take_over(struct draft *draft, struct record_slot *slot)
{
    TRY(draft_end_epoch(draft, slot, ENDING_INHERITED));
    memcpy(draft_last_epoch(draft)->heir, slot->heir.public_key, PUBLIC_KEY_BYTES);
    memcpy(draft_last_epoch(draft)->private_key, slot->heir.bequest, WRAPPED_KEY_BYTES);
    memcpy(slot->public_key, slot->heir.public_key, PUBLIC_KEY_BYTES);
    if (slot->heir.state == HEIR_CLAIMED)
        slot->protected_size = SLOT_PASSPHRASE_BYTES;
    if (slot->kind == SLOT_INVITATION)
        slot->kind = SLOT_IDENTITY;
    *slot->maker = '\0';
    slot->heir = (struct heir){0};
    return 0;
}

static int take_up_heirs(struct draft *draft)
{
    struct record *record = &draft->record;
    AUTO_SECRET struct secret *admin_key = NULL;

    TRY(ed25519_private_as_x25519(draft->admin_key, &admin_key));
    for (struct record_slot *slot = record->slots; slot < record->slots + record->slot_count;
         slot++) {
        const int is_true = is_true_heir(record, slot, admin_key);

        TRY(is_true > 0 ? let_heir_take_over(draft, slot) : is_true);
    }
    return 0;
}

/* Anyone else keeps their slot, so that an admin can extend it and lose no sealed range. */
static bool goes_for_good(const struct record_slot *slot)
{
    return slot_is_unvouched(slot) || slot_is_unused_invitation(slot);
}

static int end_lapsed_slots(struct draft *draft, uint64_t now)
{
    struct record *record = &draft->record;

    for (size_t i = 0; i < record->slot_count;) {
        struct record_slot *slot = &record->slots[i++];

        if (slot_end(slot) > now || slot->admin)
            continue;
        if (goes_for_good(slot)) {
            TRY(draft_remove(draft, slot, ENDING_LAPSED));
            i = 0;
        } else if (slot_has_key(slot)) {
            TRY(draft_end_epoch(draft, slot, ENDING_LAPSED));
            slot->has_ended = true;
        }
    }
    return 0;
}

int revise_tend(struct work *work)
{
    TRY(take_up_heirs(&work->draft));
    TRY(end_lapsed_slots(&work->draft, work->now));
    return work->draft.needs_grants || work->access->record.amendment_count;
}
