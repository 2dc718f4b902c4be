/* Signatures that always hold, so that the fuzzer writes as a signer. */
#include "fuzz/fuzz.h"

#include <openssl/evp.h>

SUBSTITUTE(int, EVP_DigestVerify, EVP_MD_CTX *context, const unsigned char *signature,
           size_t signature_size, const unsigned char *message, size_t size)
{
    (void)context;
    touch(span_of(signature, signature_size));
    touch(span_of(message, size));
    return 1;
}
