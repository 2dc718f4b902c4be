#include "keymgmt/signing.h"

#include "keymgmt/curve.h"

static void writer_clear(struct writer *writer)
{
    free(writer->data);
}

static int begin(struct writer *whole)
{
    *whole = writer_of(malloc(RECORD_BYTES_MAX), RECORD_BYTES_MAX);
    return whole->data ? 0 : -ENOMEM;
}

static int add_signature(struct writer *whole, const struct secret *key, struct span message)
{
    uint8_t signature[SIGNATURE_BYTES];

    TRY(writer_end(whole));
    TRY(ed25519_sign(key, message, signature));
    writer_copy(whole, signature, sizeof signature);
    return 0;
}

static int finish(const struct record *record, struct writer *whole, uint8_t **out, size_t *size)
{
    record_encode_unsigned(record, whole);
    TRY(writer_end(whole));
    *out = TAKE(whole->data);
    *size = whole->size;
    return 0;
}

int signing_write(const struct record *record, const struct secret *admin_key, uint8_t **out,
                  size_t *size)
{
    SCOPED(writer_clear) struct writer whole = {0};

    TRY(begin(&whole));
    record_encode_signed(record, &whole);
    TRY(add_signature(&whole, admin_key, writer_span(&whole)));
    return finish(record, &whole, out, size);
}

int signing_keep(const struct record *record, uint8_t **out, size_t *size)
{
    SCOPED(writer_clear) struct writer whole = {0};

    TRY(begin(&whole));
    writer_copy(&whole, record->fixed.data, record->fixed.size);
    return finish(record, &whole, out, size);
}

int signing_amend(const struct record *record, const struct amendment *amendment,
                  const struct secret *signing_key, uint8_t **out, size_t *size)
{
    SCOPED(writer_clear) struct writer whole = {0};
    uint8_t bytes[2 * AMENDMENT_BYTES_MAX];
    struct writer message = writer_of(bytes, sizeof bytes);
    const size_t start = record->fixed.size;

    TRY(begin(&whole));
    writer_copy(&whole, record->fixed.data, start);
    amendment_encode(amendment, &whole);
    amendment_encode_message(record, span_of(whole.data + start, whole.size - start), &message);
    TRY(add_signature(&whole, signing_key, writer_span(&message)));
    return finish(record, &whole, out, size);
}
