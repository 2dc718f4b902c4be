#include "keymgmt/era_signing.h"

#include "keymgmt/curve.h"
#include "keymgmt/ring.h"
#include "keymgmt/slot.h"

static int open_admin_key(const struct access *access, const struct record *record,
                          struct secret **out)
{
    const struct record_slot *slot = record_slot_with(record, access->slot->public_key);

    if (!slot || !slot->admin)
        return -EPERM;
    return slot_admin_key(slot, record->summary.volume_id, access->slot_key, out);
}

bool era_can_vouch(const struct keyring *keyring, const struct record *former)
{
    WITH_LOCK(&ring_of(keyring)->slow_lock);

    if (keyring_check(keyring) < 0)
        return false;
    const struct access *access = keyring->access;
    const struct record_slot *slot = record_slot_with(former, access->slot->public_key);

    return (slot && slot->admin) ||
           record_has_admin(&access->record, former->summary.admins, former->summary.admin_key);
}

int era_sign(const struct keyring *keyring, const struct record *former, struct era *era,
             uint8_t out[ERA_BYTES])
{
    SCRUB_DEEP_STACK;
    WITH_LOCK(&ring_of(keyring)->slow_lock);
    const struct access *access = keyring->access;
    AUTO_SECRET struct secret *key = NULL;
    AUTO_SECRET struct secret *former_key = NULL;
    uint8_t bytes[ERA_MESSAGE_BYTES];
    struct writer message = writer_of(bytes, sizeof bytes);
    struct writer statement = writer_of(out, ERA_BYTES);

    TRY(keyring_check(keyring));
    TRY(open_admin_key(access, &access->record, &key));
    if (!former || open_admin_key(access, former, &former_key) < 0)
        TRY(open_admin_key(access, &access->record, &former_key));
    era->record = record_mark_of(&access->record.summary);
    TRY(ed25519_public(former_key, era->former_key));
    era_encode_message(era, access->record.summary.volume_id, &message);
    era_encode(era, &statement);
    TRY(ed25519_sign(key, writer_span(&message), out + statement.size));
    return ed25519_sign(former_key, writer_span(&message), out + statement.size + SIGNATURE_BYTES);
}
