/*
 * Where blocks, tree pages and the spill lie in a body.
 *
 * Level 0 is the blocks. Page i of level n holds the entries for items 128 i to 128 i + 127 of
 * level n - 1. The header holds the top: the entries for the items of level `height`.
 */
#pragma once

#include "format/sizes.h"

#include <stdint.h>

enum {
    PAGE_ENTRIES = 128,
    PAGE_ENTRY_BITS = 7,
    TOP_ENTRIES = 16,
    HEIGHT_MAX = 5,
};

#define BLOCKS_MAX ((uint64_t)TOP_ENTRIES << (PAGE_ENTRY_BITS * HEIGHT_MAX))

/* A position in the stored body, in units of BLOCK_BYTES. Never a plaintext position. */
struct place {
    uint64_t at;
};

/* The index, within its level, of the item that covers a block. */
static inline uint64_t layout_index(unsigned level, uint64_t block)
{
    return block >> (PAGE_ENTRY_BITS * level);
}

static inline uint64_t layout_blocks_for(uint64_t bytes)
{
    return bytes / BLOCK_BYTES + (bytes % BLOCK_BYTES != 0);
}

unsigned layout_height(uint64_t blocks);
unsigned layout_top_count(uint64_t blocks);
struct place layout_place(unsigned level, uint64_t index);
/* Just past the last block, where the spill begins. */
struct place layout_end(uint64_t blocks);
/* How many of a body's blocks lie before a place. */
uint64_t layout_blocks_before(struct place place, uint64_t blocks);
/* The most that a body may hold. It is shorter when it ends in holes. */
uint64_t layout_body_bytes(uint64_t blocks, uint32_t spill_bytes);
