/* The volume record, as far as it can be checked with no secret. FSAL_RTP links only this. */
#pragma once

#include "format/header.h"

enum {
    RECORD_BYTES_MAX = 720000,
    RECORD_PREFIX_BYTES = 85,
    PUBLIC_KEY_BYTES = 32, /* Ed25519 and X25519 alike */
};

/* Of a record's optional features: what its volume's mounts do unless they are told otherwise. */
enum {
    RECORD_COMPRESSES = 1
};

struct record_summary {
    uint8_t volume_id[VOLUME_ID_BYTES];
    uint8_t root_id[OBJECT_ID_BYTES];
    uint64_t serial; /* the first is 1, and each amendment adds one */
    uint8_t suite;
    uint32_t epoch;
    uint32_t min_epoch;
    uint16_t admins;                     /* the length of the chain of admin keys */
    uint8_t admin_key[PUBLIC_KEY_BYTES]; /* its last */
    uint8_t digest[DIGEST_BYTES];        /* of the signed part and the amendments */
    struct ledger_head head;             /* the latest that whoever changed it had read */
};

/*
 * Checks the chain of admin keys, the signature, and each amendment.
 * -EPROTONOSUPPORT for a later version or feature; -EBADMSG for anything else that is wrong.
 */
MUST_CHECK int record_verify(struct span stored, struct record_summary *out);

/*
 * What the first RECORD_PREFIX_BYTES claim, unverified: the summary as far as min_epoch, with a
 * serial that counts no amendments.
 */
MUST_CHECK int record_peek(struct span prefix, struct record_summary *out);

/* Of two copies of a volume. It looks only at what record_peek gives. */
bool record_is_later(const struct record_summary *a, const struct record_summary *b);

/* The whole record, for those who make and open one. docs/reference/keys.md gives the bytes. */

enum {
    SIGNATURE_BYTES = 64,
    SUCCESSOR_BYTES = PUBLIC_KEY_BYTES + SIGNATURE_BYTES,
    RECORD_ADMINS_MAX = 1024,
    RECORD_EPOCHS_MAX = 8192,
    RECORD_SLOTS_MAX = 2048,
    RECORD_ADOPTIONS_MAX = 1024,
    RECORD_AMENDMENTS_MAX = 256,
    SLOT_PROTECTED_BYTES_MAX = 256,
    SLOT_PASSPHRASE_BYTES = 68, /* of a protected key, without a claim */
};

/* No user's name has an '@' in it. */
#define RECOVERY_SLOT_NAME "@recovery"

/* What guards a slot's private key. Readers pass over kinds that they do not know. */
enum slot_kind {
    SLOT_PASSPHRASE = 1,
    SLOT_RECOVERY = 2,
    SLOT_IDENTITY = 3,   /* its holder keeps the private key */
    SLOT_INVITATION = 4, /* likewise, until `join` makes an identity of it */
    SLOT_KEYLESS = 5,    /* nobody has the private key */
};

/* Each may do all that those before it may, but only a mirror reads whatever modes say. */
enum role {
    ROLE_MIRROR = -3,
    ROLE_READER,
    ROLE_CONTRIBUTOR,
    ROLE_MEMBER, /* zero, as in a record that has no roles */
    ROLE_EDITOR,
};

/* A key pair that takes a slot over once an admin has started an epoch for it. */
struct heir {
    enum {
        HEIR_NONE,
        HEIR_SIGNED,  /* by an amendment */
        HEIR_CLAIMED, /* in the protected key, with a proof that only an admin can check */
    } state;
    uint8_t public_key[PUBLIC_KEY_BYTES];
    uint8_t bequest[WRAPPED_KEY_BYTES]; /* the slot's private key, under the heir's */
    uint8_t proof[DIGEST_BYTES];        /* of a claim */
};

