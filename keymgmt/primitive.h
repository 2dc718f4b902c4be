/*
 * The symmetric algorithms of OpenSSL that keymgmt uses. Each is fetched once, and a context can be
 * used again, since setting one up costs more than the work on a header. One thread at a time per
 * context. -ENOMEM stands for any failure inside OpenSSL.
 */
#pragma once

#include "format/sizes.h"
#include "keymgmt/secret.h"

#include <openssl/evp.h>

enum {
    KEY_BYTES = 32,
    NONCE_BYTES = 12,
    TAG_BYTES = 16,
};

DEFINE_AUTO(EVP_CIPHER_CTX, EVP_CIPHER_CTX_free)
DEFINE_AUTO(EVP_MAC_CTX, EVP_MAC_CTX_free)

/* HMAC-SHA-256. A key stays until the next is set. */
EVP_MAC_CTX *hmac_new(void);
MUST_CHECK int hmac_set_key(EVP_MAC_CTX *hmac, struct span key);
MUST_CHECK int hmac_of(EVP_MAC_CTX *hmac, struct span message, uint8_t out[DIGEST_BYTES]);

/* HKDF-SHA-256 (RFC 5869) in its two steps, so that one extraction serves many keys. */
MUST_CHECK int hkdf_extract(EVP_MAC_CTX *hmac, struct span salt, struct span input);
MUST_CHECK int hkdf_expand(EVP_MAC_CTX *hmac, struct span info, uint8_t out[KEY_BYTES]);

/* AES-256 key wrap (RFC 3394). Unwrapping gives -EBADMSG under the wrong key. */
MUST_CHECK int key_wrap(const uint8_t kek[KEY_BYTES], const uint8_t key[KEY_BYTES],
                        uint8_t wrapped[WRAPPED_KEY_BYTES]);
MUST_CHECK int key_unwrap(const uint8_t kek[KEY_BYTES], const uint8_t wrapped[WRAPPED_KEY_BYTES],
                          uint8_t key[KEY_BYTES]);

/* AES-GCM. The key may be NULL, to be set later. */
EVP_CIPHER_CTX *gcm_new(enum suite suite, const uint8_t *key);
MUST_CHECK int gcm_set_key(EVP_CIPHER_CTX *gcm, const uint8_t *key);
MUST_CHECK int gcm_seal(EVP_CIPHER_CTX *gcm, const uint8_t nonce[NONCE_BYTES],
                        struct span associated, struct span plain, uint8_t *ciphertext,
                        uint8_t tag[TAG_BYTES]);
/* -EBADMSG if authentication fails. Any failure zeroes plain. */
MUST_CHECK int gcm_open(EVP_CIPHER_CTX *gcm, const uint8_t nonce[NONCE_BYTES],
                        struct span associated, struct span ciphertext,
                        const uint8_t tag[TAG_BYTES], uint8_t *plain);
