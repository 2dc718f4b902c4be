/* Makes the next volume record from the one that a keyring holds. Blocks, for a passphrase. */
#pragma once

#include "keymgmt/keyring.h"

enum key_change_kind {
    KEY_ADD,        /* name, principal, admin, and public_key, or credential and maker */
    KEY_REMOVE,     /* name */
    KEY_PASSPHRASE, /* credential: guards the ring's own slot from now on */
    KEY_ROTATE,     /* credential: the same, for a new key pair */
    KEY_RESET,      /* principal, credential: a new key pair for their passphrase slot */
    KEY_RECOVERY,   /* principal, credential: a new recovery key */
    KEY_RETIRE,     /* min_epoch */
};

struct key_change {
    enum key_change_kind kind;
    const char *name;
    const char *principal;
    bool admin;
    bool discard_sealed; /* even if sealed ranges may need the key that goes */
    uint32_t min_epoch;
    const uint8_t *public_key;
    const struct credential *credential;
    const char *maker; /* the principal who chose the passphrase; may be NULL */
};

struct revision {
    uint8_t *record;
    size_t size;
    uint8_t replaces[DIGEST_BYTES]; /* the digest of all of the record that it was made from */

    /* A slot that it adds or removes, by which a later record shows whether it was stored. */
    enum {
        WITNESS_NONE,
        WITNESS_ADDED,
        WITNESS_REMOVED
    } witness;
    uint8_t witness_key[PUBLIC_KEY_BYTES];
    bool needs_proof; /* no admin has signed it */
};

/* FAULT_DENIED unless the ring's slot is an admin's. */
MUST_CHECK int revision_require_admin(const struct keyring *keyring, struct fault *fault);
/* *out needs revision_clear even after a failure. */
MUST_CHECK int revision_make(const struct keyring *keyring, const struct key_change *change,
                             struct revision *out, struct fault *fault);
/* Shows the server that whoever made the revision holds the ring's slot (keymgmt/proof.h). */
MUST_CHECK int revision_prove(const struct keyring *keyring, const struct revision *revision,
                              const uint8_t challenge[PUBLIC_KEY_BYTES], uint8_t out[DIGEST_BYTES]);
void revision_clear(struct revision *revision);

/* Whether the server's record shows that it was stored. If not, making it again does no harm. */
bool revision_shows_in(const struct revision *revision, struct span record);
