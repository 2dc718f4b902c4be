#include "policy/rights.h"

#include "policy/protocol.h"

#include <string.h>
#include <sys/param.h>

enum {
    RUN_BYTES = 8,
    SUMMARY_BYTES = 17
};

static uint64_t first_of(uint64_t run)
{
    return run / RIGHT_COMBINATIONS;
}

static unsigned resolve(unsigned held, unsigned by_mode)
{
    return held & RIGHT_BY_MODE ? by_mode : held;
}

void rights_encode_run(struct writer *out, uint64_t first, unsigned rights)
{
    writer_u64(out, first * RIGHT_COMBINATIONS + rights);
}

void rights_encode_summary(struct writer *out, const struct rights_summary *summary)
{
    writer_u64(out, summary->rules_end);
    writer_u64(out, summary->expiry);
    writer_u8(out, summary->rival);
}

static int decode_runs(struct reader *in, struct rights *rights)
{
    memset(rights->first_with, 0xff, sizeof rights->first_with);
    for (size_t i = 0; i < rights->count; i++) {
        uint64_t run;

        TRY(reader_u64(in, &run));
        if (i ? first_of(run) <= first_of(rights->runs[i - 1]) : first_of(run) != 0)
            return -EBADMSG;
        rights->runs[i] = run;
        uint64_t *lowest = &rights->first_with[run % RIGHT_COMBINATIONS];
        *lowest = MIN(*lowest, first_of(run));
    }
    return 0;
}

int rights_decode(struct span encoded, struct rights **out)
{
    struct reader in = reader_of(encoded);
    AUTO_FREE struct rights *rights = NULL;
    uint64_t expiry;
    uint8_t rival;

    if (encoded.size < SUMMARY_BYTES + RUN_BYTES || encoded.size > QUERY_REPLY_BYTES_MAX)
        return -EBADMSG;
    rights = malloc(sizeof *rights + encoded.size);
    if (!rights)
        return -ENOMEM;
    atomic_init(&rights->references, 1);
    rights->count = (encoded.size - SUMMARY_BYTES) / RUN_BYTES;
    TRY(decode_runs(&in, rights));
    TRY(reader_u64(&in, &rights->summary.rules_end));
    TRY(reader_u64(&in, &expiry));
    TRY(reader_u8(&in, &rival));
    TRY(reader_end(&in));
    rights->summary.expiry = (int64_t)expiry;
    rights->summary.rival = rival;
    *out = TAKE(rights);
    return 0;
}

struct rights *rights_hold(struct rights *rights)
{
    rights->references++;
    return rights;
}

void rights_release(struct rights *rights)
{
    if (--rights->references == 0)
        free(rights);
}

static size_t find_run(const struct rights *rights, uint64_t block)
{
    size_t low = 0;

    for (size_t high = rights->count; high - low > 1;) {
        size_t middle = low + (high - low) / 2;

        if (first_of(rights->runs[middle]) <= block)
            low = middle;
        else
            high = middle;
    }
    return low;
}

uint64_t rights_reach(const struct rights *rights, unsigned by_mode, enum right wanted,
                      uint64_t first, uint64_t end)
{
    /* Questions about a whole file must not cost a step for each rule. */
    if (first == 0) {
        for (unsigned held = 0; held < RIGHT_COMBINATIONS; held++)
            if (!(resolve(held, by_mode) & wanted))
                end = MIN(end, rights->first_with[held]);
        return end;
    }
    for (size_t i = find_run(rights, first); i < rights->count; i++) {
        uint64_t block = MAX(first, first_of(rights->runs[i]));

        if (block >= end)
            break;
        if (!(resolve(rights->runs[i] % RIGHT_COMBINATIONS, by_mode) & wanted))
            return block;
    }
    return end;
}

uint64_t rights_next(const struct rights *rights, unsigned by_mode, enum right wanted,
                     uint64_t first)
{
    for (size_t i = find_run(rights, first); i < rights->count; i++)
        if (resolve(rights->runs[i] % RIGHT_COMBINATIONS, by_mode) & wanted)
            return MAX(first, first_of(rights->runs[i]));
    return BLOCKS_MAX;
}

unsigned rights_anywhere(const struct rights *rights, unsigned by_mode, uint64_t blocks)
{
    unsigned all = 0;

    for (unsigned held = 0; held < RIGHT_COMBINATIONS; held++)
        if (rights->first_with[held] < (held & RIGHT_BY_MODE ? MAX(blocks, 1) : BLOCKS_MAX))
            all |= resolve(held, by_mode);
    return all;
}
