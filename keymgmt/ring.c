/* A keyring's life: opening it, taking up later records, and locking it. */
#include "keymgmt/ring.h"

#include "common/clock.h"
#include "common/files.h"
#include "keymgmt/curve.h"
#include "keymgmt/derive.h"
#include "keymgmt/roles.h"
#include "keymgmt/slot.h"

#include <string.h>

int access_new(struct span record, struct access **out)
{
    AUTO(access_free) struct access *access = calloc(1, sizeof *access);

    if (!access)
        return -ENOMEM;
    access->stored = malloc(record.size + 1);
    if (!access->stored)
        return -ENOMEM;
    if (record.size)
        memcpy(access->stored, record.data, record.size);
    access->stored_size = record.size;
    TRY(record_decode(span_of(access->stored, record.size), &access->record));
    *out = TAKE(access);
    return 0;
}

static uint8_t *key_of_epoch(struct secret *epoch_keys, uint32_t epoch)
{
    return secret_bytes(epoch_keys) + (size_t)(epoch - 1) * KEY_BYTES;
}

struct span access_epoch_key(const struct access *access, uint32_t epoch)
{
    return span_of(key_of_epoch(access->epoch_keys, epoch), KEY_BYTES);
}

static int unwrap_epochs(const struct record *record, const struct secret *current,
                         struct secret *epoch_keys)
{
    memcpy(key_of_epoch(epoch_keys, record->summary.epoch), secret_span(current).data, KEY_BYTES);
    for (uint32_t epoch = record->summary.epoch - 1; epoch > 0; epoch--) {
        struct derivation from = {
            .volume_id = record->summary.volume_id,
            .input = span_of(key_of_epoch(epoch_keys, epoch + 1), KEY_BYTES),
            .label = LABEL_OLDER_EPOCH,
        };

        TRY(derive_and_unwrap(from, record->past[epoch - 1].key, key_of_epoch(epoch_keys, epoch)));
    }
    return 0;
}

static int open_epochs(const struct record *record, const struct record_slot *slot,
                       const struct secret *slot_key, struct secret *epoch_keys)
{
    AUTO_SECRET struct secret *current = NULL;

    /* A mirror's invitation must be good for joining, and gets keys that open nothing. */
    if (slot->role == ROLE_MIRROR && slot_is_unused_invitation(slot))
        return random_fill(secret_bytes(epoch_keys), secret_span(epoch_keys).size);
    if (!slot_has_key(slot))
        return -EKEYREJECTED;
    TRY(slot_epoch_key(slot, record->summary.volume_id, slot_key, &current));
    return unwrap_epochs(record, current, epoch_keys);
}

int access_open(struct access *access, const struct secret *private_key)
{
    const struct record *record = &access->record;
    AUTO_SECRET struct secret *epoch_keys = secret_new((size_t)record->summary.epoch * KEY_BYTES);
    AUTO_SECRET struct secret *kept = secret_copy(secret_span(private_key));
    AUTO_SECRET struct secret *slot_key = NULL;
    uint8_t public_key[PUBLIC_KEY_BYTES];
    const struct record_slot *slot;

    if (!epoch_keys || !kept)
        return -ENOMEM;
    TRY(x25519_public(private_key, public_key));
    slot = record_slot_with(record, public_key);
    if (slot) {
        slot_key = secret_copy(secret_span(private_key));
    } else {
        slot = record_slot_inherited_by(record, public_key);
        if (!slot)
            return -EKEYREJECTED;
        TRY(slot_inherit(record->summary.volume_id, slot->public_key, slot->heir.bequest,
                         private_key, &slot_key));
    }
    TRY(slot_key ? open_epochs(record, slot, slot_key, epoch_keys) : -ENOMEM);
    access->slot = slot;
    access->slot_key = TAKE(slot_key);
    access->private_key = TAKE(kept);
    access->epoch_keys = TAKE(epoch_keys);
    return 0;
}

void access_wipe(struct access *access)
{
    access->slot = NULL;
    secret_free(TAKE(access->private_key));
    secret_free(TAKE(access->slot_key));
    secret_free(TAKE(access->epoch_keys));
}

void access_free(struct access *access)
{
    if (!access)
        return;
    access_wipe(access);
    record_clear(&access->record);
    free(access->stored);
    free(access);
}

/* Needs the slow lock. */
static void install(struct keyring *keyring, struct access *access, int state)
{
    struct retirement *retirements = keyring->retirements;
    uint32_t min_epoch = access->record.summary.min_epoch;
    WITH_LOCK(&keyring->lock);

    workspace_free(TAKE(keyring->work));
    access_free(keyring->access);
    keyring->access = access;
    keyring->state = state;
    keyring->epoch = access->record.summary.epoch;
    if (min_epoch > retirements->min_epoch) {
        memmove(retirements + 1, retirements, (RETIREMENTS_KEPT - 1) * sizeof *retirements);
        *retirements = (struct retirement){min_epoch, clock_now_ns()};
    }
}

