/*
 * Which places hold a block's ciphertext (docs/reference/format.md). The blocks of a compressed run
 * all have one entry. Its ciphertext fills the places of the first few, and the others are vacant.
 */
#pragma once

#include "format/entry.h"

#include <stdbool.h>
#include <stddef.h>

enum {
    RUN_BLOCKS = 16 /* at most, from a multiple of it. No tree page lies among them */
};

/* A block that is stored plain is a run of one. */
struct run {
    uint64_t first;
    unsigned blocks;
    unsigned places;
};

/* A malformed entry gives a run of one too, which then does not open. */
static inline struct run run_of(uint64_t index, const uint8_t entry[ENTRY_BYTES])
{
    const struct run run = {index - index % RUN_BLOCKS,
                            entry[ENTRY_CODEC_AT] % (1 << ENTRY_CODEC_SHIFT),
                            entry[ENTRY_CODEC_AT + 1]};

    return entry_codec_of(entry) == CODEC_ZSTD && run.places && run.places < run.blocks &&
                   run.blocks <= RUN_BLOCKS && index < run.first + run.blocks
               ? run
               : (struct run){index, 1, 1};
}

static inline bool run_is_compressed(struct run run)
{
    return run.blocks > 1;
}

static inline size_t run_stored_bytes(struct run run)
{
    return (size_t)run.places * BLOCK_BYTES;
}

static inline bool run_leaves_vacant(uint64_t index, const uint8_t entry[ENTRY_BYTES])
{
    const struct run run = run_of(index, entry);

    return index >= run.first + run.places;
}
