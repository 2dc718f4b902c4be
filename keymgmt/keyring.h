/*
 * The keys of an unlocked volume. Callers handle object keys only in wrapped form.
 * Thread-safe. An epoch whose key the ring lacks gives -ENOKEY; failed authentication, -EBADMSG.
 */
#pragma once

#include "keymgmt/block.h"

struct keyring;

struct volume_facts {
    uint8_t volume_id[VOLUME_ID_BYTES];
    uint8_t root_id[OBJECT_ID_BYTES];
    enum suite suite;
    uint32_t epoch; /* the current one; the first is 1 */
};

/* What making a volume yields. The caller frees all three. */
struct new_volume {
    struct keyring *keyring;
    struct secret *recovery_key; /* printable text, not terminated */
    uint8_t *record;
    size_t record_size;
};

/* Makes keys, ids and the first record, whose passphrase slot is named after the principal. */
MUST_CHECK int keyring_create(enum suite suite, const char *principal,
                              const struct secret *passphrase, struct new_volume *out,
                              struct fault *fault);
void new_volume_clear(struct new_volume *made);

/*
 * Verifies a record that came from the server, and opens it with a passphrase or a recovery key,
 * as typed. The principal's own slots are tried first.
 */
MUST_CHECK int keyring_unlock(struct span record, const char *principal,
                              const struct secret *passphrase, struct keyring **out,
                              struct fault *fault);
void keyring_free(struct keyring *keyring);
DEFINE_AUTO(struct keyring, keyring_free)

struct volume_facts keyring_facts(const struct keyring *keyring);

/* Draws a random 32-byte key and wraps it under the epoch. */
MUST_CHECK int keyring_new_key(const struct keyring *keyring, uint32_t epoch,
                               uint8_t wrapped[WRAPPED_KEY_BYTES]);

MUST_CHECK int keyring_block_cipher(const struct keyring *keyring, uint32_t epoch,
                                    const uint8_t wrapped[WRAPPED_KEY_BYTES], uint8_t key_index,
                                    struct block_cipher **out);

/* Stored names: HMAC-SHA-256 under a directory's name key, cut short. One thread at a time. */
struct name_hasher;

MUST_CHECK int keyring_name_hasher(const struct keyring *keyring, uint32_t epoch,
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
        SEAL_SPILL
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
