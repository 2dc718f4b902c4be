/* A slot: an X25519 recipient of the volume's keys, whose private key a person's secret guards. */
#pragma once

#include "keymgmt/record.h"
#include "keymgmt/secret.h"

/*
 * Sets the slot's newest public key, and stores the private one under the guard: a passphrase or
 * the bytes of a recovery key, as the slot's kind says. With no guard it is not stored.
 */
MUST_CHECK int slot_protect(struct record_slot *slot, const uint8_t *volume_id,
                            const struct secret *private_key, const struct secret *guard);
/* -EKEYREJECTED for the wrong guard; -EBADMSG if the protected key is damaged. */
MUST_CHECK int slot_unprotect(const struct record_slot *slot, const uint8_t *volume_id,
                              const struct secret *guard, struct secret **private_key);

/*
 * Gives the slot a new signing key, and wraps to its public key what it is to have of the epoch key
 * and the admin key.
 */
MUST_CHECK int slot_grant(struct record_slot *slot, const uint8_t *volume_id,
                          const struct secret *epoch_key, const struct secret *admin_key);
MUST_CHECK int slot_epoch_key(const struct record_slot *slot, const uint8_t *volume_id,
                              const struct secret *private_key, struct secret **out);
MUST_CHECK int slot_admin_key(const struct record_slot *slot, const uint8_t *volume_id,
                              const struct secret *private_key, struct secret **out);
MUST_CHECK int slot_signing_key(const struct record_slot *slot, const uint8_t *volume_id,
                                const struct secret *private_key, struct secret **out);
/* What takes its place once a signed heir has this private key. */
MUST_CHECK int heir_signing_key(const uint8_t *volume_id, const struct secret *heir_key,
                                struct secret **out);

/* Leaves a private key to the key pair that replaces it. */
MUST_CHECK int slot_bequeath(const uint8_t *volume_id, const struct secret *private_key,
                             const struct secret *heir_key, struct heir *out);
MUST_CHECK int slot_inherit(const uint8_t *volume_id, const uint8_t *public_key,
                            const uint8_t bequest[WRAPPED_KEY_BYTES], const struct secret *heir_key,
                            struct secret **private_key);
