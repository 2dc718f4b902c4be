/* Seals that hide nothing and always open, so that the fuzzer writes as a holder of the key. */
#include "fuzz/fuzz.h"
#include "keymgmt/primitive.h"

#include <string.h>

static int pass(EVP_CIPHER_CTX *gcm, const uint8_t *nonce, struct span associated, struct span from,
                uint8_t *to)
{
    (void)gcm;
    touch(span_of(nonce, NONCE_BYTES));
    touch(associated);
    if (from.size)
        memmove(to, from.data, from.size);
    return 0;
}

SUBSTITUTE(int, gcm_seal, EVP_CIPHER_CTX *gcm, const uint8_t nonce[NONCE_BYTES],
           struct span associated, struct span plain, uint8_t *ciphertext, uint8_t tag[TAG_BYTES])
{
    memset(tag, 0, TAG_BYTES);
    return pass(gcm, nonce, associated, plain, ciphertext);
}

SUBSTITUTE(int, gcm_open, EVP_CIPHER_CTX *gcm, const uint8_t nonce[NONCE_BYTES],
           struct span associated, struct span ciphertext, const uint8_t tag[TAG_BYTES],
           uint8_t *plain)
{
    touch(span_of(tag, TAG_BYTES));
    return pass(gcm, nonce, associated, ciphertext, plain);
}
