#include "keymgmt/proof.h"

#include "format/digest.h"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <string.h>

#define LABEL "rtnfs slot proof"

DEFINE_AUTO(EVP_PKEY, EVP_PKEY_free)
DEFINE_AUTO(EVP_PKEY_CTX, EVP_PKEY_CTX_free)
DEFINE_AUTO(EVP_MD_CTX, EVP_MD_CTX_free)

/* OpenSSL keeps its copy in the secure heap, if there is one. */
static EVP_PKEY *import_private(struct span key)
{
    return EVP_PKEY_new_raw_private_key(EVP_PKEY_X25519, NULL, key.data, key.size);
}

int x25519_bare_public(struct span private_key, uint8_t out[PUBLIC_KEY_BYTES])
{
    AUTO(EVP_PKEY_free) EVP_PKEY *key = import_private(private_key);
    size_t size = PUBLIC_KEY_BYTES;

    return key && EVP_PKEY_get_raw_public_key(key, out, &size) ? 0 : -ENOMEM;
}

int x25519_bare_shared(struct span private_key, const uint8_t peer[PUBLIC_KEY_BYTES],
                       uint8_t out[PUBLIC_KEY_BYTES])
{
    size_t size = PUBLIC_KEY_BYTES;
    AUTO(EVP_PKEY_free) EVP_PKEY *ours = import_private(private_key);
    AUTO(EVP_PKEY_free) EVP_PKEY *theirs = NULL;
    AUTO(EVP_PKEY_CTX_free) EVP_PKEY_CTX *context = ours ? EVP_PKEY_CTX_new(ours, NULL) : NULL;

    theirs = EVP_PKEY_new_raw_public_key(EVP_PKEY_X25519, NULL, peer, PUBLIC_KEY_BYTES);
    if (!theirs || !context || EVP_PKEY_derive_init(context) != 1)
        return -ENOMEM;
    if (EVP_PKEY_derive_set_peer(context, theirs) == 1 && EVP_PKEY_derive(context, out, &size) == 1)
        return 0;
    ERR_clear_error();
    return -EBADMSG;
}

/* Every private key is a multiple of the cofactor, so any one shows a low order. */
int x25519_check_public(const uint8_t public_key[PUBLIC_KEY_BYTES])
{
    static const uint8_t any_key[PUBLIC_KEY_BYTES];
    uint8_t shared[PUBLIC_KEY_BYTES];

    return x25519_bare_shared(span_of(any_key, sizeof any_key), public_key, shared);
}

int ed25519_check(const uint8_t signer[PUBLIC_KEY_BYTES], struct span message,
                  const uint8_t signature[SIGNATURE_BYTES])
{
    AUTO(EVP_PKEY_free) EVP_PKEY *key = NULL;
    AUTO(EVP_MD_CTX_free) EVP_MD_CTX *context = EVP_MD_CTX_new();

    key = EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, NULL, signer, PUBLIC_KEY_BYTES);
    if (!key || !context || !EVP_DigestVerifyInit(context, NULL, NULL, NULL, key))
        return -ENOMEM;
    if (EVP_DigestVerify(context, signature, SIGNATURE_BYTES, message.data, message.size) == 1)
        return 0;
    ERR_clear_error();
    return -EBADMSG;
}

/* A server may choose any challenge, so the shared secret is only ever a key to the HMAC. */
int proof_of(struct span private_key, const uint8_t peer[PUBLIC_KEY_BYTES],
             const uint8_t replaces[DIGEST_BYTES], struct span record, uint8_t out[DIGEST_BYTES])
{
    uint8_t message[sizeof LABEL + (size_t)2 * DIGEST_BYTES] = LABEL;
    uint8_t shared[PUBLIC_KEY_BYTES];

    memcpy(message + sizeof LABEL, replaces, DIGEST_BYTES);
    TRY(digest_of(record, message + sizeof LABEL + DIGEST_BYTES));
    int result = x25519_bare_shared(private_key, peer, shared);

    if (result == 0)
        result =
            digest_keyed(span_of(shared, sizeof shared), span_of(message, sizeof message), out);
    explicit_bzero(shared, sizeof shared);
    return result;
}
