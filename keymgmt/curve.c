#include "keymgmt/curve.h"

#include "keymgmt/proof.h"

#include <openssl/evp.h>
#include <sodium/crypto_sign_ed25519.h>
#include <string.h>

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

int ed25519_public_as_x25519(const uint8_t public_key[PUBLIC_KEY_BYTES],
                             uint8_t out[PUBLIC_KEY_BYTES])
{
    return crypto_sign_ed25519_pk_to_curve25519(out, public_key) == 0 ? 0 : -EBADMSG;
}

int ed25519_private_as_x25519(const struct secret *private_key, struct secret **out)
{
    /* libsodium's private key is the seed, and then the public key, which it does not need here. */
    AUTO_SECRET struct secret *whole = secret_new(crypto_sign_ed25519_SECRETKEYBYTES);
    AUTO_SECRET struct secret *key = secret_new(PUBLIC_KEY_BYTES);

    if (!whole || !key)
        return -ENOMEM;
    memcpy(secret_bytes(whole), secret_span(private_key).data, crypto_sign_ed25519_SEEDBYTES);
    if (crypto_sign_ed25519_sk_to_curve25519(secret_bytes(key), secret_bytes(whole)) != 0)
        return -EBADMSG;
    *out = TAKE(key);
    return 0;
}
