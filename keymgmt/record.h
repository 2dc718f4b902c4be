/* The volume record, as far as it can be checked with no secret. FSAL_RTP links only this. */
#pragma once

#include "common/buffer.h"
#include "format/sizes.h"

enum {
    RECORD_BYTES_MAX = 720000
};

struct record_summary {
    uint8_t volume_id[VOLUME_ID_BYTES];
    uint8_t root_id[OBJECT_ID_BYTES];
    uint64_t serial; /* the first is 1 */
    uint8_t suite;
    uint32_t epoch;
    uint32_t min_epoch;
};

/*
 * Checks the chain of admin keys and the signature.
 * -EPROTONOSUPPORT for a later version or feature; -EBADMSG for anything else that is wrong.
 */
MUST_CHECK int record_verify(struct span stored, struct record_summary *out);

/* The whole record, for those who make and open one. docs/keys.md gives the bytes. */

enum {
    PUBLIC_KEY_BYTES = 32, /* Ed25519 and X25519 alike */
    SIGNATURE_BYTES = 64,
    RECORD_ADMINS_MAX = 1024,
    RECORD_EPOCHS_MAX = 8192,
    RECORD_SLOTS_MAX = 2048,
    SLOT_PROTECTED_BYTES_MAX = 256,
};

/* What guards a slot's private key. Readers pass over kinds that they do not know. */
enum slot_kind {
    SLOT_PASSPHRASE = 1,
    SLOT_RECOVERY = 2,
};

struct record_slot {
    char name[256];
    char principal[256];
    uint8_t kind;
    bool admin;
    uint64_t created; /* seconds since 1970 */
    uint8_t public_key[PUBLIC_KEY_BYTES];
    uint8_t ephemeral_key[PUBLIC_KEY_BYTES];
    uint8_t epoch_key[WRAPPED_KEY_BYTES];
    uint8_t admin_key[WRAPPED_KEY_BYTES]; /* if admin */
    /* Outside the signature, so that changing a passphrase needs no admin. Not to be trusted. */
    uint8_t protected_key[SLOT_PROTECTED_BYTES_MAX];
    size_t protected_size;
};

struct record {
    struct record_summary summary;
    uint32_t optional_features;
    uint8_t first_admin[PUBLIC_KEY_BYTES];
    struct span successors; /* for each later admin key: it, and its predecessor's signature */
    struct span older_keys; /* for each earlier epoch: its key, wrapped under the next one's */
    struct record_slot *slots;
    size_t slot_count;
};

/* Checks all that record_verify does. *out borrows from stored, and needs record_clear. */
MUST_CHECK int record_decode(struct span stored, struct record *out);
void record_clear(struct record *record);

/* A record is its signed part, the signature of that, and its unsigned part. */
void record_encode_signed(const struct record *record, struct writer *out);
void record_encode_unsigned(const struct record *record, struct writer *out);
