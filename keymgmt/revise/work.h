/* One attempt at a revision. For revision.c and this folder alone. */
#pragma once

#include "keymgmt/amendment.h"
#include "keymgmt/draft.h"
#include "keymgmt/revision.h"

struct work {
    const struct access *access;
    const struct key_change *change;
    uint64_t now; /* seconds since 1970 */
    struct draft draft;
    struct amendment amendment; /* in place of an admin's signature, if it has a kind */
    struct revision *out;
    struct fault *fault;
};

/* The ring's slot, in the draft. */
struct record_slot *work_own_slot(const struct work *work);
void work_witness(struct work *work, const uint8_t *public_key, bool is_added);
/* Makes it the ring's slot's, or refuses it in words. */
MUST_CHECK int work_amend(struct work *work, struct amendment amendment);

/* Each of these changes the draft. */

/* tend.c. Returns whether it has found anything to do. */
MUST_CHECK int revise_tend(struct work *work);

/* newcomers.c */
MUST_CHECK int revise_add(struct work *work);

/* people.c */
MUST_CHECK int revise_remove(struct work *work);
MUST_CHECK int revise_role(struct work *work);
MUST_CHECK int revise_adopt(struct work *work);
/* Refuses terms that do not go together. */
MUST_CHECK int revise_check_terms(const struct work *work, const struct record_slot *slot);

/* own_keys.c */
MUST_CHECK int revise_passphrase(struct work *work);
MUST_CHECK int revise_join(struct work *work);
MUST_CHECK int revise_reset(struct work *work);
MUST_CHECK int revise_recovery_key(struct work *work);
/* Gives the slot a new key pair under the change's credential. The caller frees *private_key. */
MUST_CHECK int revise_protect_new(struct work *work, struct record_slot *slot,
                                  struct secret **private_key);
/* What a claim's proof is, from either end: the slot's private key and the admin key, or back. */
MUST_CHECK int claim_proof(const struct record *record, const struct record_slot *slot,
                           const struct secret *private_key, const uint8_t *peer,
                           uint8_t out[DIGEST_BYTES]);
