#include "keymgmt/peers.h"

#include "format/digest.h"
#include "keymgmt/curve.h"
#include "keymgmt/derive.h"
#include "keymgmt/ring.h"
#include "keymgmt/roles.h"
#include "keymgmt/slot.h"

#include <string.h>

static void describe_slot(const struct record_slot *slot, struct peer *out)
{
    *out = (struct peer){.former = !slot_has_key(slot),
                         .is_unvouched = slot_is_unvouched(slot),
                         .kind = slot->kind,
                         .admin = slot->admin,
                         .awaits_admin = slot->heir.state != HEIR_NONE};
    memcpy(out->name, slot->name, sizeof out->name);
    memcpy(out->principal, slot->principal, sizeof out->principal);
    memcpy(out->public_key, slot->public_key, PUBLIC_KEY_BYTES);
}

int keyring_peers(const struct keyring *keyring, struct peer **out, size_t *count)
{
    WITH_LOCK(&ring_of(keyring)->slow_lock);
    const struct record *record = &keyring->access->record;
    struct peer *peers = calloc(record->slot_count, sizeof *peers);

    if (!peers)
        return -ENOMEM;
    *count = 0;
    for (size_t i = 0; i < record->slot_count; i++)
        if (slot_has_key(&record->slots[i]) && !slot_is_unvouched(&record->slots[i]) &&
            record->slots[i].kind != SLOT_INVITATION)
            describe_slot(&record->slots[i], &peers[(*count)++]);
    *out = peers;
    return 0;
}

int keyring_find_peer(const struct keyring *keyring, const uint8_t public_key[PUBLIC_KEY_BYTES],
                      struct peer *out)
{
    WITH_LOCK(&ring_of(keyring)->slow_lock);
    const struct record_slot *slot = record_slot_with(&keyring->access->record, public_key);
    const struct past_epoch *past;

    if (slot) {
        describe_slot(slot, out);
        return 0;
    }
    past = record_former_slot(&keyring->access->record, public_key);
    if (!past)
        return -ENOENT;
    *out = (struct peer){.former = true, .is_unvouched = past->was_unvouched};
    memcpy(out->name, past->name, sizeof out->name);
    memcpy(out->principal, past->principal, sizeof out->principal);
    memcpy(out->public_key, past->public_key, PUBLIC_KEY_BYTES);
    return 0;
}

int keyring_own_peer(const struct keyring *keyring, struct peer *out)
{
    WITH_LOCK(&ring_of(keyring)->slow_lock);

    TRY(keyring_check(keyring));
    describe_slot(keyring->access->slot, out);
    return 0;
}

/* Goes back through the slot's rotations to the wanted key pair. */
static int find_private_key(const struct keyring *keyring, const uint8_t *wanted,
                            struct secret **out)
{
    WITH_LOCK(&ring_of(keyring)->slow_lock);
    const struct record *record = &keyring->access->record;
    AUTO_SECRET struct secret *key = NULL;
    const uint8_t *reached;

    TRY(keyring_check(keyring));
    reached = keyring->access->slot->public_key;
    key = secret_copy(secret_span(keyring->access->slot_key));
    if (!key)
        return -ENOMEM;
    for (size_t i = record->summary.epoch - 1; memcmp(reached, wanted, PUBLIC_KEY_BYTES) != 0;
         i--) {
        if (i == 0)
            return -EACCES;

        const struct past_epoch *past = &record->past[i - 1];
        if (past->ending != ENDING_INHERITED || memcmp(past->heir, reached, PUBLIC_KEY_BYTES) != 0)
            continue;

        AUTO_SECRET struct secret *heir_key = TAKE(key);
        TRY(slot_inherit(record->summary.volume_id, past->public_key, past->private_key, heir_key,
                         &key));
        reached = past->public_key;
    }
    *out = TAKE(key);
    return 0;
}

bool keyring_holds(const struct keyring *keyring, const uint8_t public_key[PUBLIC_KEY_BYTES])
{
    SCRUB_STACK;
    AUTO_SECRET struct secret *key = NULL;

    return find_private_key(keyring, public_key, &key) == 0;
}

bool keyring_has_kept(const struct keyring *keyring, const uint8_t public_key[PUBLIC_KEY_BYTES],
                      uint32_t epoch)
{
    if (!keyring_holds(keyring, public_key))
        return false;
    WITH_LOCK(&ring_of(keyring)->slow_lock);

    if (keyring_check(keyring) < 0)
        return false;
    const struct record *record = &keyring->access->record;

    for (size_t i = epoch ? epoch - 1 : 0; i + 1 < record->summary.epoch; i++) {
        if (memcmp(record->past[i].public_key, public_key, PUBLIC_KEY_BYTES) != 0)
            continue;
        if (record->past[i].ending != ENDING_INHERITED)
            return false;
        public_key = record->past[i].heir;
    }
    return true;
}

/* What both ends of a route derive its key from. */
struct agreement {
    struct volume_facts facts;
    struct secret *shared;
    uint8_t context[(2 * PUBLIC_KEY_BYTES) + DIGEST_BYTES];
    struct derivation from;
};

static void agreement_clear(struct agreement *agreement)
{
    secret_free(agreement->shared);
}

static int agree(const struct keyring *keyring, struct peer_route route, bool is_sender,
                 struct agreement *out)
{
    struct writer context = writer_of(out->context, sizeof out->context);
    AUTO_SECRET struct secret *private_key = NULL;

