/*
 * The last four bytes of a leaf entry, which say how its block is enciphered
 * (docs/reference/format.md).
 */
#pragma once

#include "format/sizes.h"

#include <stdint.h>

enum {
    ENTRY_INDEX_BITS = 6,
    ENTRY_STEP_MAX = 255,
    ENTRY_RANGE_MAX = 3,
    ENTRY_CODEC_AT = ENTRY_KEY_INDEX_AT + 2,
    ENTRY_CODEC_SHIFT = 5,
};

enum codec {
    CODEC_NONE,
    CODEC_ZSTD, /* run.h */
};

static inline unsigned entry_codec_of(const uint8_t entry[ENTRY_BYTES])
{
    return entry[ENTRY_CODEC_AT] >> ENTRY_CODEC_SHIFT;
}

struct entry_key {
    uint8_t index; /* of a data key */
    uint8_t step;  /* how many epochs after that key's the block was written, if it matters */
    uint8_t range; /* the number of a sealed range's key, or zero */
};

static inline struct entry_key entry_key_of(const uint8_t entry[ENTRY_BYTES])
{
    const uint8_t *at = entry + ENTRY_KEY_INDEX_AT;

    return (struct entry_key){at[0] % (1 << ENTRY_INDEX_BITS), at[1], at[0] >> ENTRY_INDEX_BITS};
}
