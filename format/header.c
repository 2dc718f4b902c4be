#include "format/header.h"

#include <string.h>
#include <sys/param.h>

static const uint8_t magic[4] = {'R', 'T', 'N', 'O'};

enum {
    FEATURE_SEALED_RANGES = 1,
    FEATURE_LINEAGE = 2,
    FEATURE_SEAL_MARKS = 4,
    FEATURE_COMPRESSED_RUNS = 8,
    FEATURES_KNOWN =
        FEATURE_SEALED_RANGES | FEATURE_LINEAGE | FEATURE_SEAL_MARKS | FEATURE_COMPRESSED_RUNS,
    KEY_ROW_BYTES = 21 + WRAPPED_KEY_BYTES,
    MARKS_BESIDE_ALL_KEYS = 2,
    KEY_BOUND = 0x80, /* in the byte of its index */
};

void ledger_head_encode(struct writer *out, struct ledger_head head)
{
    writer_u64(out, head.position);
    writer_u64(out, head.machine);
    writer_u16(out, head.epoch);
}

int ledger_head_decode(struct reader *in, struct ledger_head *out)
{
    TRY(reader_u64(in, &out->position));
    TRY(reader_u64(in, &out->machine));
    return reader_u16(in, &out->epoch);
}

struct horizons horizons_inferred(const struct header_writer *writers, unsigned count)
{
    const uint64_t oldest = count == HEADER_WRITERS_MAX ? writers[count - 1].generation : 0;

    return oldest ? (struct horizons){oldest - 1, oldest - 1} : (struct horizons){0};
}

static int decode_preamble(struct reader *in, struct header *out, bool *has_marks)
{
    struct span found;
    uint16_t version;
    uint32_t features;
    uint32_t block_bytes;

    TRY(reader_span(in, sizeof magic, &found));
    if (!span_equal(found, span_of(magic, sizeof magic)))
        return -EBADMSG;
    TRY(reader_u16(in, &version));
    TRY(reader_u32(in, &features));
    TRY(reader_u32(in, &block_bytes));
    if (version != HEADER_VERSION || (features & ~FEATURES_KNOWN) || block_bytes != BLOCK_BYTES)
        return -EPROTONOSUPPORT;
    *has_marks = features & FEATURE_SEAL_MARKS;
    out->has_lineage = features & FEATURE_LINEAGE;
    out->has_sealed_ranges = features & FEATURE_SEALED_RANGES;
    out->has_compressed_runs = features & FEATURE_COMPRESSED_RUNS;
    return 0;
}

static int decode_keys(struct reader *in, struct header *out)
{
    TRY(reader_u8(in, &out->key_count));
    if (out->key_count < 1 || out->key_count > HEADER_KEYS_MAX)
        return -EBADMSG;
    for (struct header_key *key = out->keys; key < out->keys + out->key_count; key++) {
        TRY(reader_u8(in, &key->index));
        key->is_bound = key->index & KEY_BOUND;
        key->index &= ~KEY_BOUND;
        TRY(reader_u32(in, &key->epoch));
        TRY(reader_u64(in, &key->uses));
        TRY(reader_u64(in, &key->live));
        TRY(reader_copy(in, key->wrapped, sizeof key->wrapped));
        /* Or someone who was removed could have a key of a later epoch used as they choose. */
        if (key->epoch > out->epoch)
            return -EBADMSG;
    }
    return 0;
}

static int decode_writers(struct reader *in, struct header *out)
{
    TRY(reader_u8(in, &out->writer_count));
    if (out->writer_count < 1 || out->writer_count > HEADER_WRITERS_MAX)
        return -EBADMSG;
    for (unsigned i = 0; i < out->writer_count; i++) {
        TRY(reader_u64(in, &out->writers[i].id));
        TRY(reader_u64(in, &out->writers[i].generation));
    }
    if (!out->has_lineage) {
        out->horizons = horizons_inferred(out->writers, out->writer_count);
        return 0;
    }
    TRY(reader_u8(in, &out->settled));
    TRY(reader_u64(in, &out->horizons.any));
    TRY(reader_u64(in, &out->horizons.unsettled));
    return ledger_head_decode(in, &out->head);
}

