#include "keymgmt/derive.h"

#include <string.h>

int derive_more(EVP_MAC_CTX *hmac, const char *label, struct span context, uint8_t out[KEY_BYTES])
{
    uint8_t buffer[128];
    struct writer info = writer_of(buffer, sizeof buffer);

    writer_copy(&info, label, strlen(label) + 1);
    writer_copy(&info, context.data, context.size);
    TRY(writer_end(&info));
    return hkdf_expand(hmac, writer_span(&info), out);
}

int derive_secret(struct derivation from, struct secret **out)
{
    AUTO(EVP_MAC_CTX_free) EVP_MAC_CTX *hmac = hmac_new();
    AUTO_SECRET struct secret *key = secret_new(KEY_BYTES);

    if (!hmac || !key)
        return -ENOMEM;
    TRY(hkdf_extract(hmac, span_of(from.volume_id, VOLUME_ID_BYTES), from.input));
    TRY(derive_more(hmac, from.label, from.context, secret_bytes(key)));
    *out = TAKE(key);
    return 0;
}

int derive_and_wrap(struct derivation from, const uint8_t key[KEY_BYTES],
                    uint8_t wrapped[WRAPPED_KEY_BYTES])
{
    AUTO_SECRET struct secret *kek = NULL;

    TRY(derive_secret(from, &kek));
    return key_wrap(secret_bytes(kek), key, wrapped);
}

int derive_and_unwrap(struct derivation from, const uint8_t wrapped[WRAPPED_KEY_BYTES],
                      uint8_t key[KEY_BYTES])
{
    AUTO_SECRET struct secret *kek = NULL;

    TRY(derive_secret(from, &kek));
    return key_unwrap(secret_bytes(kek), wrapped, key);
}

int derive_and_open(struct derivation from, const uint8_t wrapped[WRAPPED_KEY_BYTES],
                    struct secret **out)
{
    AUTO_SECRET struct secret *key = secret_new(KEY_BYTES);

    if (!key)
        return -ENOMEM;
    TRY(derive_and_unwrap(from, wrapped, secret_bytes(key)));
    *out = TAKE(key);
    return 0;
}
