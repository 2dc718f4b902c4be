/* The block cipher: AES-GCM, which is AES-CTR with a tag. One thread at a time per cipher. */
#pragma once

#include "format/run.h"
#include "keymgmt/secret.h"

struct block_cipher;

/* Finds a suite by its name on the command line, or returns -ENOENT. */
MUST_CHECK int suite_by_name(const char *name, enum suite *out);
/* NULL for an unknown suite. */
const char *suite_name(enum suite suite);

/* The data key has 32 bytes, of which AES-128 uses the first 16. It is not kept. */
MUST_CHECK int block_cipher_new(enum suite suite, const struct secret *data_key, uint8_t key_index,
                                struct block_cipher **out);
/* The same with all that entries say of the key. range_key is NULL outside a sealed range. */
MUST_CHECK int block_cipher_for(enum suite suite, const uint8_t volume_id[VOLUME_ID_BYTES],
                                const struct secret *data_key, const struct secret *range_key,
                                struct entry_key named, struct block_cipher **out);
void block_cipher_free(struct block_cipher *cipher);
DEFINE_AUTO(struct block_cipher, block_cipher_free)

/* Encrypts count whole blocks, numbered from first, each under a fresh random nonce. */
MUST_CHECK int block_seal(struct block_cipher *cipher, uint64_t first, size_t count,
                          const uint8_t *plain, uint8_t *stored, uint8_t (*entries)[ENTRY_BYTES]);

/*
 * Decrypts one block. -EBADMSG if it fails authentication, and plain is then zeroed;
 * -EPROTONOSUPPORT if it has a codec.
 */
MUST_CHECK int block_open(struct block_cipher *cipher, uint64_t index,
                          const uint8_t entry[ENTRY_BYTES], const uint8_t *stored, uint8_t *plain);

/* The same two for a compressed run, whose padded frame is one message with one entry. */
MUST_CHECK int block_seal_run(struct block_cipher *cipher, struct run run, const uint8_t *frame,
                              uint8_t *stored, uint8_t entry[ENTRY_BYTES]);
MUST_CHECK int block_open_run(struct block_cipher *cipher, struct run run,
                              const uint8_t entry[ENTRY_BYTES], const uint8_t *stored,
                              uint8_t *frame);
