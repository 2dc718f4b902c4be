/* A volume's use of the disk cache (docs/reference/cache.md). */
#pragma once

#include "object/version.h"

#include <stdatomic.h>

struct disk_cache;

struct cached {
    struct disk_cache *disk; /* borrowed; NULL if there is none */
    bool pins_all;           /* that it fetches or writes, wherever that lies */
    _Atomic uint64_t hit_bytes;
    _Atomic uint64_t miss_bytes;
    _Atomic uint64_t gaps; /* rises when something that is pinned may have stopped being whole */
};

/* What is sealed stays out, like what has rules. */
static inline bool cached_may_hold(const struct version *version)
{
    return !version->has_sealed_ranges && !version->has_seal_marks;
}

static inline uint64_t cached_places_of(const struct version *version)
{
    return layout_end(version->blocks).at + layout_blocks_for(version->spill_bytes);
}
