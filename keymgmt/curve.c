#include "keymgmt/curve.h"

#include "keymgmt/proof.h"

#include <openssl/evp.h>

DEFINE_AUTO(EVP_PKEY, EVP_PKEY_free)
DEFINE_AUTO(EVP_MD_CTX, EVP_MD_CTX_free)

int x25519_public(const struct secret *private_key, uint8_t out[PUBLIC_KEY_BYTES])
{
    return x25519_bare_public(secret_span(private_key), out);
}

int x25519_shared(const struct secret *private_key, const uint8_t peer[PUBLIC_KEY_BYTES],
                  struct secret **out)
{
    AUTO_SECRET struct secret *shared = secret_new(PUBLIC_KEY_BYTES);

    if (!shared)
        return -ENOMEM;
    TRY(x25519_bare_shared(secret_span(private_key), peer, secret_bytes(shared)));
    *out = TAKE(shared);
    return 0;
}

/* OpenSSL keeps its copy in the secure heap too. */
static EVP_PKEY *import_signing_key(const struct secret *private_key)
{
    struct span bytes = secret_span(private_key);

    return EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, NULL, bytes.data, bytes.size);
}

int ed25519_public(const struct secret *private_key, uint8_t out[PUBLIC_KEY_BYTES])
{
    AUTO(EVP_PKEY_free) EVP_PKEY *key = import_signing_key(private_key);
    size_t size = PUBLIC_KEY_BYTES;

    return key && EVP_PKEY_get_raw_public_key(key, out, &size) ? 0 : -ENOMEM;
}

int ed25519_sign(const struct secret *private_key, struct span message,
                 uint8_t out[SIGNATURE_BYTES])
{
    AUTO(EVP_PKEY_free) EVP_PKEY *key = import_signing_key(private_key);
    AUTO(EVP_MD_CTX_free) EVP_MD_CTX *context = EVP_MD_CTX_new();
    size_t size = SIGNATURE_BYTES;

    if (key && context && EVP_DigestSignInit(context, NULL, NULL, NULL, key) &&
        EVP_DigestSign(context, out, &size, message.data, message.size))
        return 0;
    return -ENOMEM;
}
