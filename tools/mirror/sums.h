/*
 * Checksums of the blocks that have been staged. No block can be verified without a key, so a run
 * trusts only these of what an earlier one has left. That needs no sync.
 */
#pragma once

#include "common/buffer.h"

struct sums {
    int fd;
    uint8_t *earlier; /* sorted */
    size_t count;
};

/* Needs sums_close even after a failure. */
MUST_CHECK int sums_open(int staged, struct sums *out);
void sums_close(struct sums *sums);

/* Stands for blocks with these tree entries, at this place. */
uint64_t sums_seed(uint64_t place, struct span entries);

/* These two are thread-safe. */
MUST_CHECK int sums_add(const struct sums *sums, uint64_t seed, struct span blocks);
bool sums_have(const struct sums *sums, uint64_t seed, struct span blocks);
