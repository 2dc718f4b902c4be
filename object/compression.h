/*
 * Compressing a run of blocks and sealing it, and the way back (docs/reference/compression.md).
 * Both kinds of state hold plaintext, so they last for one operation. One thread at a time.
 */
#pragma once

#include "common/buffer.h"
#include "keymgmt/block.h"

struct compressor;
struct decompressor;

void compressor_free(struct compressor *compressor);
DEFINE_AUTO(struct compressor, compressor_free)

/*
 * Seals up to RUN_BLOCKS blocks, from a multiple of that, as one run. Returns how many places of
 * `stored` it has filled, or zero if the blocks are better stored plain. *compressor starts as
 * NULL.
 */
MUST_CHECK int compressor_seal(struct compressor **compressor, struct block_cipher *cipher,
                               uint64_t first, struct span plain, uint8_t *stored,
                               uint8_t entry[ENTRY_BYTES]);
/*
 * As block_seal, but with a run wherever that pays. Each block's bytes in `stored` are those of its
 * place, and are left alone if that is vacant.
 */
MUST_CHECK int compression_seal_blocks(struct block_cipher *cipher, uint64_t first, size_t count,
                                       const uint8_t *plain, uint8_t *stored,
                                       uint8_t (*entries)[ENTRY_BYTES]);

void decompressor_free(struct decompressor *decompressor);
DEFINE_AUTO(struct decompressor, decompressor_free)

/*
 * Verifies, decrypts and then decompresses the run that a block's entry names, unless it was the
 * last. *plain has all its blocks, until the next call. *decompressor starts as NULL, and serves
 * one version of one object.
 */
MUST_CHECK int decompressor_open(struct decompressor **decompressor, struct block_cipher *cipher,
                                 uint64_t index, const uint8_t entry[ENTRY_BYTES],
                                 struct span stored, const uint8_t **plain);
