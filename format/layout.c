#include "format/layout.h"

/*
 * Each page lies just before its anchor: the first block whose presence makes the page
 * necessary. So a body has no gaps, and nothing moves when the tree grows.
 */
static uint64_t anchor(unsigned level, uint64_t index)
{
    if (index == 0)
        return (uint64_t)TOP_ENTRIES << (PAGE_ENTRY_BITS * (level - 1));
    return index << (PAGE_ENTRY_BITS * level);
}

/* The pages of one level that lie before a block. */
static uint64_t pages_before(unsigned level, uint64_t block)
{
    return layout_index(level, block) + (block >= anchor(level, 0));
}

unsigned layout_height(uint64_t blocks)
{
    unsigned height = 0;

    while (height < HEIGHT_MAX && blocks > anchor(height + 1, 0))
        height++;
    return height;
}

unsigned layout_top_count(uint64_t blocks)
{
    return blocks ? layout_index(layout_height(blocks), blocks - 1) + 1 : 0;
}

struct place layout_place(unsigned level, uint64_t index)
{
    uint64_t block = level ? anchor(level, index) : index;
    uint64_t at = block;

    for (unsigned each = 1; each <= HEIGHT_MAX; each++)
        at += pages_before(each, block);
    /* Pages that share an anchor lie highest first, and every lower level has one there. */
    return (struct place){at - level};
}

struct place layout_end(uint64_t blocks)
{
    return (struct place){blocks ? layout_place(0, blocks - 1).at + 1 : 0};
}

uint64_t layout_blocks_before(struct place place, uint64_t blocks)
{
    uint64_t low = 0;

    for (uint64_t high = blocks; low < high;) {
        uint64_t middle = low + (high - low) / 2;

        if (layout_place(0, middle).at < place.at)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

uint64_t layout_body_bytes(uint64_t blocks, uint32_t spill_bytes)
{
    return (layout_end(blocks).at + layout_blocks_for(spill_bytes)) * BLOCK_BYTES;
}
