/* Makes a volume's keys and its first record. */
#include "common/files.h"
#include "common/text.h"
#include "format/digest.h"
#include "keymgmt/curve.h"
#include "keymgmt/epochs.h"
#include "keymgmt/primitive.h"
#include "keymgmt/recovery.h"
#include "keymgmt/slot.h"

#include <string.h>
#include <time.h>

/* No user's name has an '@' in it. */
#define RECOVERY_SLOT_NAME "@recovery"

enum {
    FIRST_RECORD_BYTES_MAX = 4096
};

struct first_keys {
    struct secret *admin;
    struct secret *epoch;
    struct secret *recovery;
};

static void first_keys_clear(struct first_keys *keys)
{
    secret_free(keys->admin);
    secret_free(keys->epoch);
    secret_free(keys->recovery);
}

static int fill_slot(struct record_slot *slot, const uint8_t *volume_id, const char *principal,
                     const struct first_keys *keys, const struct secret *guard)
{
    AUTO_SECRET struct secret *private_key = secret_random(KEY_BYTES);

    if (!private_key)
        return -ENOMEM;
    TRY(text_format(slot->principal, sizeof slot->principal, "%s", principal));
    slot->admin = true;
    slot->created = time(NULL);
    TRY(slot_protect(slot, volume_id, private_key, guard));
    return slot_grant(slot, volume_id, keys->epoch, keys->admin);
}

static int sign_record(const struct record *record, const struct secret *admin_key,
                       struct new_volume *made)
{
    uint8_t signature[SIGNATURE_BYTES];
    struct writer out;

    made->record = malloc(FIRST_RECORD_BYTES_MAX);
    if (!made->record)
        return -ENOMEM;
    out = writer_of(made->record, FIRST_RECORD_BYTES_MAX);
    record_encode_signed(record, &out);
    TRY(ed25519_sign(admin_key, writer_span(&out), signature));
    writer_copy(&out, signature, sizeof signature);
    record_encode_unsigned(record, &out);
    made->record_size = out.size;
    return writer_end(&out);
}

static int make_volume(enum suite suite, const char *principal, const struct secret *passphrase,
                       struct new_volume *made)
{
    struct record_slot slots[] = {
        {.kind = SLOT_PASSPHRASE},
        {.kind = SLOT_RECOVERY, .name = RECOVERY_SLOT_NAME},
    };
    struct record record = {
        .summary = {.serial = 1, .suite = suite, .epoch = 1, .min_epoch = 1},
        .slots = slots,
        .slot_count = COUNT_OF(slots),
    };
    SCOPED(first_keys_clear) struct first_keys keys = {0};
    uint8_t *volume_id = record.summary.volume_id;

    keys.admin = secret_random(KEY_BYTES);
    keys.epoch = secret_random(KEY_BYTES);
    keys.recovery = secret_random(RECOVERY_KEY_BYTES);
    if (!keys.admin || !keys.epoch || !keys.recovery)
        return -ENOMEM;
    TRY(ed25519_public(keys.admin, record.first_admin));
    TRY(digest_of(span_of(record.first_admin, PUBLIC_KEY_BYTES), volume_id));
    TRY(random_fill(record.summary.root_id, OBJECT_ID_BYTES));
    TRY(text_format(slots[0].name, sizeof slots[0].name, "%.*s", (int)strcspn(principal, "@"),
                    principal));
    TRY(fill_slot(&slots[0], volume_id, principal, &keys, passphrase));
    TRY(fill_slot(&slots[1], volume_id, principal, &keys, keys.recovery));
    TRY(sign_record(&record, keys.admin, made));
    TRY(recovery_format(keys.recovery, &made->recovery_key));
    return keyring_from_epoch_key(&record, keys.epoch, &made->keyring);
}

int keyring_create(enum suite suite, const char *principal, const struct secret *passphrase,
                   struct new_volume *out, struct fault *fault)
{
    struct new_volume made = {0};
    int result = make_volume(suite, principal, passphrase, &made);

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
