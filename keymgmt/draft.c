#include "keymgmt/draft.h"

#include "keymgmt/curve.h"
#include "keymgmt/derive.h"
#include "keymgmt/roles.h"
#include "keymgmt/signing.h"
#include "keymgmt/slot.h"

#include <string.h>

static void *copy_with_room(const void *items, size_t count, size_t room, size_t item_size)
{
    void *copy = calloc(count + room, item_size);

    return copy && count ? memcpy(copy, items, count * item_size) : copy;
}

int draft_open(const struct access *access, struct draft *out)
{
    const struct record *held = &access->record;
    struct record *record = &out->record;

    *out = (struct draft){.record = *held};
    record->slots = copy_with_room(held->slots, held->slot_count, 1, sizeof *held->slots);
    /* A slot can get an heir, lapse, and be removed. */
    record->past = copy_with_room(held->past, held->summary.epoch - 1, 3 * held->slot_count,
                                  sizeof *held->past);
    record->adoptions =
        copy_with_room(held->adoptions, held->adoption_count, 1, sizeof *held->adoptions);
    record->earlier_digests = NULL;
    out->successors =
        copy_with_room(held->successors.data, held->summary.admins - 1, 1, SUCCESSOR_BYTES);
    record->successors.data = out->successors;
    out->epoch_key = secret_copy(access_epoch_key(access, held->summary.epoch));
    if (!record->slots || !record->past || !record->adoptions || !out->successors ||
        !out->epoch_key)
        return -ENOMEM;
    if (!access->slot->admin)
        return 0;
    return slot_admin_key(access->slot, held->summary.volume_id, access->slot_key, &out->admin_key);
}

void draft_clear(struct draft *draft)
{
    record_clear(&draft->record);
    free(draft->successors);
    secret_free(draft->epoch_key);
    secret_free(draft->admin_key);
}

static int grant(const struct draft *draft, struct record_slot *slot)
{
    return slot_grant(slot, draft->record.summary.volume_id, draft->epoch_key, draft->admin_key);
}

int draft_add(struct draft *draft, const struct record_slot *slot)
{
    struct record_slot *added = &draft->record.slots[draft->record.slot_count++];

    *added = *slot;
    return grant(draft, added);
}

int draft_replace_admin_key(struct draft *draft)
{
    struct record *record = &draft->record;
    uint8_t *successor = draft->successors + record->successors.size;
    AUTO_SECRET struct secret *key = secret_random(KEY_BYTES);
    uint8_t buffer[128];
    struct writer message = writer_of(buffer, sizeof buffer);

    if (!key)
        return -ENOMEM;
    if (draft->has_new_admin_key)
        return 0;
    if (record->summary.admins == RECORD_ADMINS_MAX)
        return -EOVERFLOW;
    TRY(ed25519_public(key, successor));
    record_encode_succession(record->summary.volume_id, record->summary.admins++, successor,
                             &message);
    TRY(ed25519_sign(draft->admin_key, writer_span(&message), successor + PUBLIC_KEY_BYTES));
    record->successors.size += SUCCESSOR_BYTES;
    secret_free(draft->admin_key);
    draft->admin_key = TAKE(key);
    draft->has_new_admin_key = draft->needs_grants = true;
    return 0;
}

struct past_epoch *draft_last_epoch(struct draft *draft)
{
    return &draft->record.past[draft->record.summary.epoch - 2];
}

int draft_end_epoch(struct draft *draft, const struct record_slot *slot, enum ending ending)
{
    struct record_summary *summary = &draft->record.summary;
    AUTO_SECRET struct secret *key = secret_random(KEY_BYTES);
    struct past_epoch *past;

    if (!key)
        return -ENOMEM;
    if (summary->epoch == RECORD_EPOCHS_MAX)
        return -EOVERFLOW;
    if (slot->admin)
        TRY(draft_replace_admin_key(draft));
    summary->epoch++;
    past = draft_last_epoch(draft);
    past->ending = ending;
    past->was_unvouched = slot_is_unvouched(slot);
    memcpy(past->name, slot->name, sizeof past->name);
    memcpy(past->principal, slot->principal, sizeof past->principal);
    memcpy(past->public_key, slot->public_key, PUBLIC_KEY_BYTES);
    TRY(derive_and_wrap(
        (struct derivation){summary->volume_id, secret_span(key), LABEL_OLDER_EPOCH, {0}},
        secret_bytes(draft->epoch_key), past->key));
    secret_free(draft->epoch_key);
    draft->epoch_key = TAKE(key);
    draft->needs_grants = true;
    return 0;
}

static int take_out(struct draft *draft, struct record_slot *slot, enum ending ending)
{
    struct record *record = &draft->record;

    TRY(draft_end_epoch(draft, slot, ending));
    record->slot_count--;
    memmove(slot, slot + 1, (size_t)(record->slots + record->slot_count - slot) * sizeof *slot);
    return 0;
}

int draft_remove_guests(struct draft *draft, const char *host_name)
{
    struct record *record = &draft->record;
    bool is_guest[RECORD_SLOTS_MAX + 1];
    const struct record_slot *host = record_slot_named(record, host_name);
    const size_t count = record->slot_count;

    for (size_t i = 0; i < count; i++)
        is_guest[i] =
            &record->slots[i] != host && slot_is_guest_of(record, &record->slots[i], host);
    for (size_t i = count; i-- > 0;)
        if (is_guest[i])
            TRY(take_out(draft, &record->slots[i], ENDING_LAPSED));
    return 0;
}

int draft_remove(struct draft *draft, struct record_slot *slot, enum ending ending)
{
    char name[sizeof slot->name];

    memcpy(name, slot->name, sizeof name);
    TRY(draft_remove_guests(draft, name));
    slot = record_slot_named(&draft->record, name);
    return slot ? take_out(draft, slot, ending) : -EBADMSG;
}

static bool needs_roles(const struct record *record)
{
    for (const struct record_slot *slot = record->slots; slot < record->slots + record->slot_count;
         slot++)
        if (slot->role != ROLE_MEMBER || slot->may_invite || slot->until ||
            slot->kind == SLOT_INVITATION)
            return true;
    return record->adoption_count;
}

int draft_sign(struct draft *draft, uint8_t **out, size_t *size)
{
    struct record *record = &draft->record;

    if (!record->has_roles && needs_roles(record))
        record->has_roles = draft->needs_grants = true; /* which brings the signing keys */
    for (size_t i = 0; draft->needs_grants && i < record->slot_count; i++)
        TRY(grant(draft, &record->slots[i]));
    record->summary.serial++;
    return signing_write(record, draft->admin_key, out, size);
}
