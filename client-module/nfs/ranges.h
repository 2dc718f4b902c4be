/* The byte ranges that one owner has locked in one file, split and merged as POSIX does. */
#pragma once

#include "client-module/nfs/open.h"

enum {
    LOCK_RANGES_MAX = 65536
};

struct lock_range {
    uint64_t first;
    uint64_t last; /* inclusive, and under UINT64_MAX */
    int type;
    struct nfs_open *through;
};

/* In order, and never overlapping. */
struct lock_ranges {
    struct lock_range *items;
    size_t count;
    size_t capacity;
};

/* Makes sure that the next lock_ranges_set has room. -ENOLCK at the limit, unless it unlocks. */
MUST_CHECK int lock_ranges_reserve(struct lock_ranges *ranges, int type);
/* Replaces whatever was in the range. F_UNLCK leaves it empty. */
void lock_ranges_set(struct lock_ranges *ranges, struct lock_range range);
/* Whether unlocking from first to last would leave nothing. */
bool lock_ranges_within(const struct lock_ranges *ranges, uint64_t first, uint64_t last);
