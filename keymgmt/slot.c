#include "keymgmt/slot.h"

#include "keymgmt/curve.h"
#include "keymgmt/derive.h"
#include "keymgmt/roles.h"
#include "keymgmt/slot_format.h"
#include "keymgmt/stretch.h"

#include <string.h>

/*
 * The volume id is what stops a server from copying a slot into a volume of its own making, and
 * wrapping keys that it knows to the slot's public key.
 */
static struct derivation from_guard(const struct record_slot *slot, const uint8_t *volume_id,
                                    const struct secret *input)
{
    return (struct derivation){
        .volume_id = volume_id,
        .input = secret_span(input),
        .label = slot->kind == SLOT_PASSPHRASE ? LABEL_PASSPHRASE : LABEL_RECOVERY,
        .context = span_of(slot_newest_key(slot), PUBLIC_KEY_BYTES),
    };
}

int slot_protect(struct record_slot *slot, const uint8_t *volume_id,
                 const struct secret *private_key, const struct secret *guard)
{
    struct writer out = writer_of(slot->protected_key, sizeof slot->protected_key);
    AUTO_SECRET struct secret *stretched = NULL;
    uint8_t wrapped[WRAPPED_KEY_BYTES];

    TRY(x25519_public(private_key, slot->heir.state ? slot->heir.public_key : slot->public_key));
    if (!guard)
        return 0;
    if (slot->kind == SLOT_PASSPHRASE) {
        struct stretch stretch;

        TRY(stretch_choose(&stretch));
        TRY(stretch_passphrase(&stretch, guard, &stretched));
        stretch_encode(&stretch, &out);
    }
    TRY(derive_and_wrap(from_guard(slot, volume_id, stretched ? stretched : guard),
                        secret_span(private_key).data, wrapped));
    writer_copy(&out, wrapped, sizeof wrapped);
    slot->protected_size = out.size;
    if (slot->heir.state == HEIR_CLAIMED)
        slot_append_claim(slot);
    return writer_end(&out);
}

int slot_unprotect(const struct record_slot *slot, const uint8_t *volume_id,
                   const struct secret *guard, struct secret **private_key)
{
    struct reader in = reader_of(slot_protected_key(slot));
    AUTO_SECRET struct secret *key = secret_new(KEY_BYTES);
    AUTO_SECRET struct secret *stretched = NULL;
    uint8_t public_key[PUBLIC_KEY_BYTES];
    bool has_passphrase = slot->kind == SLOT_PASSPHRASE;
    struct stretch stretch;
    struct span wrapped;
    int result;

    if (!key)
        return -ENOMEM;
    if (has_passphrase)
        TRY(stretch_decode(&in, &stretch));
    TRY(reader_span(&in, WRAPPED_KEY_BYTES, &wrapped));
    if (slot->heir.state != HEIR_CLAIMED)
        TRY(reader_end(&in));
    if (has_passphrase)
        TRY(stretch_passphrase(&stretch, guard, &stretched));
    result = derive_and_unwrap(from_guard(slot, volume_id, stretched ? stretched : guard),
                               wrapped.data, secret_bytes(key));
    if (result < 0)
        return result == -EBADMSG ? -EKEYREJECTED : result;
    TRY(x25519_public(key, public_key));
    if (memcmp(public_key, slot_newest_key(slot), PUBLIC_KEY_BYTES) != 0)
        return -EBADMSG;
    *private_key = TAKE(key);
    return 0;
}

static struct derivation from_agreement(const struct record_slot *slot, const uint8_t *volume_id,
                                        const struct secret *shared,
                                        uint8_t context[2 * PUBLIC_KEY_BYTES])
{
    memcpy(context, slot->ephemeral_key, PUBLIC_KEY_BYTES);
    memcpy(context + PUBLIC_KEY_BYTES, slot->public_key, PUBLIC_KEY_BYTES);
    return (struct derivation){
        .volume_id = volume_id,
        .input = secret_span(shared),
        .label = LABEL_SLOT_EPOCH_KEY,
        .context = span_of(context, (size_t)2 * PUBLIC_KEY_BYTES),
    };
}

