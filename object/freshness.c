#include "object/freshness.h"

#include "format/digest.h"

#include <string.h>

enum {
    STORED_WITH_LINEAGE = 128 /* beside the flags: the horizons and the epoch follow */
};

/* The last generation that the writer wrote, or zero if it is not listed. */
static uint64_t last_by(const struct ledger_entry *entry, uint64_t writer)
{
    for (unsigned i = 0; i < entry->writer_count; i++)
        if (entry->writers[i].id == writer)
            return entry->writers[i].generation;
    return 0;
}

/* Whether the write would still show in the list, had it happened. */
static bool is_missing(const struct ledger_entry *late, struct header_writer write,
                       uint64_t horizon)
{
    const bool may_have_left =
        write.generation <= horizon ||
        (write.id < WRITER_WITH_LEDGER_MIN && late->writer_count == HEADER_WRITERS_MAX);

    return !may_have_left && last_by(late, write.id) < write.generation;
}

/* Someone who was removed can still seal under an old epoch. An honest update never does. */
static bool lowers_epoch(const struct ledger_entry *late, uint16_t early_epoch)
{
    return late->epoch && late->epoch < early_epoch;
}

/* Within one history, two lists agree on all that they both reach back to. */
static bool can_follow(const struct ledger_entry *early, const struct ledger_entry *late)
{
    if (lowers_epoch(late, early->epoch))
        return false;
    if ((early->flags & LEDGER_UNSETTLED) &&
        is_missing(late, early->writers[0], late->horizons.unsettled))
        return false;
    for (unsigned i = 0; i < early->writer_count; i++)
        if (is_missing(late, early->writers[i], late->horizons.any))
            return false;
    for (unsigned i = 0; i < late->writer_count; i++) {
        struct header_writer writer = late->writers[i];

        if (writer.generation <= early->generation &&
            last_by(early, writer.id) != writer.generation)
            return false;
    }
    return true;
}

enum ledger_order ledger_entry_compare(const struct ledger_entry *held,
                                       const struct ledger_entry *other)
{
    if (held->generation == other->generation)
        return memcmp(held->digest, other->digest, DIGEST_BYTES) == 0 ? LEDGER_SAME : LEDGER_FORKED;
    if (held->generation > other->generation)
        return can_follow(other, held) ? LEDGER_OLDER : LEDGER_FORKED;
    return !held->generation || can_follow(held, other) ? LEDGER_NEWER : LEDGER_FORKED;
}

void ledger_entry_encode(struct writer *out, const struct ledger_entry *entry)
{
    writer_copy(out, entry->id, OBJECT_ID_BYTES);
    writer_copy(out, entry->digest, DIGEST_BYTES);
    writer_u64(out, entry->generation);
    writer_u8(out, entry->flags | (entry->epoch ? STORED_WITH_LINEAGE : 0));
    writer_u8(out, entry->writer_count);
    for (const struct header_writer *writer = entry->writers;
         writer < entry->writers + entry->writer_count; writer++) {
        writer_u64(out, writer->id);
        writer_u64(out, writer->generation);
    }
    if (!entry->epoch)
        return;
    writer_u64(out, entry->horizons.any);
    writer_u64(out, entry->horizons.unsettled);
    writer_u16(out, entry->epoch);
}

int ledger_entry_decode(struct reader *in, struct ledger_entry *out)
{
    TRY(reader_copy(in, out->id, OBJECT_ID_BYTES));
    TRY(reader_copy(in, out->digest, DIGEST_BYTES));
    TRY(reader_u64(in, &out->generation));
    TRY(reader_u8(in, &out->flags));
    TRY(reader_u8(in, &out->writer_count));
    const bool has_lineage = out->flags & STORED_WITH_LINEAGE;

    out->flags &= ~STORED_WITH_LINEAGE;
    if (!out->generation || out->flags >= 2 * LEDGER_UNSETTLED || !out->writer_count ||
        out->writer_count > HEADER_WRITERS_MAX)
        return VERDICT_DAMAGED;
    for (struct header_writer *writer = out->writers; writer < out->writers + out->writer_count;
         writer++) {
        TRY(reader_u64(in, &writer->id));
        TRY(reader_u64(in, &writer->generation));
    }
    out->horizons = horizons_inferred(out->writers, out->writer_count);
    out->epoch = 0;
    if (!has_lineage)
        return 0;
    TRY(reader_u64(in, &out->horizons.any));
    TRY(reader_u64(in, &out->horizons.unsettled));
    TRY(reader_u16(in, &out->epoch));
    return out->epoch ? 0 : VERDICT_DAMAGED;
}

