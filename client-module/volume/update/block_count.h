/* Counting a version's blocks by its tree, where the header's totals say too little. */
#pragma once

#include "object/view.h"

enum {
    KEY_INDEXES = 64
};

/* The blocks that are not holes. */
struct block_count {
    uint64_t total;
    uint64_t by_key[KEY_INDEXES];
};

/*
 * Counts from `first` up to `end`, fetching pages for the view's own version. Returns 1 if it
 * could, and 0 if they are too many to read, damaged, or closed to the caller.
 */
MUST_CHECK int block_count(struct view *view, uint64_t first, uint64_t end,
                           struct block_count *out);