int header_decode(struct span stored, struct header *out, struct span *sealed)
{
    struct reader in = reader_of(stored);
    bool has_marks;

    memset(out, 0, sizeof *out);
    if (stored.size > HEADER_BYTES_MAX)
        return -EBADMSG;
    TRY(decode_preamble(&in, out, &has_marks));
    TRY(reader_u8(&in, &out->suite));
    TRY(reader_u32(&in, &out->epoch));
    TRY(reader_copy(&in, out->volume_id, sizeof out->volume_id));
    TRY(reader_copy(&in, out->object_id, sizeof out->object_id));
    TRY(reader_name(&in, out->principal));
    TRY(reader_u64(&in, &out->generation));
    TRY(reader_u64(&in, &out->blocks));
    TRY(reader_u32(&in, &out->spill_bytes));
    if (out->blocks > BLOCKS_MAX || out->spill_bytes > SPILL_BYTES_MAX)
        return -EBADMSG;
    TRY(reader_copy(&in, out->spill_digest, out->spill_bytes ? DIGEST_BYTES : 0));
    TRY(decode_keys(&in, out));
    TRY(decode_writers(&in, out));
    TRY(has_marks ? seal_marks_decode(&in, &out->seals) : 0);
    TRY(reader_copy(&in, out->top, (size_t)layout_top_count(out->blocks) * ENTRY_BYTES));
    *sealed = in.rest;
    return sealed->size < SEAL_OVERHEAD_BYTES ? -EBADMSG : 0;
}

void header_encode(struct writer *out, const struct header *header)
{
    writer_copy(out, magic, sizeof magic);
    writer_u16(out, HEADER_VERSION);
    writer_u32(out, (header->has_sealed_ranges ? FEATURE_SEALED_RANGES : 0) |
                        (header->has_lineage ? FEATURE_LINEAGE : 0) |
                        (header->has_compressed_runs ? FEATURE_COMPRESSED_RUNS : 0) |
                        (header->seals.count ? FEATURE_SEAL_MARKS : 0));
    writer_u32(out, BLOCK_BYTES);
    writer_u8(out, header->suite);
    writer_u32(out, header->epoch);
    writer_copy(out, header->volume_id, sizeof header->volume_id);
    writer_copy(out, header->object_id, sizeof header->object_id);
    writer_name(out, header->principal);
    writer_u64(out, header->generation);
    writer_u64(out, header->blocks);
    writer_u32(out, header->spill_bytes);
    writer_copy(out, header->spill_digest, header->spill_bytes ? DIGEST_BYTES : 0);
    writer_u8(out, header->key_count);
    for (const struct header_key *key = header->keys; key < header->keys + header->key_count;
         key++) {
        writer_u8(out, key->index | (key->is_bound ? KEY_BOUND : 0));
        writer_u32(out, key->epoch);
        writer_u64(out, key->uses);
        writer_u64(out, key->live);
        writer_copy(out, key->wrapped, sizeof key->wrapped);
    }
    writer_u8(out, header->writer_count);
    for (unsigned i = 0; i < header->writer_count; i++) {
        writer_u64(out, header->writers[i].id);
        writer_u64(out, header->writers[i].generation);
    }
    if (header->has_lineage) {
        writer_u8(out, header->settled);
        writer_u64(out, header->horizons.any);
        writer_u64(out, header->horizons.unsettled);
        ledger_head_encode(out, header->head);
    }
    if (header->seals.count)
        seal_marks_encode(out, &header->seals);
    writer_copy(out, header->top, (size_t)layout_top_count(header->blocks) * ENTRY_BYTES);
}

bool header_same_key(const struct header_key *a, const struct header_key *b)
{
    return a->index == b->index && a->is_bound == b->is_bound && a->epoch == b->epoch &&
           memcmp(a->wrapped, b->wrapped, WRAPPED_KEY_BYTES) == 0;
}

bool header_same_body(const struct header *a, const struct header *b)
{
    if (a->blocks != b->blocks || a->spill_bytes != b->spill_bytes ||
        a->key_count != b->key_count || a->has_sealed_ranges != b->has_sealed_ranges ||
        a->has_compressed_runs != b->has_compressed_runs || !seal_marks_equal(&a->seals, &b->seals))
        return false;
    for (unsigned i = 0; i < a->key_count; i++)
        if (!header_same_key(&a->keys[i], &b->keys[i]))
            return false;
    return memcmp(a->spill_digest, b->spill_digest, DIGEST_BYTES) == 0 &&
           memcmp(a->top, b->top, sizeof a->top) == 0;
}

unsigned header_keys_max(const struct header *header)
{
    const unsigned more = MAX(header->seals.count - MARKS_BESIDE_ALL_KEYS, 0);

    return HEADER_KEYS_MAX - howmany(more * SEAL_MARK_BYTES, KEY_ROW_BYTES);
}

const struct header_key *header_find_key(const struct header *header, unsigned index)
{
    for (unsigned i = 0; i < header->key_count; i++)
        if (header->keys[i].index == index)
            return &header->keys[i];
    return NULL;
}

uint32_t header_oldest_epoch(const struct header *header)
{
    uint32_t oldest = header->epoch;

    for (unsigned i = 0; i < header->key_count; i++)
        if (header->keys[i].epoch < oldest)
            oldest = header->keys[i].epoch;
    return oldest;
}
