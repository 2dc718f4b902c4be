#include "keymgmt/primitive.h"

#include <limits.h>
#include <openssl/core_names.h>
#include <openssl/err.h>
#include <string.h>

struct algorithms {
    EVP_CIPHER *aes256_gcm;
    EVP_CIPHER *aes128_gcm;
    EVP_CIPHER *aes256_wrap;
    EVP_MAC_CTX *hmac; /* has its digest and no key; only ever copied */
};

static struct algorithms fetched;

static void fetch_algorithms(void)
{
    OSSL_PARAM digest[] = {OSSL_PARAM_utf8_string(OSSL_MAC_PARAM_DIGEST, "SHA256", 6),
                           OSSL_PARAM_END};
    EVP_MAC *mac = EVP_MAC_fetch(NULL, "HMAC", NULL);
    AUTO(EVP_MAC_CTX_free) EVP_MAC_CTX *hmac = mac ? EVP_MAC_CTX_new(mac) : NULL;

    EVP_MAC_free(mac);
    if (hmac && EVP_MAC_CTX_set_params(hmac, digest))
        fetched.hmac = TAKE(hmac);
    fetched.aes256_gcm = EVP_CIPHER_fetch(NULL, "AES-256-GCM", NULL);
    fetched.aes128_gcm = EVP_CIPHER_fetch(NULL, "AES-128-GCM", NULL);
    fetched.aes256_wrap = EVP_CIPHER_fetch(NULL, "AES-256-WRAP", NULL);
}

static const struct algorithms *algorithms(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, fetch_algorithms);
    return &fetched;
}

EVP_MAC_CTX *hmac_new(void)
{
    return algorithms()->hmac ? EVP_MAC_CTX_dup(algorithms()->hmac) : NULL;
}

int hmac_set_key(EVP_MAC_CTX *hmac, struct span key)
{
    return EVP_MAC_init(hmac, key.data, key.size, NULL) ? 0 : -ENOMEM;
}

static int hmac_of_two(EVP_MAC_CTX *hmac, struct span first, struct span second, uint8_t *out)
{
    if (EVP_MAC_init(hmac, NULL, 0, NULL) && EVP_MAC_update(hmac, first.data, first.size) &&
        EVP_MAC_update(hmac, second.data, second.size) &&
        EVP_MAC_final(hmac, out, NULL, DIGEST_BYTES))
        return 0;
    return -ENOMEM;
}

int hmac_of(EVP_MAC_CTX *hmac, struct span message, uint8_t out[DIGEST_BYTES])
{
    return hmac_of_two(hmac, message, span_of_text(""), out);
}

/* OpenSSL 3.0's own HKDF looks its digest up and keys an HMAC anew for every key that it derives.
 */
int hkdf_extract(EVP_MAC_CTX *hmac, struct span salt, struct span input)
{
    AUTO_SECRET struct secret *pseudorandom_key = secret_new(DIGEST_BYTES);

    if (!pseudorandom_key)
        return -ENOMEM;
    TRY(hmac_set_key(hmac, salt));
    TRY(hmac_of(hmac, input, secret_bytes(pseudorandom_key)));
    return hmac_set_key(hmac, secret_span(pseudorandom_key));
}

/* A key is as long as the digest, so it is T(1) of RFC 5869 section 2.3. */
int hkdf_expand(EVP_MAC_CTX *hmac, struct span info, uint8_t out[KEY_BYTES])
{
    return hmac_of_two(hmac, info, span_of_text("\1"), out);
}

static EVP_CIPHER_CTX *cipher_new(const EVP_CIPHER *cipher, const uint8_t *key, bool encrypt)
{
    AUTO(EVP_CIPHER_CTX_free) EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();

    if (!cipher || !context || !EVP_CipherInit_ex2(context, cipher, key, NULL, encrypt, NULL))
        return NULL;
    return TAKE(context);
}

int key_wrap(const uint8_t kek[KEY_BYTES], const uint8_t key[KEY_BYTES],
             uint8_t wrapped[WRAPPED_KEY_BYTES])
{
    AUTO(EVP_CIPHER_CTX_free) EVP_CIPHER_CTX *context = NULL;
    int size;

    context = cipher_new(algorithms()->aes256_wrap, kek, true);
    return context && EVP_EncryptUpdate(context, wrapped, &size, key, KEY_BYTES) ? 0 : -ENOMEM;
}

int key_unwrap(const uint8_t kek[KEY_BYTES], const uint8_t wrapped[WRAPPED_KEY_BYTES],
               uint8_t key[KEY_BYTES])
{
    AUTO(EVP_CIPHER_CTX_free) EVP_CIPHER_CTX *context = NULL;
    int size = 0;

    context = cipher_new(algorithms()->aes256_wrap, kek, false);
    if (!context)
        return -ENOMEM;
    if (EVP_DecryptUpdate(context, key, &size, wrapped, WRAPPED_KEY_BYTES) && size == KEY_BYTES)
        return 0;
    ERR_clear_error();
    return -EBADMSG;
}

EVP_CIPHER_CTX *gcm_new(enum suite suite, const uint8_t *key)
{
    const struct algorithms *all = algorithms();

    return cipher_new(suite == SUITE_AES128 ? all->aes128_gcm : all->aes256_gcm, key, true);
}

int gcm_set_key(EVP_CIPHER_CTX *gcm, const uint8_t *key)
{
    return EVP_EncryptInit_ex2(gcm, NULL, key, NULL, NULL) ? 0 : -ENOMEM;
}

static bool gcm_update(EVP_CIPHER_CTX *gcm, struct span input, uint8_t *out)
{
    int size;

    return input.size == 0 || (input.size <= INT_MAX &&
                               EVP_CipherUpdate(gcm, out, &size, input.data, (int)input.size));
}

int gcm_seal(EVP_CIPHER_CTX *gcm, const uint8_t nonce[NONCE_BYTES], struct span associated,
             struct span plain, uint8_t *ciphertext, uint8_t tag[TAG_BYTES])
{
    OSSL_PARAM result[] = {
        OSSL_PARAM_construct_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG, tag, TAG_BYTES),
        OSSL_PARAM_END};
    int size;

    if (EVP_EncryptInit_ex2(gcm, NULL, NULL, nonce, NULL) && gcm_update(gcm, associated, NULL) &&
        gcm_update(gcm, plain, ciphertext) && EVP_EncryptFinal_ex(gcm, ciphertext, &size) &&
        EVP_CIPHER_CTX_get_params(gcm, result))
        return 0;
    return -ENOMEM;
}

int gcm_open(EVP_CIPHER_CTX *gcm, const uint8_t nonce[NONCE_BYTES], struct span associated,
             struct span ciphertext, const uint8_t tag[TAG_BYTES], uint8_t *plain)
{
    OSSL_PARAM expected[] = {
        OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG, (void *)tag, TAG_BYTES),
        OSSL_PARAM_END};
    int result = -ENOMEM;
    int size;

    if (EVP_DecryptInit_ex2(gcm, NULL, NULL, nonce, expected) &&
        gcm_update(gcm, associated, NULL) && gcm_update(gcm, ciphertext, plain))
        result = EVP_DecryptFinal_ex(gcm, plain, &size) ? 0 : -EBADMSG;
    if (result < 0 && ciphertext.size)
        explicit_bzero(plain, ciphertext.size);
    return result;
}
