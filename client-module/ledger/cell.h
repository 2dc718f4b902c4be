/* An entry as it lies on the local disk: with a checksum, so that damage is not taken for a fork.
 */
#pragma once

#include "object/freshness.h"

enum {
    CELL_BYTES_MAX = LEDGER_ENTRY_BYTES_MAX + sizeof(uint64_t)
};

/* A cell starts with the object's id. Returns its size. */
MUST_CHECK int cell_pack(const struct ledger_entry *entry, uint8_t out[CELL_BYTES_MAX]);
/* Ignores what follows the cell. -EBADMSG for damage. */
MUST_CHECK int cell_unpack(struct span cell, struct ledger_entry *out);
