/* Makes a volume's keys and its first record. */
#include "common/files.h"
#include "common/text.h"
#include "format/digest.h"
#include "keymgmt/curve.h"
#include "keymgmt/ring.h"
#include "keymgmt/signing.h"
#include "keymgmt/slot.h"

#include <string.h>
#include <time.h>

struct first_keys {
    struct secret *admin;
    struct secret *epoch;
    struct secret *recovery_slot;
};

static void first_keys_clear(struct first_keys *keys)
{
    secret_free(keys->admin);
    secret_free(keys->epoch);
    secret_free(keys->recovery_slot);
}

static int fill_slot(struct record_slot *slot, const uint8_t *volume_id, const char *principal,
                     const struct first_keys *keys, const struct secret *private_key,
                     const struct secret *guard)
{
    TRY(text_format(slot->principal, sizeof slot->principal, "%s", principal));
    slot->admin = true;
    slot->role = ROLE_EDITOR;
    slot->created = time(NULL);
    TRY(slot_protect(slot, volume_id, private_key, guard));
    return slot_grant(slot, volume_id, keys->epoch, keys->admin);
}

static int open_made(struct new_volume *made, const struct secret *private_key)
{
    AUTO(access_free) struct access *access = NULL;

    TRY(access_new(span_of(made->record, made->record_size), &access));
    TRY(access_open(access, private_key));
    return ring_new(&access, &made->keyring);
}

/* The passphrase is NULL for an identity. */
static int make_volume(enum suite suite, uint32_t optional_features, const char *principal,
                       const struct secret *private_key, const struct secret *passphrase,
                       struct new_volume *made)
{
    struct record_slot slots[] = {
        {.kind = passphrase ? SLOT_PASSPHRASE : SLOT_IDENTITY},
        {.kind = SLOT_RECOVERY, .name = RECOVERY_SLOT_NAME},
    };
    struct record record = {
        .summary = {.serial = 1, .suite = suite, .epoch = 1, .min_epoch = 1},
        .has_roles = true,
        .optional_features = optional_features,
        .slots = slots,
        .slot_count = COUNT_OF(slots),
    };
    SCOPED(first_keys_clear) struct first_keys keys = {0};
    uint8_t *volume_id = record.summary.volume_id;

    keys.admin = secret_random(KEY_BYTES);
    keys.epoch = secret_random(KEY_BYTES);
    made->recovery_key = secret_random(RECOVERY_KEY_BYTES);
    keys.recovery_slot = secret_random(KEY_BYTES);
    if (!private_key || !keys.admin || !keys.epoch || !made->recovery_key || !keys.recovery_slot)
        return -ENOMEM;
    TRY(ed25519_public(keys.admin, record.first_admin));
    TRY(digest_of(span_of(record.first_admin, PUBLIC_KEY_BYTES), volume_id));
    TRY(random_fill(record.summary.root_id, OBJECT_ID_BYTES));
    TRY(text_format(slots[0].name, sizeof slots[0].name, "%.*s", (int)strcspn(principal, "@"),
                    principal));
    TRY(fill_slot(&slots[0], volume_id, principal, &keys, private_key, passphrase));
    TRY(fill_slot(&slots[1], volume_id, principal, &keys, keys.recovery_slot, made->recovery_key));
    TRY(signing_write(&record, keys.admin, &made->record, &made->record_size));
    return open_made(made, private_key);
}

int keyring_create(enum suite suite, uint32_t optional_features, const char *principal,
                   const struct credential *credential, struct new_volume *out, struct fault *fault)
{
    const bool is_identity = credential->kind == CREDENTIAL_IDENTITIES;
    AUTO_SECRET struct secret *private_key =
        is_identity ? secret_copy(span_of(secret_bytes(credential->keys), KEY_BYTES))
                    : secret_random(KEY_BYTES);
    struct new_volume made = {0};
    const int result = make_volume(suite, optional_features, principal, private_key,
                                   is_identity ? NULL : credential->text, &made);

    if (result < 0) {
        new_volume_clear(&made);
        return FAIL(fault, FAULT_OTHER, "cannot make the volume's keys: %s; nothing was created",
                    strerror(-result));
    }
    *out = made;
    return 0;
}

void new_volume_clear(struct new_volume *made)
{
    keyring_free(made->keyring);
    secret_free(made->recovery_key);
    free(made->record);
    *made = (struct new_volume){0};
}