    TRY(find_private_key(keyring, is_sender ? route.sender : route.receiver, &private_key));
    TRY(x25519_shared(private_key, is_sender ? route.receiver : route.sender, &out->shared));
    writer_copy(&context, route.sender, PUBLIC_KEY_BYTES);
    writer_copy(&context, route.receiver, PUBLIC_KEY_BYTES);
    TRY(digest_of(route.context, writer_claim(&context, DIGEST_BYTES)));
    out->facts = keyring_facts(keyring);
    out->from = (struct derivation){out->facts.volume_id, secret_span(out->shared), LABEL_PEER,
                                    writer_span(&context)};
    return 0;
}

int keyring_wrap_for(const struct keyring *keyring, struct peer_route route,
                     const struct secret *key, uint8_t wrapped[WRAPPED_KEY_BYTES])
{
    SCRUB_DEEP_STACK;
    SCOPED(agreement_clear) struct agreement agreement = {0};

    TRY(agree(keyring, route, true, &agreement));
    return derive_and_wrap(agreement.from, secret_span(key).data, wrapped);
}

int keyring_unwrap_from(const struct keyring *keyring, struct peer_route route,
                        const uint8_t wrapped[WRAPPED_KEY_BYTES], struct secret **out)
{
    SCRUB_DEEP_STACK;
    SCOPED(agreement_clear) struct agreement agreement = {0};

    TRY(agree(keyring, route, false, &agreement));
    return derive_and_open(agreement.from, wrapped, out);
}

static int attestation_tag(const struct keyring *keyring, struct peer_route route, bool is_sender,
                           uint8_t out[ATTESTATION_TAG_BYTES])
{
    SCRUB_DEEP_STACK;
    SCOPED(agreement_clear) struct agreement agreement = {0};
    AUTO_SECRET struct secret *tag = NULL;

    TRY(agree(keyring, route, is_sender, &agreement));
    agreement.from.label = LABEL_ATTESTATION;
    TRY(derive_secret(agreement.from, &tag));
    memcpy(out, secret_bytes(tag), ATTESTATION_TAG_BYTES);
    return 0;
}

/* Of every slot that has a key, or else of the ring's own slot, now and before its rotations. */
static int list_public_keys(const struct keyring *keyring, bool only_own, struct writer *out)
{
    WITH_LOCK(&ring_of(keyring)->slow_lock);
    const struct record *record = &keyring->access->record;
    const size_t capacity = (record->slot_count + record->summary.epoch) * PUBLIC_KEY_BYTES;

    TRY(keyring_check(keyring));
    *out = writer_of(malloc(capacity), capacity);
    if (!out->data)
        return -ENOMEM;
    if (!only_own) {
        for (size_t i = 0; i < record->slot_count; i++)
            if (slot_has_key(&record->slots[i]))
                writer_copy(out, record->slots[i].public_key, PUBLIC_KEY_BYTES);
        return 0;
    }
    writer_copy(out, keyring->access->slot->public_key, PUBLIC_KEY_BYTES);
    for (size_t i = record->summary.epoch - 1; i-- > 0;)
        if (record->past[i].ending == ENDING_INHERITED &&
            memcmp(record->past[i].heir, out->data + out->size - PUBLIC_KEY_BYTES,
                   PUBLIC_KEY_BYTES) == 0)
            writer_copy(out, record->past[i].public_key, PUBLIC_KEY_BYTES);
    return 0;
}

static void public_keys_clear(struct writer *keys)
{
    free(keys->data);
}

int keyring_attest(const struct keyring *keyring, struct span message, struct writer *out)
{
    SCOPED(public_keys_clear) struct writer keys = {0};
    uint8_t tag[ATTESTATION_TAG_BYTES];
    struct peer own;

    TRY(keyring_own_peer(keyring, &own));
    TRY(list_public_keys(keyring, false, &keys));
    for (const uint8_t *key = keys.data; key < keys.data + keys.size; key += PUBLIC_KEY_BYTES) {
        const int result =
            attestation_tag(keyring, (struct peer_route){own.public_key, key, message}, true, tag);

        if (result == -EBADMSG) /* a key of low order, which is nobody's */
            continue;
        TRY(result);
        writer_copy(out, key, ATTESTATION_NAME_BYTES);
        writer_copy(out, tag, sizeof tag);
    }
    return 0;
}

/* Someone may choose a public key that starts like another's, so each such row is tried. */
int keyring_check_attestation(const struct keyring *keyring, const uint8_t author[PUBLIC_KEY_BYTES],
                              struct span message, struct span rows)
{
    SCOPED(public_keys_clear) struct writer keys = {0};
    int result = -ENOENT;

    TRY(list_public_keys(keyring, true, &keys));
    for (const uint8_t *key = keys.data; key < keys.data + keys.size; key += PUBLIC_KEY_BYTES) {
        uint8_t tag[ATTESTATION_TAG_BYTES];
        bool has_tag = false;
        struct span row;

        for (struct reader in = reader_of(rows);
             reader_span(&in, ATTESTATION_ROW_BYTES, &row) == 0;) {
            if (memcmp(row.data, key, ATTESTATION_NAME_BYTES) != 0)
                continue;
            if (!has_tag)
                TRY(attestation_tag(keyring, (struct peer_route){author, key, message}, false,
                                    tag));
            if (digest_equal(row.data + ATTESTATION_NAME_BYTES, tag, sizeof tag))
                return 0;
            has_tag = true;
            result = -EBADMSG;
        }
    }
    return result;
}
