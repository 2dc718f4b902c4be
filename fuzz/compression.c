/* A block's entry and the run that it names, whose seal is in clear; or blocks to compress. */
#include "object/compression.h"
#include "fuzz/fuzz.h"
#include "fuzz/keys.h"
#include "object/verdict.h"

#include <string.h>
#include <sys/param.h>

enum {
    STORED_RUN,
    PLAIN_BLOCKS,
    FIRST = 3 * RUN_BLOCKS,
};

static struct block_cipher *cipher;

/* The frame is padded as a writer pads it, unless the input asks for fewer places than it names. */
static int open_run(struct reader in)
{
    AUTO(decompressor_free) struct decompressor *decompressor = NULL;
    uint8_t entry[ENTRY_BYTES] = {0};
    const uint64_t index = FIRST + take_u8(&in) % RUN_BLOCKS;
    const size_t size = (size_t)(take_u8(&in) % RUN_BLOCKS) * BLOCK_BYTES;
    uint8_t *stored = scratch(size);
    const uint8_t *plain;

    entry[ENTRY_CODEC_AT] = take_u8(&in);
    entry[ENTRY_CODEC_AT + 1] = take_u8(&in);
    if (size && in.rest.size)
        memcpy(stored, in.rest.data, MIN(size, in.rest.size));
    const struct run run = run_of(index, entry);
    const int result =
        decompressor_open(&decompressor, cipher, index, entry, span_of(stored, size), &plain);

    REQUIRE(run.first <= index && index < run.first + run.blocks);
    REQUIRE(run.places && run.places <= run.blocks && run.first + run.blocks <= FIRST + RUN_BLOCKS);
    REQUIRE(result == 0 || result == VERDICT_DAMAGED);
    TRY(result);
    touch(span_of(plain, (size_t)run.blocks * BLOCK_BYTES));
    return 0;
}

/* The input is repeated to fill the blocks. */
static int round_trip(struct reader in)
{
    AUTO(decompressor_free) struct decompressor *decompressor = NULL;
    const uint64_t first = take_u8(&in);
    const size_t count = 1 + take_u8(&in) % (2 * RUN_BLOCKS);
    uint8_t *plain = scratch(count * BLOCK_BYTES);
    uint8_t *stored = scratch(count * BLOCK_BYTES);
    uint8_t(*entries)[ENTRY_BYTES] = scratch(count * ENTRY_BYTES);

    for (size_t at = 0; in.rest.size && at < count * BLOCK_BYTES; at += in.rest.size)
        memcpy(plain + at, in.rest.data, MIN(in.rest.size, count * BLOCK_BYTES - at));
    REQUIRE(compression_seal_blocks(cipher, first, count, plain, stored, entries) == 0);
    for (size_t i = 0; i < count; i++) {
        const struct run run = run_of(first + i, entries[i]);
        const size_t at = (run.first - first) * BLOCK_BYTES;
        const uint8_t *opened = stored + at;

        REQUIRE(run.first >= first && run.first + run.blocks <= first + count);
        if (run_is_compressed(run))
            REQUIRE(decompressor_open(&decompressor, cipher, first + i, entries[i],
                                      span_of(stored + at, run_stored_bytes(run)), &opened) == 0);
        if (run.first == first + i)
            REQUIRE(memcmp(opened, plain + at, (size_t)run.blocks * BLOCK_BYTES) == 0);
    }
    return 0;
}

int fuzz_one(struct span input)
{
    struct reader in = reader_of(input);

    return take_u8(&in) == PLAIN_BLOCKS ? round_trip(in) : open_run(in);
}

static void seed_run(size_t blocks, unsigned variety)
{
    AUTO(compressor_free) struct compressor *compressor = NULL;
    struct writer out = scratch_writer((size_t)RUN_BLOCKS * BLOCK_BYTES);
    uint8_t *plain = scratch(blocks * BLOCK_BYTES);
    uint8_t *stored = scratch(blocks * BLOCK_BYTES);
    uint8_t entry[ENTRY_BYTES];

    for (size_t i = 0; i < blocks * BLOCK_BYTES; i++)
        plain[i] = 'a' + i * i / 7 % variety % 23;
    const int places = compressor_seal(&compressor, cipher, FIRST,
                                       span_of(plain, blocks * BLOCK_BYTES), stored, entry);

    REQUIRE(places > 0);
    size_t size = (size_t)places * BLOCK_BYTES;

    while (!stored[size - 1])
        size--;
    writer_u8(&out, STORED_RUN);
    writer_u8(&out, blocks - 1);
    writer_u8(&out, places);
    writer_copy(&out, entry + ENTRY_CODEC_AT, 2);
    writer_copy(&out, stored, size);
    seed(&out);
}

void fuzz_prepare(void)
{
    (void)fuzz_volume(); /* which starts the secrets */
    AUTO_SECRET struct secret *key = secret_random(DIGEST_BYTES);

    REQUIRE(key && block_cipher_new(SUITE_AES256, key, 0, &cipher) == 0);
    seed_run(2, 1);
    seed_run(5, 101);
    seed_run(RUN_BLOCKS, 1009);
    seed_kind(PLAIN_BLOCKS, span_of_text("\x0e\x14what repeats, compresses"));
}
