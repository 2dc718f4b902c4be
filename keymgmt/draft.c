#include "keymgmt/draft.h"

#include "keymgmt/curve.h"
#include "keymgmt/derive.h"
#include "keymgmt/slot.h"

#include <string.h>

static void *copy_with_room(const void *items, size_t count, size_t item_size)
{
    void *copy = calloc(count + 1, item_size);

    return copy ? memcpy(copy, items, count * item_size) : NULL;
}

int draft_open(const struct access *access, struct draft *out)
{
    const struct record *held = &access->record;
    struct record *record = &out->record;

    *out = (struct draft){.record = *held};
    record->slots = copy_with_room(held->slots, held->slot_count, sizeof *held->slots);
    record->past = copy_with_room(held->past, held->summary.epoch - 1, sizeof *held->past);
    out->successors =
        copy_with_room(held->successors.data, held->summary.admins - 1, SUCCESSOR_BYTES);
    record->successors.data = out->successors;
    out->epoch_key = secret_copy(access_epoch_key(access, held->summary.epoch));
    if (!record->slots || !record->past || !out->successors || !out->epoch_key)
        return -ENOMEM;
    if (!access->slot->admin)
        return 0;
    return slot_admin_key(access->slot, held->summary.volume_id, access->private_key,
                          &out->admin_key);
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

static int replace_admin_key(struct draft *draft)
{
    struct record *record = &draft->record;
    uint8_t *successor = draft->successors + record->successors.size;
    AUTO_SECRET struct secret *key = secret_random(KEY_BYTES);
    uint8_t buffer[128];
    struct writer message = writer_of(buffer, sizeof buffer);

    if (!key)
        return -ENOMEM;
    if (record->summary.admins == RECORD_ADMINS_MAX)
        return -EOVERFLOW;
    TRY(ed25519_public(key, successor));
    record_encode_succession(record->summary.volume_id, record->summary.admins++, successor,
                             &message);
    TRY(ed25519_sign(draft->admin_key, writer_span(&message), successor + PUBLIC_KEY_BYTES));
    record->successors.size += SUCCESSOR_BYTES;
    secret_free(draft->admin_key);
    draft->admin_key = TAKE(key);
    return 0;
}

struct past_epoch *draft_last_epoch(struct draft *draft)
{
    return &draft->record.past[draft->record.summary.epoch - 2];
}

static int end_epoch(struct draft *draft, const struct record_slot *leaving)
{
    struct record_summary *summary = &draft->record.summary;
    AUTO_SECRET struct secret *key = secret_random(KEY_BYTES);
    struct past_epoch *past;

    if (!key)
        return -ENOMEM;
    if (summary->epoch == RECORD_EPOCHS_MAX)
        return -EOVERFLOW;
    summary->epoch++;
    past = draft_last_epoch(draft);
    memcpy(past->name, leaving->name, sizeof past->name);
    memcpy(past->principal, leaving->principal, sizeof past->principal);
    memcpy(past->public_key, leaving->public_key, PUBLIC_KEY_BYTES);
    TRY(derive_and_wrap(
        (struct derivation){summary->volume_id, secret_span(key), LABEL_OLDER_EPOCH, {0}},
        secret_bytes(draft->epoch_key), past->key));
    secret_free(draft->epoch_key);
    draft->epoch_key = TAKE(key);
    return 0;
}

int draft_remove(struct draft *draft, struct record_slot *slot)
{
    struct record *record = &draft->record;

    if (slot->admin)
        TRY(replace_admin_key(draft));
    TRY(end_epoch(draft, slot));
    record->slot_count--;
    memmove(slot, slot + 1, (size_t)(record->slots + record->slot_count - slot) * sizeof *slot);
    for (size_t i = 0; i < record->slot_count; i++)
        TRY(grant(draft, &record->slots[i]));
    return 0;
}
