#include "object/compression.h"

#include "object/verdict.h"

#include <string.h>
#include <sys/param.h>
#include <zstd.h>

enum {
    LEVEL = 3,
    BYTES_MAX = RUN_BLOCKS * BLOCK_BYTES,
    SAMPLE_BYTES = 64, /* from each block */
    SAMPLE_AT = (BLOCK_BYTES - SAMPLE_BYTES) / 2,
};

struct compressor {
    ZSTD_CCtx *context;
    uint8_t frame[BYTES_MAX];
};

struct decompressor {
    ZSTD_DCtx *context;
    uint64_t first;
    uint8_t entry[ENTRY_BYTES]; /* of the run in `plain`, or zeros */
    uint8_t frame[BYTES_MAX];
    uint8_t plain[BYTES_MAX];
};

void compressor_free(struct compressor *compressor)
{
    if (compressor)
        ZSTD_freeCCtx(compressor->context);
    free(compressor);
}

static int compressor_new(struct compressor **out)
{
    AUTO(compressor_free) struct compressor *compressor = malloc(sizeof *compressor);

    if (!compressor || !(compressor->context = ZSTD_createCCtx()))
        return -ENOMEM;
    *out = TAKE(compressor);
    return 0;
}

/*
 * One pair of random bytes in 256 is equal. A sample with under a quarter more is of data that is
 * compressed or encrypted already, on which zstd would spend about as long as the cipher does.
 */
static bool looks_random(struct span plain)
{
    const size_t sampled = plain.size / BLOCK_BYTES * SAMPLE_BYTES;
    uint16_t seen[UINT8_MAX + 1] = {0};
    size_t equal_pairs = 0;

    for (size_t block = 0; block < plain.size; block += BLOCK_BYTES)
        for (size_t i = 0; i < SAMPLE_BYTES; i++)
            equal_pairs += seen[plain.data[block + SAMPLE_AT + i]]++;
    return 4 * COUNT_OF(seen) * equal_pairs < 5 * (sampled * (sampled - 1) / 2);
}

int compressor_seal(struct compressor **compressor, struct block_cipher *cipher, uint64_t first,
                    struct span plain, uint8_t *stored, uint8_t entry[ENTRY_BYTES])
{
    struct run run = {first, .blocks = plain.size / BLOCK_BYTES};
    /* Saving less than an eighth is not worth rewriting the whole run at each change. */
    const size_t room = (size_t)run.blocks * 7 / 8 * BLOCK_BYTES;

    if (!room || looks_random(plain))
        return 0;
    TRY(*compressor ? 0 : compressor_new(compressor));
    uint8_t *frame = (*compressor)->frame;
    const size_t size =
        ZSTD_compressCCtx((*compressor)->context, frame, room, plain.data, plain.size, LEVEL);

    if (ZSTD_isError(size)) /* for want of room or memory */
        return 0;
    run.places = howmany(size, BLOCK_BYTES);
    memset(frame + size, 0, run_stored_bytes(run) - size);
    TRY(block_seal_run(cipher, run, frame, stored, entry));
    return (int)run.places;
}

int compression_seal_blocks(struct block_cipher *cipher, uint64_t first, size_t count,
                            const uint8_t *plain, uint8_t *stored, uint8_t (*entries)[ENTRY_BYTES])
{
    AUTO(compressor_free) struct compressor *compressor = NULL;

    for (size_t done = 0, part; done < count; done += part) {
        const uint64_t index = first + done;
        const size_t at = done * BLOCK_BYTES;
        int places = 0;

        part = MIN(count - done, RUN_BLOCKS - index % RUN_BLOCKS);
        if (index % RUN_BLOCKS == 0)
            TRY(places = compressor_seal(&compressor, cipher, index,
                                         span_of(plain + at, part * BLOCK_BYTES), stored + at,
                                         entries[done]));
        if (!places)
            TRY(block_seal(cipher, index, part, plain + at, stored + at, entries + done));
        for (size_t i = 1; places && i < part; i++)
            memcpy(entries[done + i], entries[done], ENTRY_BYTES);
    }
    return 0;
}

void decompressor_free(struct decompressor *decompressor)
{
    if (decompressor)
        ZSTD_freeDCtx(decompressor->context);
    free(decompressor);
}

static int decompressor_new(struct decompressor **out)
{
    AUTO(decompressor_free) struct decompressor *decompressor = malloc(sizeof *decompressor);

    if (!decompressor || !(decompressor->context = ZSTD_createDCtx()))
        return -ENOMEM;
    decompressor->first = 0;
    memset(decompressor->entry, 0, ENTRY_BYTES);
    *out = TAKE(decompressor);
    return 0;
}

/*
 * Any key holder can have sealed the frame. Decoding it in one step allocates nothing, whatever
 * sizes it claims, and the magic number keeps it from libzstd's decoders of older formats.
 */
static int decompress(struct decompressor *decompressor, struct run run)
{
    static const uint8_t magic[] = {0x28, 0xb5, 0x2f, 0xfd};
    const uint8_t *frame = decompressor->frame;
    const size_t padded = run_stored_bytes(run);
    const size_t wanted = (size_t)run.blocks * BLOCK_BYTES;

    if (memcmp(frame, magic, sizeof magic) != 0)
        return VERDICT_DAMAGED;
    const size_t size = ZSTD_findFrameCompressedSize(frame, padded);

    if (ZSTD_isError(size) || howmany(size, BLOCK_BYTES) != run.places ||
        !bytes_are_zero(frame + size, padded - size))
        return VERDICT_DAMAGED;
    return ZSTD_decompressDCtx(decompressor->context, decompressor->plain, wanted, frame, size) ==
                   wanted
               ? 0
               : VERDICT_DAMAGED;
}

int decompressor_open(struct decompressor **decompressor, struct block_cipher *cipher,
                      uint64_t index, const uint8_t entry[ENTRY_BYTES], struct span stored,
                      const uint8_t **plain)
{
    const struct run run = run_of(index, entry);

    if (!run_is_compressed(run))
        return VERDICT_DAMAGED;
    TRY(*decompressor ? 0 : decompressor_new(decompressor));
    struct decompressor *own = *decompressor;

    if (own->first != run.first || memcmp(own->entry, entry, ENTRY_BYTES) != 0) {
        memset(own->entry, 0, ENTRY_BYTES);
        if (stored.size < run_stored_bytes(run))
            return VERDICT_DAMAGED;
        TRY(block_open_run(cipher, run, entry, stored.data, own->frame));
        TRY(decompress(own, run));
        own->first = run.first;
        memcpy(own->entry, entry, ENTRY_BYTES);
    }
    *plain = own->plain;
    return 0;
}