static struct ledger_entry entry_of(const struct header *header, const uint8_t *digest)
{
    struct ledger_entry entry = {.generation = header->generation,
                                 .horizons = header->horizons,
                                 .epoch = header->epoch,
                                 .writer_count = header->writer_count};

    memcpy(entry.id, header->object_id, OBJECT_ID_BYTES);
    memcpy(entry.digest, digest, DIGEST_BYTES);
    memcpy(entry.writers, header->writers, header->writer_count * sizeof *header->writers);
    return entry;
}

struct ledger_entry freshness_entry(const struct version *version)
{
    struct header header;

    version_header(version, &header);
    struct ledger_entry entry = entry_of(&header, version->digest);

    entry.flags = version->meta.stat.st_nlink ? 0 : LEDGER_GONE;
    return entry;
}

struct published_entry freshness_to_publish(const struct ledger_entry *entry, uint32_t author)
{
    struct published_entry out = {
        .generation = entry->generation,
        .writer = entry->writers[0].id,
        .author = author,
        .epoch = entry->epoch,
        .flags = entry->flags & LEDGER_GONE ? PUBLISHED_GONE : 0,
    };

    if ((entry->flags & LEDGER_OWN) && (entry->flags & LEDGER_UNPUBLISHED))
        out.flags |= PUBLISHED_BY_WRITER;
    memcpy(out.id, entry->id, sizeof out.id);
    memcpy(out.digest, entry->digest, sizeof out.digest);
    return out;
}

enum verdict freshness_judge_published(const struct published_entry *published,
                                       const struct ledger_entry *seen)
{
    const struct header_writer write = {published->writer, published->generation};

    if (seen->generation < published->generation)
        return VERDICT_ROLLBACK;
    if (seen->generation == published->generation)
        return memcmp(seen->digest, published->digest, sizeof published->digest) == 0
                   ? VERDICT_SOUND
                   : VERDICT_FORK;
    if (lowers_epoch(seen, published->epoch) || is_missing(seen, write, seen->horizons.any))
        return VERDICT_FORK;
    for (unsigned i = 0; i < seen->writer_count; i++)
        if (seen->writers[i].generation == write.generation && seen->writers[i].id != write.id)
            return VERDICT_FORK;
    return VERDICT_SOUND;
}

enum verdict freshness_judge_head(const struct published_index *index, struct ledger_head head)
{
    if (head.position > index->position)
        return VERDICT_LEDGER_BEHIND;
    return published_index_includes(index, head) ? VERDICT_SOUND : VERDICT_LEDGER_FORKED;
}

enum verdict freshness_of_order(enum ledger_order order)
{
    if (order == LEDGER_FORKED)
        return VERDICT_FORK;
    return order == LEDGER_OLDER ? VERDICT_ROLLBACK : VERDICT_SOUND;
}

enum verdict freshness_judge(const struct ledger_entry *held, const struct ledger_entry *seen)
{
    return freshness_of_order(ledger_entry_compare(held, seen));
}

static bool is_held(const struct ledger_entry *held, const uint8_t *digest)
{
    return held && memcmp(held->digest, digest, DIGEST_BYTES) == 0;
}

enum verdict freshness_judge_reply(const struct version *version, uint64_t asked_generation,
                                   uint64_t known_generation, const uint8_t *digest)
{
    if (version->generation < asked_generation)
        return VERDICT_ROLLBACK;
    if (digest && version->generation == known_generation &&
        memcmp(version->digest, digest, DIGEST_BYTES) != 0)
        return VERDICT_FORK;
    return VERDICT_SOUND;
}

enum verdict freshness_judge_epoch(const struct keyring *keyring, const struct version *version,
                                   const struct ledger_entry *held, int64_t asked_ns)
{
    if (is_held(held, version->digest))
        return VERDICT_SOUND;
    return keyring_was_retired(keyring, version->epoch, asked_ns) ? VERDICT_RETIRED_EPOCH
                                                                  : VERDICT_SOUND;
}

int freshness_judge_unopened(struct span stored, const uint8_t id[OBJECT_ID_BYTES],
                             uint32_t min_epoch, const struct ledger_entry *held)
{
    uint8_t digest[DIGEST_BYTES];
    struct header header;
    struct span sealed;

    TRY(header_decode(stored, &header, &sealed));
    if (memcmp(header.object_id, id, OBJECT_ID_BYTES) != 0)
        return VERDICT_DAMAGED;
    TRY(digest_of(stored, digest));
    const struct ledger_entry seen = entry_of(&header, digest);

    TRY(freshness_judge(held, &seen));
    return header.epoch < min_epoch && !is_held(held, digest) ? VERDICT_RETIRED_EPOCH
                                                              : VERDICT_SOUND;
}
