#include "ganesha-fsal/usage/row.h"

#include <string.h>
#include <xxhash.h>

void usage_row_encode(const struct usage_row *row, uint8_t out[USAGE_ROW_BYTES])
{
    struct writer bytes = writer_of(out, USAGE_ROW_BYTES);

    memset(out, 0, USAGE_ROW_BYTES);
    writer_copy(&bytes, row->volume_id, VOLUME_ID_BYTES);
    writer_u64(&bytes, row->home.inode);
    writer_opaque(&bytes, span_of(row->home.handle, row->home.handle_size));
    writer_u64(&bytes, row->salt);
    charge_encode(&bytes, row->used);
    writer_u64(&bytes, XXH3_64bits(out, bytes.size));
}

int usage_row_decode(const uint8_t bytes[USAGE_ROW_BYTES], struct usage_row *out)
{
    struct reader in = reader_of(span_of(bytes, USAGE_ROW_BYTES));
    struct span handle;
    uint64_t checksum;

    TRY(reader_copy(&in, out->volume_id, VOLUME_ID_BYTES));
    TRY(reader_u64(&in, &out->home.inode));
    TRY(reader_opaque(&in, sizeof out->home.handle, &handle));
    out->home.handle_size = handle.size;
    memcpy(out->home.handle, handle.data, handle.size);
    TRY(reader_u64(&in, &out->salt));
    TRY(charge_decode(&in, &out->used));
    const uint64_t expected = XXH3_64bits(bytes, USAGE_ROW_BYTES - in.rest.size);

    TRY(reader_u64(&in, &checksum));
    return checksum == expected ? 0 : -EBADMSG;
}