struct record_slot {
    char name[256];
    char principal[256];
    uint8_t kind;
    bool admin;
    uint16_t amendments; /* that it has signed */
    enum role role;
    uint64_t created; /* seconds since 1970 */
    uint8_t public_key[PUBLIC_KEY_BYTES];
    uint8_t ephemeral_key[PUBLIC_KEY_BYTES];
    uint8_t epoch_key[WRAPPED_KEY_BYTES];
    uint8_t admin_key[WRAPPED_KEY_BYTES]; /* if admin */
    char maker[256]; /* the principal of another person who made its key pair, or empty */

    /* Only in a record that has roles. */
    uint64_t until; /* the first second in which it is void, or zero */
    bool may_invite;
    bool is_countersigned; /* a guest for whom an admin vouches */
    bool has_ended;        /* an epoch has begun without it */
    char host[256];        /* the name of the slot whose guest it is, or empty */
    uint8_t signing_key[PUBLIC_KEY_BYTES];

    struct heir heir;
    /* Outside the signature, so that changing a passphrase needs no admin. Not to be trusted. */
    uint8_t protected_key[SLOT_PROTECTED_BYTES_MAX];
    size_t protected_size;
};

/* Stored. */
enum ending {
    ENDING_REMOVED, /* or stripped of its key, by an admin */
    ENDING_INHERITED,
    ENDING_LAPSED,  /* or its host has gone */
    ENDING_RENEWED, /* after a restore; it names no slot */
};

/* Every epoch ends because one slot has lost its key pair's place. */
struct past_epoch {
    uint8_t key[WRAPPED_KEY_BYTES]; /* under the next epoch's */
    char name[256];
    char principal[256];
    uint8_t public_key[PUBLIC_KEY_BYTES];
    enum ending ending;
    bool was_unvouched;
    uint8_t heir[PUBLIC_KEY_BYTES];
    uint8_t private_key[WRAPPED_KEY_BYTES]; /* under the heir's */
};

/* Two principals. What the first made, the second owns. */
struct adoption {
    char leaver[256];
    char adopter[256];
};

/* As it is with its amendments made. */
struct record {
    struct record_summary summary;
    bool has_roles;
    uint32_t optional_features;
    uint8_t first_admin[PUBLIC_KEY_BYTES];
    struct span successors;  /* for each later admin key: it, and its predecessor's signature */
    struct span older_keys;  /* the bytes from which past was decoded */
    struct past_epoch *past; /* from epoch 1 up to the one before the current */
    struct record_slot *slots;
    size_t slot_count;
    struct adoption *adoptions;
    size_t adoption_count;

    struct span fixed; /* the signed part, its signature, and the amendments */
    size_t amendment_count;
    uint8_t (*earlier_digests)[DIGEST_BYTES]; /* the summary's, before each of those */
    size_t last_signer;                       /* the slot that signed the last */
    bool ends_in_dismissal;
};

/* Checks all that record_verify does. *out borrows from stored, and needs record_clear. */
MUST_CHECK int record_decode(struct span stored, struct record *out);
void record_clear(struct record *record);

/* These give NULL if there is none. The last gives the latest. */
struct record_slot *record_slot_named(const struct record *record, const char *name);
struct record_slot *record_slot_with(const struct record *record, const uint8_t *public_key);
struct record_slot *record_slot_inherited_by(const struct record *record,
                                             const uint8_t *public_key);
const struct past_epoch *record_former_slot(const struct record *record, const uint8_t *public_key);
/* The slot that has this key pair, or has inherited it. */
const struct record_slot *record_slot_holding(const struct record *record,
                                              const uint8_t *public_key);

/* Whether the record's chain of admin keys continues one of this length and last key. */
bool record_has_admin(const struct record *record, uint16_t admins, const uint8_t *admin_key);
/* Whether it is the earlier one but for protected keys, or can have been made from that. */
bool record_descends(const struct record *record, const struct record_summary *earlier);

/* What an admin key signs to name the one at this position, from 1, of the chain. */
void record_encode_succession(const uint8_t *volume_id, size_t position, const uint8_t *successor,
                              struct writer *out);

/* A record is its signed part, the signature of that, any amendments, and its unsigned part. */
void record_encode_signed(const struct record *record, struct writer *out);
void record_encode_unsigned(const struct record *record, struct writer *out);