int ring_new(struct access **access, struct keyring **out)
{
    struct keyring *keyring = calloc(1, sizeof *keyring);

    if (!keyring)
        return -ENOMEM;
    pthread_mutex_init(&keyring->slow_lock, NULL);
    pthread_mutex_init(&keyring->lock, NULL);
    install(keyring, TAKE(*access), 0);
    *out = keyring;
    return 0;
}

/* Needs the slow lock. */
static int install_later(struct keyring *keyring, struct access **access)
{
    if (!record_descends(&(*access)->record, &keyring->access->record.summary))
        return -EBADMSG;
    install(keyring, TAKE(*access), 0);
    return 0;
}

int ring_reopen(struct keyring *keyring, struct access **access)
{
    WITH_LOCK(&keyring->slow_lock);

    return install_later(keyring, access);
}

int ring_renew(struct keyring *keyring, struct access **access)
{
    WITH_LOCK(&keyring->slow_lock);

    if (keyring_check(keyring) < 0 ||
        strcmp(keyring->access->slot->name, (*access)->slot->name) != 0)
        return -EKEYREJECTED;
    return install_later(keyring, access);
}

void keyring_free(struct keyring *keyring)
{
    if (!keyring)
        return;
    workspace_free(keyring->work);
    access_free(keyring->access);
    free(keyring);
}

int keyring_update(struct keyring *keyring, struct span record)
{
    SCRUB_DEEP_STACK;
    AUTO(access_free) struct access *next = NULL;
    const struct access *held;
    int result;

    TRY(access_new(record, &next));

    WITH_LOCK(&keyring->slow_lock);
    TRY(keyring_check(keyring));
    held = keyring->access;
    if (record_descends(&next->record, &held->record.summary))
        result = access_open(next, held->private_key);
    else
        return record_descends(&held->record, &next->record.summary) ? 0 : -EBADMSG;
    if (result == -EKEYREJECTED)
        result = -EKEYREVOKED;
    if (result == 0 || result == -EKEYREVOKED)
        install(keyring, TAKE(next), result);
    return result;
}

static void wipe(struct keyring *keyring, int state)
{
    WITH_LOCK(&keyring->lock);

    if (keyring->state == 0)
        keyring->state = state;
    workspace_free(TAKE(keyring->work));
    access_wipe(keyring->access);
}

void keyring_revoke(struct keyring *keyring)
{
    WITH_LOCK(&keyring->slow_lock);

    wipe(keyring, -EKEYREVOKED);
}

void keyring_lock(struct keyring *keyring)
{
    WITH_LOCK(&keyring->slow_lock);

    wipe(keyring, -ENOKEY);
}

int keyring_check(const struct keyring *keyring)
{
    return keyring->state;
}

struct record_summary keyring_summary(const struct keyring *keyring)
{
    WITH_LOCK(&ring_of(keyring)->lock);

    return keyring->access->record.summary;
}

int keyring_copy_record(const struct keyring *keyring, uint8_t **out, size_t *size)
{
    WITH_LOCK(&ring_of(keyring)->lock);

    *size = keyring->access->stored_size;
    *out = malloc(*size);
    if (!*out)
        return -ENOMEM;
    memcpy(*out, keyring->access->stored, *size);
    return 0;
}

struct volume_facts keyring_facts(const struct keyring *keyring)
{
    WITH_LOCK(&ring_of(keyring)->lock);
    const struct record *record = &keyring->access->record;
    const struct record_summary summary = record->summary;
    struct volume_facts facts = {.suite = summary.suite,
                                 .compresses = record->optional_features & RECORD_COMPRESSES,
                                 .serial = summary.serial,
                                 .epoch = summary.epoch,
                                 .min_epoch = summary.min_epoch};

    memcpy(facts.volume_id, summary.volume_id, VOLUME_ID_BYTES);
    memcpy(facts.root_id, summary.root_id, OBJECT_ID_BYTES);
    return facts;
}

void keyring_set_refresher(struct keyring *keyring, keyring_refresher *refresh, void *context)
{
    keyring->refresh = refresh;
    keyring->refresh_context = context;
}

int keyring_refresh(const struct keyring *keyring)
{
    return keyring->refresh ? keyring->refresh(ring_of(keyring), keyring->refresh_context) : 0;
}

int keyring_catch_up(const struct keyring *keyring, uint32_t epoch)
{
    TRY(keyring_check(keyring));
    if (epoch > keyring->epoch)
        TRY(keyring_refresh(keyring));
    return epoch == 0 || epoch > keyring->epoch ? -EBADMSG : 0;
}

bool keyring_was_retired(const struct keyring *keyring, uint32_t epoch, int64_t when_ns)
{
    WITH_LOCK(&ring_of(keyring)->lock);

    for (size_t i = 0; i < RETIREMENTS_KEPT; i++)
        if (keyring->retirements[i].learned_ns <= when_ns)
            return epoch < keyring->retirements[i].min_epoch;
    return false;
}
