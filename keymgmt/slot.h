/* A slot: an X25519 recipient of the volume's keys, whose private key a person's secret guards. */
#pragma once

#include "keymgmt/record.h"
#include "keymgmt/secret.h"

/*
 * Sets the slot's public key, and stores the private one under the guard: a passphrase or the
 * bytes of a recovery key, as the slot's kind says. An identity's is not stored.
 */
MUST_CHECK int slot_protect(struct record_slot *slot, const uint8_t *volume_id,
                            const struct secret *private_key, const struct secret *guard);
/* -EKEYREJECTED for the wrong guard; -EBADMSG if the protected key is damaged. */
MUST_CHECK int slot_unprotect(const struct record_slot *slot, const uint8_t *volume_id,
                              const struct secret *guard, struct secret **private_key);

/* Wraps the epoch key to the slot's public key, and the admin key too if the slot is an admin's. */
MUST_CHECK int slot_grant(struct record_slot *slot, const uint8_t *volume_id,
                          const struct secret *epoch_key, const struct secret *admin_key);
MUST_CHECK int slot_epoch_key(const struct record_slot *slot, const uint8_t *volume_id,
                              const struct secret *private_key, struct secret **out);
MUST_CHECK int slot_admin_key(const struct record_slot *slot, const uint8_t *volume_id,
                              const struct secret *private_key, struct secret **out);

/* Leaves the private key of a slot that is being rotated to the key pair that replaces it. */
MUST_CHECK int slot_bequeath(struct past_epoch *past, const uint8_t *volume_id,
                             const struct secret *private_key, const struct secret *heir_key);
MUST_CHECK int slot_inherit(const struct past_epoch *past, const uint8_t *volume_id,
                            const struct secret *heir_key, struct secret **private_key);
