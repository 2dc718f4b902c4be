#include "policy/identity.h"

#include "format/digest.h"

void identity_encode(struct writer *out, const struct file_identity *identity)
{
    writer_copy(out, identity->volume_id, VOLUME_ID_BYTES);
    writer_copy(out, identity->object_id, OBJECT_ID_BYTES);
    writer_name(out, identity->principal);
}

int identity_decode(struct reader *in, struct file_identity *out)
{
    TRY(reader_copy(in, out->volume_id, VOLUME_ID_BYTES));
    TRY(reader_copy(in, out->object_id, OBJECT_ID_BYTES));
    return reader_name(in, out->principal);
}

int identity_key(const struct file_identity *identity, struct file_key *out)
{
    uint8_t bytes[IDENTITY_BYTES_MAX];
    struct writer encoded = writer_of(bytes, sizeof bytes);

    identity_encode(&encoded, identity);
    return digest_of(writer_span(&encoded), out->bytes);
}
