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
