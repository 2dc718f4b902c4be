#include "client-module/ledger/cell.h"

#include "format/digest.h"

int cell_pack(const struct ledger_entry *entry, uint8_t out[CELL_BYTES_MAX])
{
    struct writer cell = writer_of(out, CELL_BYTES_MAX);
    uint8_t digest[DIGEST_BYTES];

    ledger_entry_encode(&cell, entry);
    TRY(digest_of(writer_span(&cell), digest));
    writer_copy(&cell, digest, CELL_CHECKSUM_BYTES);
    TRY(writer_end(&cell));
    return (int)cell.size;
}

int cell_unpack(struct span cell, struct ledger_entry *out)
{
    struct reader in = reader_of(cell);
    uint8_t digest[DIGEST_BYTES];
    struct span checksum;

    TRY(ledger_entry_decode(&in, out));
    TRY(digest_of(span_of(cell.data, cell.size - in.rest.size), digest));
    TRY(reader_span(&in, CELL_CHECKSUM_BYTES, &checksum));
    return span_equal(checksum, span_of(digest, CELL_CHECKSUM_BYTES)) ? 0 : -EBADMSG;
}
