#include "keymgmt/block.h"

#include "common/files.h"
#include "format/digest.h"
#include "keymgmt/derive.h"

#include <assert.h>
#include <string.h>

enum {
    TAG_AT = NONCE_BYTES,
    TAIL_BYTES = ENTRY_BYTES - ENTRY_KEY_INDEX_AT,

    MASK_SOURCE_BYTES = 32,
    ASSOCIATED_BYTES = 8 + TAIL_BYTES,
    NONCES_PER_DRAW = 256,
};

struct block_cipher {
    EVP_CIPHER_CTX *gcm;
    struct entry_key named;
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
    cipher->named.index = key_index;
    cipher->gcm = gcm_new(suite, secret_span(data_key).data);
    if (!cipher->gcm)
        return -ENOMEM;
    *out = TAKE(cipher);
    return 0;
}

/* A sealed block needs both keys, so that losing the volume shuts out a range's reader too. */
int block_cipher_for(enum suite suite, const uint8_t volume_id[VOLUME_ID_BYTES],
                     const struct secret *data_key, const struct secret *range_key,
                     struct entry_key named, struct block_cipher **out)
{
    AUTO_SECRET struct secret *both = NULL;

    assert(!range_key == !named.range);
    if (range_key) {
        SCRUB_STACK;
        AUTO(EVP_MAC_CTX_free) EVP_MAC_CTX *hmac = hmac_new();

        both = secret_new(KEY_BYTES);
        if (!hmac || !both)
            return -ENOMEM;
        TRY(hkdf_extract(hmac, span_of(volume_id, VOLUME_ID_BYTES), secret_span(range_key)));
        TRY(derive_more(hmac, LABEL_SEALED_BLOCK, secret_span(data_key), secret_bytes(both)));
    }
    TRY(block_cipher_new(suite, both ? both : data_key, named.index, out));
    (*out)->named = named;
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

static int seal_one(struct block_cipher *cipher, struct run run, const uint8_t *nonce,
                    const uint8_t *plain, uint8_t *stored, uint8_t *entry)
{
    struct writer tail = writer_of(entry + ENTRY_KEY_INDEX_AT, TAIL_BYTES);
    uint8_t associated[ASSOCIATED_BYTES];

    writer_u8(&tail, cipher->named.range << ENTRY_INDEX_BITS | cipher->named.index);
    writer_u8(&tail, cipher->named.step);
    if (run_is_compressed(run)) {
        writer_u8(&tail, CODEC_ZSTD << ENTRY_CODEC_SHIFT | run.blocks);
        writer_u8(&tail, run.places);
    } else {
        writer_u16(&tail, BLOCK_BYTES); /* under CODEC_NONE */
    }
    TRY(gcm_seal(cipher->gcm, nonce, associated_data(run.first, entry, associated),
                 span_of(plain, run_stored_bytes(run)), stored, entry + TAG_AT));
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
        TRY(seal_one(cipher, (struct run){first + i, 1, 1}, nonces[i % NONCES_PER_DRAW],
                     plain + i * BLOCK_BYTES, stored + i * BLOCK_BYTES, entries[i]));
    }
    return 0;
}

int block_seal_run(struct block_cipher *cipher, struct run run, const uint8_t *frame,
                   uint8_t *stored, uint8_t entry[ENTRY_BYTES])
{
    uint8_t nonce[NONCE_BYTES];

    TRY(random_fill(nonce, sizeof nonce));
    return seal_one(cipher, run, nonce, frame, stored, entry);
}

int block_open_run(struct block_cipher *cipher, struct run run, const uint8_t entry[ENTRY_BYTES],
                   const uint8_t *stored, uint8_t *frame)
{
    uint8_t associated[ASSOCIATED_BYTES];
    uint8_t nonce[NONCE_BYTES];

    TRY(mask_nonce(stored, entry, nonce));
    return gcm_open(cipher->gcm, nonce, associated_data(run.first, entry, associated),
                    span_of(stored, run_stored_bytes(run)), entry + TAG_AT, frame);
}

int block_open(struct block_cipher *cipher, uint64_t index, const uint8_t entry[ENTRY_BYTES],
               const uint8_t *stored, uint8_t *plain)
{
    if (entry_codec_of(entry) != CODEC_NONE)
        return -EPROTONOSUPPORT;
    return block_open_run(cipher, (struct run){index, 1, 1}, entry, stored, plain);
}
