#include "client-module/ledger/cell.h"

#include <xxhash.h>

int cell_pack(const struct ledger_entry *entry, uint8_t out[CELL_BYTES_MAX])
{
    struct writer cell = writer_of(out, CELL_BYTES_MAX);

    ledger_entry_encode(&cell, entry);
    writer_u64(&cell, XXH3_64bits(cell.data, cell.size));
    TRY(writer_end(&cell));
    return (int)cell.size;
}

int cell_unpack(struct span cell, struct ledger_entry *out)
{
    struct reader in = reader_of(cell);
    uint64_t expected;
    uint64_t checksum;

    TRY(ledger_entry_decode(&in, out));
    expected = XXH3_64bits(cell.data, cell.size - in.rest.size);
    TRY(reader_u64(&in, &checksum));
    return checksum == expected ? 0 : -EBADMSG;
}
