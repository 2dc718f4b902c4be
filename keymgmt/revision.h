/* Makes the next volume record from the one that a keyring holds. Blocks, for a passphrase. */
#pragma once

#include "keymgmt/keyring.h"

/* Whatever an admin does also does KEY_TEND. */
enum key_change_kind {
    KEY_ADD,         /* name, principal, terms, and public_key, or credential and maker */
    KEY_INVITE,      /* name, principal, terms, public_key, maker */
    KEY_REMOVE,      /* name */
    KEY_ROLE,        /* name, terms */
    KEY_ADOPT,       /* principal: the leaver; maker: the adopter */
    KEY_TEND,        /* lets heirs take over, and ends the slots whose time is up */
    KEY_PASSPHRASE,  /* credential: guards the ring's own slot from now on */
    KEY_ROTATE,      /* credential: the same, for a new key pair */
    KEY_JOIN,        /* credential: an identity, which replaces the ring's invitation */
    KEY_RESET,       /* principal, credential: a new key pair for their passphrase slot */
    KEY_RECOVERY,    /* principal, credential: a new recovery key */
    KEY_RETIRE,      /* min_epoch */
    KEY_REPLACE_ALL, /* a new epoch and admin key, for the same slots */
};

enum choice {
    CHOICE_UNSAID,
    CHOICE_YES,
    CHOICE_NO,
};

/* What is left unsaid stays as the person has it, or for a guest is the most that they can have. */
struct terms {
    bool has_role;
    enum role role; /* without has_role: for a newcomer */
    uint64_t until; /* zero if unsaid; or NO_END */
    enum choice admin;
    enum choice may_invite;
};

struct key_change {
    enum key_change_kind kind;
    const char *name;
    const char *principal;
    struct terms terms;
    bool discard_sealed; /* even if sealed ranges may need the key that goes */
    bool gives_back;     /* even if what the newcomer once made has been adopted */
    uint32_t min_epoch;
    const uint8_t *public_key;
    const struct credential *credential;
    const char *maker; /* the principal who chose the secret; may be NULL */
};

struct revision {
    uint8_t *record; /* NULL if KEY_TEND finds nothing to do */
    size_t size;
    uint8_t replaces[DIGEST_BYTES]; /* the digest of all of the record that it was made from */

    /* A slot that it adds or removes, by which a later record shows whether it was stored. */
    enum {
        WITNESS_NONE,
        WITNESS_ADDED,
        WITNESS_REMOVED
    } witness;
    uint8_t witness_key[PUBLIC_KEY_BYTES];
    bool needs_proof; /* nobody has signed it */
};

/* FAULT_DENIED unless the ring's slot is an admin's. */
MUST_CHECK int revision_require_admin(const struct keyring *keyring, struct fault *fault);
/* Whether the ring is an admin's, and KEY_TEND would find something to do. */
bool revision_is_due(const struct keyring *keyring);
/* Has the ring's revisions name this head, so that none can be shown beside older files. */
void revision_note_head(const struct keyring *keyring, struct ledger_head head);
/* *out needs revision_clear even after a failure. */
MUST_CHECK int revision_make(const struct keyring *keyring, const struct key_change *change,
                             struct revision *out, struct fault *fault);
/* Shows the server that whoever made the revision holds the ring's slot (keymgmt/proof.h). */
MUST_CHECK int revision_prove(const struct keyring *keyring, const struct revision *revision,
                              const uint8_t challenge[PUBLIC_KEY_BYTES], uint8_t out[DIGEST_BYTES]);
void revision_clear(struct revision *revision);

/* Whether the server's record shows that it was stored. If not, making it again does no harm. */
bool revision_shows_in(const struct revision *revision, struct span record);