int slot_grant(struct record_slot *slot, const uint8_t *volume_id, const struct secret *epoch_key,
               const struct secret *admin_key)
{
    AUTO_SECRET struct secret *ephemeral = secret_random(KEY_BYTES);
    AUTO_SECRET struct secret *shared = NULL;
    AUTO_SECRET struct secret *signing_key = NULL;
    uint8_t context[2 * PUBLIC_KEY_BYTES];
    struct derivation from;

    if (!ephemeral)
        return -ENOMEM;
    TRY(x25519_public(ephemeral, slot->ephemeral_key));
    TRY(x25519_shared(ephemeral, slot->public_key, &shared));
    from = from_agreement(slot, volume_id, shared, context);
    memset(slot->epoch_key, 0, sizeof slot->epoch_key);
    if (slot_has_key(slot))
        TRY(derive_and_wrap(from, secret_span(epoch_key).data, slot->epoch_key));
    from.label = LABEL_SLOT_SIGNING_KEY;
    TRY(derive_secret(from, &signing_key));
    TRY(ed25519_public(signing_key, slot->signing_key));
    from.label = LABEL_SLOT_ADMIN_KEY;
    return slot->admin ? derive_and_wrap(from, secret_span(admin_key).data, slot->admin_key) : 0;
}

/* With nothing wrapped, it gives the derived key itself. */
static int open_grant(const struct record_slot *slot, const uint8_t *volume_id,
                      const struct secret *private_key, const char *label, const uint8_t *wrapped,
                      struct secret **out)
{
    AUTO_SECRET struct secret *shared = NULL;
    uint8_t context[2 * PUBLIC_KEY_BYTES];
    struct derivation from;

    TRY(x25519_shared(private_key, slot->ephemeral_key, &shared));
    from = from_agreement(slot, volume_id, shared, context);
    from.label = label;
    return wrapped ? derive_and_open(from, wrapped, out) : derive_secret(from, out);
}

int slot_epoch_key(const struct record_slot *slot, const uint8_t *volume_id,
                   const struct secret *private_key, struct secret **out)
{
    return open_grant(slot, volume_id, private_key, LABEL_SLOT_EPOCH_KEY, slot->epoch_key, out);
}

int slot_admin_key(const struct record_slot *slot, const uint8_t *volume_id,
                   const struct secret *private_key, struct secret **out)
{
    return open_grant(slot, volume_id, private_key, LABEL_SLOT_ADMIN_KEY, slot->admin_key, out);
}

int slot_signing_key(const struct record_slot *slot, const uint8_t *volume_id,
                     const struct secret *private_key, struct secret **out)
{
    return open_grant(slot, volume_id, private_key, LABEL_SLOT_SIGNING_KEY, NULL, out);
}

int heir_signing_key(const uint8_t *volume_id, const struct secret *heir_key, struct secret **out)
{
    return derive_secret(
        (struct derivation){volume_id, secret_span(heir_key), LABEL_HEIR_SIGNING_KEY, {0}}, out);
}

static struct derivation from_heir(const uint8_t *volume_id, const uint8_t *former_public_key,
                                   const struct secret *heir_key)
{
    return (struct derivation){volume_id, secret_span(heir_key), LABEL_FORMER_KEY,
                               span_of(former_public_key, PUBLIC_KEY_BYTES)};
}

int slot_bequeath(const uint8_t *volume_id, const struct secret *private_key,
                  const struct secret *heir_key, struct heir *out)
{
    uint8_t public_key[PUBLIC_KEY_BYTES];

    TRY(x25519_public(private_key, public_key));
    TRY(x25519_public(heir_key, out->public_key));
    return derive_and_wrap(from_heir(volume_id, public_key, heir_key),
                           secret_span(private_key).data, out->bequest);
}

int slot_inherit(const uint8_t *volume_id, const uint8_t *public_key,
                 const uint8_t bequest[WRAPPED_KEY_BYTES], const struct secret *heir_key,
                 struct secret **private_key)
{
    return derive_and_open(from_heir(volume_id, public_key, heir_key), bequest, private_key);
}
