#include "keymgmt/curve.h"

#include <openssl/err.h>
#include <openssl/evp.h>

DEFINE_AUTO(EVP_PKEY, EVP_PKEY_free)
DEFINE_AUTO(EVP_PKEY_CTX, EVP_PKEY_CTX_free)
DEFINE_AUTO(EVP_MD_CTX, EVP_MD_CTX_free)

/* OpenSSL keeps its copy in the secure heap too. */
static EVP_PKEY *import_private(int curve, const struct secret *private_key)
{
    struct span bytes = secret_span(private_key);

    return EVP_PKEY_new_raw_private_key(curve, NULL, bytes.data, bytes.size);
}

static int public_of(int curve, const struct secret *private_key, uint8_t *out)
{
    AUTO(EVP_PKEY_free) EVP_PKEY *key = import_private(curve, private_key);
    size_t size = PUBLIC_KEY_BYTES;

    return key && EVP_PKEY_get_raw_public_key(key, out, &size) ? 0 : -ENOMEM;
}

int x25519_public(const struct secret *private_key, uint8_t out[PUBLIC_KEY_BYTES])
{
    return public_of(EVP_PKEY_X25519, private_key, out);
}

int x25519_shared(const struct secret *private_key, const uint8_t peer[PUBLIC_KEY_BYTES],
                  struct secret **out)
{
    size_t size = PUBLIC_KEY_BYTES;
    AUTO(EVP_PKEY_free) EVP_PKEY *ours = import_private(EVP_PKEY_X25519, private_key);
    AUTO(EVP_PKEY_free) EVP_PKEY *theirs = NULL;
    AUTO(EVP_PKEY_CTX_free) EVP_PKEY_CTX *context = ours ? EVP_PKEY_CTX_new(ours, NULL) : NULL;
    AUTO_SECRET struct secret *shared = secret_new(size);

    theirs = EVP_PKEY_new_raw_public_key(EVP_PKEY_X25519, NULL, peer, PUBLIC_KEY_BYTES);
    if (!theirs || !context || !shared || EVP_PKEY_derive_init(context) != 1)
        return -ENOMEM;
    if (EVP_PKEY_derive_set_peer(context, theirs) != 1 ||
        EVP_PKEY_derive(context, secret_bytes(shared), &size) != 1) {
        ERR_clear_error();
        return -EBADMSG;
    }
    *out = TAKE(shared);
    return 0;
}

int ed25519_public(const struct secret *private_key, uint8_t out[PUBLIC_KEY_BYTES])
{
    return public_of(EVP_PKEY_ED25519, private_key, out);
}

int ed25519_sign(const struct secret *private_key, struct span message,
                 uint8_t out[SIGNATURE_BYTES])
{
    AUTO(EVP_PKEY_free) EVP_PKEY *key = import_private(EVP_PKEY_ED25519, private_key);
    AUTO(EVP_MD_CTX_free) EVP_MD_CTX *context = EVP_MD_CTX_new();
    size_t size = SIGNATURE_BYTES;

    if (key && context && EVP_DigestSignInit(context, NULL, NULL, NULL, key) &&
        EVP_DigestSign(context, out, &size, message.data, message.size))
        return 0;
    return -ENOMEM;
}
