#include "keymgmt/block.h"

#include "common/files.h"
#include "format/digest.h"
#include "keymgmt/primitive.h"

#include <assert.h>
#include <string.h>

enum {
    TAG_AT = NONCE_BYTES,
    TAIL_BYTES = ENTRY_BYTES - ENTRY_KEY_INDEX_AT, /* key index, codec, stored length */
    CODEC_AT = ENTRY_KEY_INDEX_AT + 1,
    CODEC_NONE = 0,
    MASK_SOURCE_BYTES = 32,
    ASSOCIATED_BYTES = 8 + TAIL_BYTES,
    NONCES_PER_DRAW = 256,
};

struct block_cipher {
    EVP_CIPHER_CTX *gcm;
    uint8_t key_index;
};

static const struct {
    enum suite suite;
    const char *name;
} suites[] = {
    {SUITE_AES256, "aes256"},
    {SUITE_AES128, "aes128"},
};

int suite_by_name(const char *name, enum suite *out)
{
    for (size_t i = 0; i < COUNT_OF(suites); i++) {
        if (strcmp(suites[i].name, name) == 0) {
            *out = suites[i].suite;
            return 0;
        }
    }
    return -ENOENT;
}

const char *suite_name(enum suite suite)
{
    for (size_t i = 0; i < COUNT_OF(suites); i++)
        if (suites[i].suite == suite)
            return suites[i].name;
    return NULL;
}

int block_cipher_new(enum suite suite, const struct secret *data_key, uint8_t key_index,
                     struct block_cipher **out)
{
    AUTO(block_cipher_free) struct block_cipher *cipher = calloc(1, sizeof *cipher);

    assert(secret_span(data_key).size == KEY_BYTES);
    if (!suite_name(suite))
        return -EPROTONOSUPPORT;
    if (!cipher)
        return -ENOMEM;
    cipher->key_index = key_index;
    cipher->gcm = gcm_new(suite, secret_span(data_key).data);
    if (!cipher->gcm)
        return -ENOMEM;
    *out = TAKE(cipher);
    return 0;
}

void block_cipher_free(struct block_cipher *cipher)
{
    if (!cipher)
        return;
    EVP_CIPHER_CTX_free(cipher->gcm);
    free(cipher);
}

/*
 * Masks or unmasks. With a bare nonce and tag, a key holder who is denied the block could still
 * work out short contents.
 */
static int mask_nonce(const uint8_t *stored, const uint8_t *nonce, uint8_t *out)
{
    uint8_t mask[DIGEST_BYTES];

    TRY(digest_of(span_of(stored, MASK_SOURCE_BYTES), mask));
    for (size_t i = 0; i < NONCE_BYTES; i++)
        out[i] = nonce[i] ^ mask[i];
    return 0;
}

static struct span associated_data(uint64_t index, const uint8_t *entry,
                                   uint8_t buffer[ASSOCIATED_BYTES])
{
    struct writer out = writer_of(buffer, ASSOCIATED_BYTES);

    writer_u64(&out, index);
    writer_copy(&out, entry + ENTRY_KEY_INDEX_AT, TAIL_BYTES);
    return writer_span(&out);
}

static int seal_one(struct block_cipher *cipher, uint64_t index, const uint8_t *nonce,
                    const uint8_t *plain, uint8_t *stored, uint8_t *entry)
{
    struct writer tail = writer_of(entry + ENTRY_KEY_INDEX_AT, TAIL_BYTES);
    uint8_t associated[ASSOCIATED_BYTES];

    writer_u8(&tail, cipher->key_index);
    writer_u8(&tail, CODEC_NONE);
    writer_u16(&tail, BLOCK_BYTES);
    TRY(gcm_seal(cipher->gcm, nonce, associated_data(index, entry, associated),
                 span_of(plain, BLOCK_BYTES), stored, entry + TAG_AT));
    return mask_nonce(stored, nonce, entry);
}

int block_seal(struct block_cipher *cipher, uint64_t first, size_t count, const uint8_t *plain,
               uint8_t *stored, uint8_t (*entries)[ENTRY_BYTES])
{
    uint8_t nonces[NONCES_PER_DRAW][NONCE_BYTES];

    for (size_t i = 0; i < count; i++) {
        size_t left = count - i;

        if (i % NONCES_PER_DRAW == 0)
            TRY(random_fill(nonces, left < NONCES_PER_DRAW ? left * NONCE_BYTES : sizeof nonces));
        TRY(seal_one(cipher, first + i, nonces[i % NONCES_PER_DRAW], plain + i * BLOCK_BYTES,
                     stored + i * BLOCK_BYTES, entries[i]));
    }
    return 0;
}

int block_open(struct block_cipher *cipher, uint64_t index, const uint8_t entry[ENTRY_BYTES],
               const uint8_t *stored, uint8_t *plain)
{
    uint8_t associated[ASSOCIATED_BYTES];
    uint8_t nonce[NONCE_BYTES];

    if (entry[CODEC_AT] != CODEC_NONE)
        return -EPROTONOSUPPORT;
    TRY(mask_nonce(stored, entry, nonce));
    return gcm_open(cipher->gcm, nonce, associated_data(index, entry, associated),
                    span_of(stored, BLOCK_BYTES), entry + TAG_AT, plain);
}
