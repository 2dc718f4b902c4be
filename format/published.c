#include "format/published.h"

#include "common/text.h"
#include "format/digest.h"

#include <assert.h>
#include <string.h>
#include <sys/param.h>

#define INDEX_MAGIC "RTNFSPUB"

enum {
    INDEX_VERSION = 1
};

static_assert(1024 + INDEX_ERA_BYTES_MAX + INDEX_MACHINES_MAX * 28 + INDEX_UNDONE_MAX * 40 +
                      INDEX_SEGMENTS_MAX * 34 + INDEX_ENTRIES_MAX * PUBLISHED_ENTRY_BYTES <=
                  INDEX_BYTES_MAX,
              "an index with every list full can be stored");

bool published_is_name(const char *name)
{
    return strncmp(name, PUBLISHED_NAME, strlen(PUBLISHED_NAME)) == 0;
}

int published_author_of(const char *principal, uint32_t *out)
{
    uint8_t digest[DIGEST_BYTES] = {0};
    struct reader in = reader_of(span_of(digest, sizeof digest));

    TRY(digest_of(span_of_text(principal), digest));
    return reader_u32(&in, out);
}

void published_entry_encode(struct writer *out, const struct published_entry *entry)
{
    writer_copy(out, entry->id, sizeof entry->id);
    writer_copy(out, entry->digest, sizeof entry->digest);
    writer_u64(out, entry->generation);
    writer_u64(out, entry->writer);
    writer_u32(out, entry->author);
    writer_u16(out, entry->epoch);
    writer_u8(out, entry->flags);
}

static int decode_entry(struct reader *in, struct published_entry *out)
{
    TRY(reader_copy(in, out->id, sizeof out->id));
    TRY(reader_copy(in, out->digest, sizeof out->digest));
    TRY(reader_u64(in, &out->generation));
    TRY(reader_u64(in, &out->writer));
    TRY(reader_u32(in, &out->author));
    TRY(reader_u16(in, &out->epoch));
    TRY(reader_u8(in, &out->flags));
    return out->generation && out->flags < 2 * PUBLISHED_BY_WRITER ? 0 : -EBADMSG;
}

struct published_entry published_entry_at(struct span entries, size_t index)
{
    struct reader in =
        reader_of(span_of(entries.data + index * PUBLISHED_ENTRY_BYTES, PUBLISHED_ENTRY_BYTES));
    struct published_entry entry;

    return decode_entry(&in, &entry) == 0 ? entry : (struct published_entry){0};
}

int published_check_entries(struct span entries)
{
    const uint8_t *previous = NULL;
    struct published_entry entry;

    for (struct reader in = reader_of(entries); in.rest.size;) {
        const uint8_t *id = in.rest.data;

        TRY(decode_entry(&in, &entry));
        if (previous && memcmp(previous, id, OBJECT_ID_BYTES) >= 0)
            return -EBADMSG;
        previous = id;
    }
    return 0;
}

static int compare_ids(const void *left, const void *right)
{
    return memcmp(left, right, OBJECT_ID_BYTES);
}

struct published_entry published_search(struct span entries, const uint8_t id[OBJECT_ID_BYTES])
{
    const uint8_t *found = entries.size
                               ? bsearch(id, entries.data, entries.size / PUBLISHED_ENTRY_BYTES,
                                         PUBLISHED_ENTRY_BYTES, compare_ids)
                               : NULL;

    return found ? published_entry_at(span_of(found, PUBLISHED_ENTRY_BYTES), 0)
                 : (struct published_entry){0};
}

bool published_supersedes(const struct published_entry *entry, const struct published_entry *other)
{
    if (entry->generation != other->generation)
        return entry->generation > other->generation;
    if (entry->flags != other->flags)
        return entry->flags > other->flags;
    return memcmp(entry->digest, other->digest, sizeof entry->digest) > 0;
}

void record_mark_encode(struct writer *out, const struct record_mark *mark)
{
    writer_u64(out, mark->serial);
    writer_u32(out, mark->epoch);
    writer_u32(out, mark->min_epoch);
    writer_u16(out, mark->admins);
    writer_copy(out, mark->admin_key, sizeof mark->admin_key);
    writer_copy(out, mark->digest, sizeof mark->digest);
}

