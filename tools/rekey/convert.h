/*
 * Re-enciphering an object's blocks in place, beside its other writers. Contents, holes and times
 * stay as they are, and the blocks are compressed like any that the mount writes. The header must
 * already make every new block other than stale.
 */
#pragma once

#include "client-module/volume/objects.h"
#include "tools/rekey/workers.h"

/* Which blocks are stale. */
struct conversion {
    struct object *object;
    uint64_t first;
    uint64_t end;
    uint32_t epoch; /* if not zero, those whose data key is older */
    uint8_t range;  /* otherwise, those that lack this sealed range's key */
};

/* After success no block is stale. VERDICT_OVERTAKEN if the sealed ranges changed meanwhile. */
MUST_CHECK int convert_blocks(struct workers *workers, const struct conversion *conversion);
/* Returns 1 if any block is stale. It reads only the tree. */
MUST_CHECK int convert_is_needed(struct workers *workers, const struct conversion *conversion);

/* One bit for each index of a data key that is older than the epoch. */
uint64_t convert_old_keys(const struct header *header, uint32_t epoch);
