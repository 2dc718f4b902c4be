/* What the unit tests of keys and credentials share. */
#pragma once

#include "common/testing.h"
#include "keymgmt/credential.h"

#include <openssl/crypto.h>
#include <string.h>

static inline int start_secrets(void **state)
{
    struct fault fault;

    (void)state;
    return secret_init(&fault);
}

static inline struct secret *secret_of_hex(const char *hex)
{
    size_t size = strlen(hex) / 2;
    struct secret *secret = secret_new(size);

    assert_true(OPENSSL_hexstr2buf_ex(secret_bytes(secret), size, NULL, hex, '\0'));
    return secret;
}

static inline struct credential passphrase_of(const char *text)
{
    return (struct credential){CREDENTIAL_PASSPHRASE, .text = secret_copy(span_of_text(text))};
}

static inline void assert_hex(const uint8_t *bytes, const char *hex)
{
    AUTO_SECRET struct secret *expected = secret_of_hex(hex);

    assert_memory_equal(bytes, secret_bytes(expected), strlen(hex) / 2);
}
