/* What one principal may do with each block of one file. Constant once made, and counted. */
#pragma once

#include "common/buffer.h"

#include <stdatomic.h>

enum right {
    RIGHT_READ = 1,
    RIGHT_WRITE = 2,
    RIGHT_OWN = 4,
    RIGHT_BY_MODE = 8, /* whatever the mode bits give */
    RIGHT_COMBINATIONS = 16,
};

struct rights_summary {
    uint64_t rules_end; /* just past the last rule; zero if the file has none */
    int64_t expiry;     /* seconds since 1970 at which these rights change by themselves */
    bool rival; /* a range belongs to someone who is neither the principal nor the creator */
};

struct rights {
    struct rights_summary summary;
    atomic_uint references;
    uint64_t first_with[RIGHT_COMBINATIONS]; /* the lowest such block, or UINT64_MAX */
    size_t count;
    uint64_t runs[]; /* first block * RIGHT_COMBINATIONS + rights, ascending from block 0 */
};

/* The encoded form is the runs in order, and then the summary. */
void rights_encode_run(struct writer *out, uint64_t first, unsigned rights);
void rights_encode_summary(struct writer *out, const struct rights_summary *summary);
MUST_CHECK int rights_decode(struct span encoded, struct rights **out);

struct rights *rights_hold(struct rights *rights);
void rights_release(struct rights *rights);
DEFINE_AUTO(struct rights, rights_release)

/* In these, by_mode is what the mode bits give the principal: RIGHT_READ, RIGHT_WRITE or both. */

/* The first block from `first` up to `end` that lacks the right, or `end` if none does. */
uint64_t rights_reach(const struct rights *rights, unsigned by_mode, enum right wanted,
                      uint64_t first, uint64_t end);
/* The first block from `first` on that has the right, or BLOCKS_MAX if none does. */
uint64_t rights_next(const struct rights *rights, unsigned by_mode, enum right wanted,
                     uint64_t first);
/* Every right held on some block. The mode counts only for the blocks that the file has. */
unsigned rights_anywhere(const struct rights *rights, unsigned by_mode, uint64_t blocks);
