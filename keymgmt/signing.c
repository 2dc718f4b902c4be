#include "keymgmt/signing.h"

#include "keymgmt/curve.h"

static int encode(const struct record *record, const struct secret *admin_key, struct span stored,
                  uint8_t **out, size_t *size)
{
    AUTO_FREE uint8_t *bytes = malloc(RECORD_BYTES_MAX);
    struct writer writer = writer_of(bytes, RECORD_BYTES_MAX);
    struct reader in = reader_of(stored);
    uint8_t signature[SIGNATURE_BYTES];
    struct span signed_part;

    if (!bytes)
        return -ENOMEM;
    record_encode_signed(record, &writer);
    TRY(writer_end(&writer));
    if (admin_key) {
        TRY(ed25519_sign(admin_key, writer_span(&writer), signature));
    } else {
        TRY(reader_span(&in, writer.size, &signed_part));
        TRY(reader_copy(&in, signature, sizeof signature));
    }
    writer_copy(&writer, signature, sizeof signature);
    record_encode_unsigned(record, &writer);
    TRY(writer_end(&writer));
    *out = TAKE(bytes);
    *size = writer.size;
    return 0;
}

int signing_write(const struct record *record, const struct secret *admin_key, uint8_t **out,
                  size_t *size)
{
    return encode(record, admin_key, (struct span){0}, out, size);
}

int signing_keep(const struct record *record, struct span stored, uint8_t **out, size_t *size)
{
    return encode(record, NULL, stored, out, size);
}
