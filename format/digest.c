#include "format/digest.h"

#include <openssl/evp.h>

/* Fetched once: OpenSSL's implicit fetch costs more than hashing a header. */
static EVP_MD *sha256;

static void fetch_sha256(void)
{
    sha256 = EVP_MD_fetch(NULL, "SHA256", NULL);
}

int digest_of(struct span data, uint8_t out[DIGEST_BYTES])
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, fetch_sha256);
    return sha256 && EVP_Digest(data.data, data.size, out, NULL, sha256, NULL) ? 0 : -ENOMEM;
}

int digest_keyed(struct span key, struct span data, uint8_t out[DIGEST_BYTES])
{
    return EVP_Q_mac(NULL, "HMAC", NULL, "SHA256", NULL, key.data, key.size, data.data, data.size,
                     out, DIGEST_BYTES, NULL)
               ? 0
               : -ENOMEM;
}

bool digest_equal(const uint8_t *a, const uint8_t *b, size_t size)
{
    return CRYPTO_memcmp(a, b, size) == 0;
}