int record_mark_decode(struct reader *in, struct record_mark *out)
{
    TRY(reader_u64(in, &out->serial));
    TRY(reader_u32(in, &out->epoch));
    TRY(reader_u32(in, &out->min_epoch));
    TRY(reader_u16(in, &out->admins));
    TRY(reader_copy(in, out->admin_key, sizeof out->admin_key));
    TRY(reader_copy(in, out->digest, sizeof out->digest));
    return out->epoch && out->epoch <= UINT16_MAX ? 0 : -EBADMSG;
}

void segment_spell(const uint8_t digest[DIGEST_BYTES], char out[SEGMENT_NAME_BYTES])
{
    text_hex(digest, DIGEST_BYTES, stpcpy(out, PUBLISHED_NAME "."));
}

int segment_unspell(const char *name, uint8_t digest[DIGEST_BYTES])
{
    if (!published_is_name(name) || name[strlen(PUBLISHED_NAME)] != '.')
        return -EINVAL;
    return text_unhex(name + strlen(PUBLISHED_NAME "."), digest, DIGEST_BYTES);
}

static int decode_count(struct reader *in, unsigned least, unsigned most, uint16_t *out)
{
    TRY(reader_u16(in, out));
    return *out >= least && *out <= most ? 0 : -EBADMSG;
}

static int decode_machines(struct reader *in, struct published_index *out)
{
    uint64_t later = out->position;

    TRY(decode_count(in, 1, INDEX_MACHINES_MAX, &out->machine_count));
    for (unsigned i = 0; i < out->machine_count; i++) {
        struct published_machine *machine = &out->machines[i];

        TRY(reader_u64(in, &machine->id));
        TRY(reader_u64(in, &machine->position));
        TRY(reader_u64(in, &machine->time));
        TRY(reader_u32(in, &machine->author));
        if (i ? machine->position >= later : machine->position != later)
            return -EBADMSG;
        later = machine->position;
    }
    TRY(reader_u64(in, &out->forgotten_position));
    return out->forgotten_position < later ? 0 : -EBADMSG;
}

static int decode_undone(struct reader *in, struct published_index *out)
{
    TRY(decode_count(in, 0, INDEX_UNDONE_MAX, &out->undone_count));
    for (struct undone_removal *each = out->undone; each < out->undone + out->undone_count;
         each++) {
        TRY(reader_copy(in, each->public_key, sizeof each->public_key));
        TRY(reader_u32(in, &each->epoch));
        TRY(reader_u32(in, &each->author));
    }
    return 0;
}

static int decode_runs(struct reader *in, struct published_index *out)
{
    out->segment_count = 0;
    TRY(decode_count(in, 0, INDEX_RUNS_MAX, &out->run_count));
    for (struct published_run *run = out->runs; run < out->runs + out->run_count; run++) {
        run->first = out->segment_count;
        TRY(decode_count(in, 1, INDEX_SEGMENTS_MAX - run->first, &run->count));
        for (; out->segment_count < run->first + run->count; out->segment_count++) {
            struct segment_name *name = &out->segments[out->segment_count];

            TRY(reader_copy(in, name->digest, sizeof name->digest));
            TRY(decode_count(in, 1, SEGMENT_ENTRIES_MAX, &name->count));
        }
    }
    return 0;
}

static int decode_era(struct reader *in, struct published_index *out)
{
    TRY(reader_u64(in, &out->era_start));
    TRY(reader_opaque(in, INDEX_ERA_BYTES_MAX, &out->era));
    return out->era_start <= out->position && !out->era_start == !out->era.size ? 0 : -EBADMSG;
}

