#include "client-module/offline/blocks.h"

#include "client-module/volume/ciphers.h"
#include "client-module/volume/view.h"
#include "format/digest.h"

#include <sys/param.h>

struct reading {
    const struct copy *copy;
    const struct stored *stored;
    struct block_sink *sink;
    struct block_choice choice;
    uint8_t *cipher; /* the blocks of one page; the first page lies among its own */
    uint8_t *plain;
    uint64_t missed_first, missed_end;
    int missed_why;
};

static void report_missed(struct reading *reading)
{
    if (reading->missed_why)
        reading->sink->miss(reading->sink, reading->missed_first, reading->missed_end,
                            reading->missed_why);
}

static void miss(struct reading *reading, uint64_t first, uint64_t end, int why)
{
    if (first != reading->missed_end || why != reading->missed_why) {
        report_missed(reading);
        reading->missed_first = first;
        reading->missed_why = why;
    }
    reading->missed_end = MIN(end, reading->stored->version->blocks);
}

static int open_block(struct reading *reading, uint64_t index, const uint8_t *entry,
                      const uint8_t *bytes, uint8_t *plain)
{
    const struct stored *stored = reading->stored;
    const struct logged_write *cursor = stored->writes;
    int result;

    TRY(version_cipher(reading->copy->keyring, stored->version, stored->extensions, index, entry,
                       &reading->choice));
    do
        result = block_open(reading->choice.cipher, index, entry, bytes, plain);
    while (result == -EBADMSG &&
           (bytes = logged_next(&cursor, layout_place(0, index).at * BLOCK_BYTES, BLOCK_BYTES)));
    return result;
}

static int deliver(struct reading *reading, uint64_t first, uint64_t end)
{
    struct span plain = span_of(reading->plain, (end - first) * BLOCK_BYTES);

    return plain.size ? reading->sink->take(reading->sink, first, plain) : 0;
}

/* Blocks of one page, with no hole among them. */
static int read_run(struct reading *reading, uint64_t first, uint64_t end, const uint8_t *entries)
{
    const struct place start = layout_place(0, first);
    uint64_t good = first;
    bool unread[PAGE_ENTRIES + 1] = {0};

    stored_read(reading->stored, start, (layout_end(end).at - start.at) * BLOCK_BYTES,
                reading->cipher, unread);
    for (uint64_t index = first; index < end; index++) {
        const uint64_t at = layout_place(0, index).at - start.at;
        int result = open_block(reading, index, entries + (index - first) * ENTRY_BYTES,
                                reading->cipher + at * BLOCK_BYTES,
                                reading->plain + (index - good) * BLOCK_BYTES);

        if (is_own_failure(result))
            return result;
        if (result < 0) {
            TRY(deliver(reading, good, index));
            miss(reading, index, index + 1, result == -EBADMSG && unread[at] ? -EIO : result);
            good = index + 1;
        }
    }
    return deliver(reading, good, end);
}

static int read_page(const struct stored *stored, struct place place, const uint8_t *entry,
                     uint8_t page[BLOCK_BYTES])
{
    const struct logged_write *cursor = stored->writes;
    const int fetched = stored_read(stored, place, BLOCK_BYTES, page, NULL);

    for (;;) {
        uint8_t digest[DIGEST_BYTES];

        TRY(digest_of(span_of(page, BLOCK_BYTES), digest));
        if (memcmp(digest, entry, DIGEST_BYTES) == 0)
            return 0;
        const uint8_t *logged = logged_next(&cursor, place.at * BLOCK_BYTES, BLOCK_BYTES);
        if (!logged)
            return fetched < 0 ? fetched : -EBADMSG;
        memcpy(page, logged, BLOCK_BYTES);
    }
}

/* The entries are those of a page or of the top, for the items of a level from `first` on. */
static int read_items(struct reading *reading, unsigned level, uint64_t first,
                      const uint8_t *entries)
{
    const uint64_t last = layout_index(level, reading->stored->version->blocks - 1);
    const unsigned count = MIN(PAGE_ENTRIES, last - first + 1);
    const unsigned shift = PAGE_ENTRY_BITS * level;

    for (unsigned at = 0, end; at < count; at = end) {
        const uint8_t *entry = entries + at * ENTRY_BYTES;
        const uint64_t index = first + at;
        uint8_t page[BLOCK_BYTES];

        end = at + 1;
        if (entry_is_hole(entry))
            continue;
        if (level == 0) {
            while (end < count && !entry_is_hole(entries + end * ENTRY_BYTES))
                end++;
            TRY(read_run(reading, index, first + end, entry));
            continue;
        }
        int result = read_page(reading->stored, layout_place(level, index), entry, page);
        if (result == -EBADMSG || result == -EIO)
            miss(reading, index << shift, (index + 1) << shift, result);
        else
            TRY(result < 0 ? result : read_items(reading, level - 1, index * PAGE_ENTRIES, page));
    }
    return 0;
}

int blocks_read(const struct copy *copy, const struct stored *stored, struct block_sink *sink)
{
    const struct version *version = stored->version;
    const size_t room = (MIN(version->blocks, PAGE_ENTRIES) + 1) * BLOCK_BYTES;

    if (!version->blocks)
        return 0;
    AUTO_FREE uint8_t *buffers = malloc(2 * room);
    if (!buffers)
        return -ENOMEM;
    struct reading reading = {copy, stored, sink, .cipher = buffers, .plain = buffers + room};
    int result = read_items(&reading, layout_height(version->blocks), 0, version->top);

    block_choice_clear(&reading.choice);
    report_missed(&reading);
    return result;
}
