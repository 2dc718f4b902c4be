#include "object/freshness.h"

#include <string.h>

/* The last generation that the writer wrote, or zero if it is not listed. */
static uint64_t last_by(const struct ledger_entry *entry, uint64_t writer)
{
    for (unsigned i = 0; i < entry->writer_count; i++)
        if (entry->writers[i].id == writer)
            return entry->writers[i].generation;
    return 0;
}

/*
 * An update moves its writer to the front of the list, and pushes the oldest off a full one. So
 * within one history, two lists agree on all that they both reach back to.
 */
static bool can_follow(const struct ledger_entry *early, const struct ledger_entry *late)
{
    uint64_t horizon = 0;

    if (late->writer_count == HEADER_WRITERS_MAX)
        horizon = late->writers[HEADER_WRITERS_MAX - 1].generation;
    for (unsigned i = 0; i < early->writer_count; i++) {
        struct header_writer writer = early->writers[i];

        if (writer.generation >= horizon && last_by(late, writer.id) < writer.generation)
            return false;
    }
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
    writer_u8(out, entry->flags);
    writer_u8(out, entry->writer_count);
    for (const struct header_writer *writer = entry->writers;
         writer < entry->writers + entry->writer_count; writer++) {
        writer_u64(out, writer->id);
        writer_u64(out, writer->generation);
    }
}

int ledger_entry_decode(struct reader *in, struct ledger_entry *out)
{
    TRY(reader_copy(in, out->id, OBJECT_ID_BYTES));
    TRY(reader_copy(in, out->digest, DIGEST_BYTES));
    TRY(reader_u64(in, &out->generation));
    TRY(reader_u8(in, &out->flags));
    TRY(reader_u8(in, &out->writer_count));
    if (!out->generation || out->flags & ~(LEDGER_ABSENT | LEDGER_HOMEGROWN) ||
        !out->writer_count || out->writer_count > HEADER_WRITERS_MAX)
        return VERDICT_DAMAGED;
    for (struct header_writer *writer = out->writers; writer < out->writers + out->writer_count;
         writer++) {
        TRY(reader_u64(in, &writer->id));
        TRY(reader_u64(in, &writer->generation));
    }
    return 0;
}

struct ledger_entry freshness_entry(const struct version *version)
{
    struct ledger_entry entry = {
        .generation = version->generation,
        .flags = version->meta.stat.st_nlink ? 0 : LEDGER_GONE,
    };
    struct header header;

    version_header(version, &header);
    memcpy(entry.id, version->object_id, OBJECT_ID_BYTES);
    memcpy(entry.digest, version->digest, DIGEST_BYTES);
    entry.writer_count = header.writer_count;
    memcpy(entry.writers, header.writers, header.writer_count * sizeof *header.writers);
    return entry;
}

enum verdict freshness_judge(const struct ledger_entry *held, const struct ledger_entry *seen)
{
    const enum ledger_order order = ledger_entry_compare(held, seen);

    if (order == LEDGER_FORKED)
        return VERDICT_FORK;
    return order == LEDGER_OLDER ? VERDICT_ROLLBACK : VERDICT_SOUND;
}

enum verdict freshness_judge_epoch(const struct keyring *keyring, const struct version *version,
                                   const struct ledger_entry *held, int64_t asked_ns)
{
    if (held && memcmp(held->digest, version->digest, DIGEST_BYTES) == 0)
        return VERDICT_SOUND;
    return keyring_was_retired(keyring, version->epoch, asked_ns) ? VERDICT_RETIRED_EPOCH
                                                                  : VERDICT_SOUND;
}