int published_index_decode(struct span stored, struct published_index *out)
{
    struct reader in = reader_of(stored);
    struct span part;
    uint16_t version;

    TRY(reader_span(&in, strlen(INDEX_MAGIC), &part));
    TRY(reader_u16(&in, &version));
    if (!span_equal(part, span_of_text(INDEX_MAGIC)) || !version)
        return -EBADMSG;
    if (version > INDEX_VERSION)
        return -EPROTONOSUPPORT;
    TRY(reader_u64(&in, &out->position));
    TRY(reader_copy(&in, out->volume_id, sizeof out->volume_id));
    TRY(record_mark_decode(&in, &out->record));
    TRY(decode_era(&in, out));
    TRY(decode_machines(&in, out));
    TRY(decode_undone(&in, out));
    TRY(decode_runs(&in, out));
    TRY(reader_opaque(&in, (size_t)INDEX_ENTRIES_MAX * PUBLISHED_ENTRY_BYTES, &out->entries));
    TRY(published_check_entries(out->entries));
    TRY(reader_span(&in, DIGEST_BYTES, &part));
    return out->position <= INT64_MAX ? reader_end(&in) : -EBADMSG;
}

void published_index_encode(struct writer *out, const struct published_index *index)
{
    writer_copy(out, INDEX_MAGIC, strlen(INDEX_MAGIC));
    writer_u16(out, INDEX_VERSION);
    writer_u64(out, index->position);
    writer_copy(out, index->volume_id, sizeof index->volume_id);
    record_mark_encode(out, &index->record);
    writer_u64(out, index->era_start);
    writer_opaque(out, index->era);
    writer_u16(out, index->machine_count);
    for (unsigned i = 0; i < index->machine_count; i++) {
        writer_u64(out, index->machines[i].id);
        writer_u64(out, index->machines[i].position);
        writer_u64(out, index->machines[i].time);
        writer_u32(out, index->machines[i].author);
    }
    writer_u64(out, index->forgotten_position);
    writer_u16(out, index->undone_count);
    for (unsigned i = 0; i < index->undone_count; i++) {
        writer_copy(out, index->undone[i].public_key, sizeof index->undone[i].public_key);
        writer_u32(out, index->undone[i].epoch);
        writer_u32(out, index->undone[i].author);
    }
    writer_u16(out, index->run_count);
    for (const struct published_run *run = index->runs; run < index->runs + index->run_count;
         run++) {
        writer_u16(out, run->count);
        for (unsigned i = run->first; i < run->first + run->count; i++) {
            writer_copy(out, index->segments[i].digest, DIGEST_BYTES);
            writer_u16(out, index->segments[i].count);
        }
    }
    writer_opaque(out, index->entries);
}

bool published_index_names(const struct published_index *index, const uint8_t *digest)
{
    for (unsigned i = 0; i < index->segment_count; i++)
        if (memcmp(index->segments[i].digest, digest, DIGEST_BYTES) == 0)
            return true;
    return false;
}

const struct published_machine *published_find_machine(const struct published_index *index,
                                                       uint64_t id)
{
    for (unsigned i = 0; i < index->machine_count; i++)
        if (index->machines[i].id == id)
            return &index->machines[i];
    return NULL;
}

/*
 * A machine adds only to an index that has come from its own last one. So an index that shows that
 * machine at the head's position, or later, has come from the head.
 */
bool published_index_includes(const struct published_index *index, struct ledger_head head)
{
    const struct published_machine *machine = published_find_machine(index, head.machine);

    return head.position < index->era_start ||
           (head.epoch <= index->record.epoch &&
            head.position <= (machine ? machine->position : index->forgotten_position));
}

void published_index_advance(struct published_index *index, struct published_machine machine)
{
    const struct published_machine *old = published_find_machine(index, machine.id);
    size_t place = old ? (size_t)(old - index->machines) : index->machine_count;

    if (place == INDEX_MACHINES_MAX)
        index->forgotten_position = index->machines[--place].position;
    else if (!old)
        index->machine_count++;
    memmove(index->machines + 1, index->machines, place * sizeof machine);
    index->machines[0] = machine;
    index->position = machine.position;
}

struct ledger_head published_index_head(const struct published_index *index)
{
    return (struct ledger_head){index->position, index->machines[0].id, index->record.epoch};
}
