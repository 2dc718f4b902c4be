/*
 * Bringing all of an object into the pinned part of the disk cache, through a volume that pins all.
 * These block. They give VERDICT_OVERTAKEN once the version is no longer the server's.
 */
#pragma once

#include "client-module/volume/objects.h"

enum {
    FILL_PART_BLOCKS = 2 * PAGE_ENTRIES
};

/* Whether the version is whole there, and neither ledger knows of a later one. Needs no server. */
bool fill_is_current(struct object *object, const struct version *version);
/*
 * Verifies the blocks from `first` on, and with the first of all the spill, and fetches them if
 * need be. -EACCES if the object may not be cached.
 */
MUST_CHECK int fill_part(struct object *object, struct version *version, uint64_t first);
/* After all its parts, or one -EACCES. Returns 1 if nothing but its header may be cached. */
MUST_CHECK int fill_finish(struct object *object, const struct version *version, bool was_denied);
