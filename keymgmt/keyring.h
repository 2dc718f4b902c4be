/*
 * The keys of an unlocked volume. Callers handle object keys only in wrapped form.
 * Thread-safe, also while the ring takes up a newer record or is locked.
 *
 * Whatever needs a key fails as keyring_check does, and with -EBADMSG if authentication fails or
 * the epoch does not exist. For an epoch newer than the ring's it first calls keyring_catch_up.
 */
#pragma once

#include "keymgmt/block.h"
#include "keymgmt/credential.h"
#include "keymgmt/record.h"

struct keyring;

struct volume_facts {
    uint8_t volume_id[VOLUME_ID_BYTES];
    uint8_t root_id[OBJECT_ID_BYTES];
    enum suite suite;
    bool compresses; /* by default */
    /* These rise when the ring takes up a record. */
    uint64_t serial;
    uint32_t epoch; /* the current one; the first is 1 */
    uint32_t min_epoch;
};

/* What making a volume yields. The caller frees all three. */
struct new_volume {
    struct keyring *keyring;
    struct secret *recovery_key; /* RECOVERY_KEY_BYTES of it */
    uint8_t *record;
    size_t record_size;
};

/* Makes keys, ids and the first record, whose first slot is named after the principal. */
MUST_CHECK int keyring_create(enum suite suite, uint32_t optional_features, const char *principal,
                              const struct credential *credential, struct new_volume *out,
                              struct fault *fault);
void new_volume_clear(struct new_volume *made);

/*
 * Verifies a record that came from the server, and opens it with a credential. The principal,
 * which may be NULL, says whose passphrase slots to try first.
 */
MUST_CHECK int keyring_unlock(struct span record, const char *principal,
                              const struct credential *credential, struct keyring **out,
                              struct fault *fault);
void keyring_free(struct keyring *keyring);
DEFINE_AUTO(struct keyring, keyring_free)

/* These three work while it is locked too. The caller frees *out. */
MUST_CHECK int keyring_copy_record(const struct keyring *keyring, uint8_t **out, size_t *size);
struct volume_facts keyring_facts(const struct keyring *keyring);
struct record_summary keyring_summary(const struct keyring *keyring);
/* Zero, -ENOKEY while it is locked, or -EKEYREVOKED once its slot has gone. Takes no lock. */
MUST_CHECK int keyring_check(const struct keyring *keyring);

/* Wipes every key. Block ciphers and name hashers keep theirs until they are freed. */
void keyring_lock(struct keyring *keyring);
/* keyring_unlock into a ring that exists, from its record or a later one. A failure is harmless. */
MUST_CHECK int keyring_reopen(struct keyring *keyring, struct span record, const char *principal,
                              const struct credential *credential, struct fault *fault);
/* The same for a ring that is open, and a credential of its own slot's. It never opens a locked
 * one. */
MUST_CHECK int keyring_renew(struct keyring *keyring, struct span record, const char *principal,
                             const struct credential *credential, struct fault *fault);

/*
 * Takes up a later record, and ignores an earlier one. -EBADMSG unless it descends from the ring's.
 * If the ring's slot is gone, it wipes every key and returns -EKEYREVOKED.
 */
MUST_CHECK int keyring_update(struct keyring *keyring, struct span record);

/* The same for a ring whose user the server no longer counts as a member. */
void keyring_revoke(struct keyring *keyring);

/* Puts a result of record_verify or keyring_update into words, unless it is zero. */
MUST_CHECK int record_explain(int result, struct fault *fault);

/* Fetches the record for keyring_update. Set it before threads use the ring. */
typedef int keyring_refresher(struct keyring *keyring, void *context);
void keyring_set_refresher(struct keyring *keyring, keyring_refresher *refresh, void *context);
/* Calls the refresher, if there is one. Blocks. */
MUST_CHECK int keyring_refresh(const struct keyring *keyring);
/* The same, unless the ring has this epoch. -EBADMSG if the volume has none such. */
MUST_CHECK int keyring_catch_up(const struct keyring *keyring, uint32_t epoch);

/* Whether the ring knew at that time (clock.h) that the epoch was retired. */
bool keyring_was_retired(const struct keyring *keyring, uint32_t epoch, int64_t when_ns);

/* What a data key or a name key is wrapped under. It opens under nothing else. */
struct wrapping {
    uint32_t epoch;
    const uint8_t *object_id; /* NULL for a key of the first release, which is bound to none */
};

/* Draws a random 32-byte key and wraps it. */
MUST_CHECK int keyring_new_key(const struct keyring *keyring, struct wrapping under,
                               uint8_t wrapped[WRAPPED_KEY_BYTES]);

/* The same key under another wrapping. out may be wrapped. */
MUST_CHECK int keyring_rewrap(const struct keyring *keyring, struct wrapping under,
                              const uint8_t wrapped[WRAPPED_KEY_BYTES], struct wrapping anew,
                              uint8_t out[WRAPPED_KEY_BYTES]);

/* HMAC-SHA-256 of an exported ledger, under a key of the epoch. Compare it in constant time. */
MUST_CHECK int keyring_authenticate(const struct keyring *keyring, uint32_t epoch,
                                    struct span message, uint8_t out[DIGEST_BYTES]);

/* A copy of an object's data key. With a step, the key that follows from it in epoch + step. */
MUST_CHECK int keyring_data_key(const struct keyring *keyring, struct wrapping under,
                                const uint8_t wrapped[WRAPPED_KEY_BYTES], uint8_t step,
                                struct secret **out);

/* Stored names: HMAC-SHA-256 under a directory's name key, cut short. One thread at a time. */
struct name_hasher;

MUST_CHECK int keyring_name_hasher(const struct keyring *keyring, struct wrapping under,
                                   const uint8_t wrapped[WRAPPED_KEY_BYTES],
                                   struct name_hasher **out);
MUST_CHECK int name_hash(struct name_hasher *hasher, const char *name,
                         uint8_t out[NAME_HASH_BYTES]);
void name_hasher_free(struct name_hasher *hasher);
DEFINE_AUTO(struct name_hasher, name_hasher_free)

/* Selects the key that seals an object's metadata. */
struct seal_scope {
    enum {
        SEAL_HEADER,
        SEAL_SPILL,
        SEAL_SPOOL /* whose file's id stands for the object's */
    } purpose;
    uint32_t epoch;
    const uint8_t *object_id;
    uint32_t era; /* the generation's high bits, so that no key sees too many random nonces */
};

/* Writes nonce, ciphertext and tag: plain.size + SEAL_OVERHEAD_BYTES bytes. */
MUST_CHECK int keyring_seal(const struct keyring *keyring, struct seal_scope scope,
                            struct span associated, struct span plain, uint8_t *sealed);
/* Writes sealed.size - SEAL_OVERHEAD_BYTES bytes, which are zero on failure. */
MUST_CHECK int keyring_open(const struct keyring *keyring, struct seal_scope scope,
                            struct span associated, struct span sealed, uint8_t *plain);
