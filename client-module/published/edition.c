#include "client-module/published/edition.h"

#include "format/digest.h"
#include "keymgmt/held_record.h"
#include "object/freshness.h"

#include <string.h>

int edition_parse(struct span stored, struct edition **out)
{
    AUTO(edition_release) struct edition *edition = calloc(1, sizeof *edition);

    if (!edition)
        return -ENOMEM;
    edition->references = 1;
    if (stored.data) {
        edition->stored = malloc(stored.size + 1);
        if (!edition->stored)
            return -ENOMEM;
        memcpy(edition->stored, stored.data, stored.size);
        edition->size = stored.size;
        TRY(published_index_decode(span_of(edition->stored, stored.size), &edition->index));
        TRY(era_decode(&edition->index, &edition->era));
        TRY(digest_of(stored, edition->digest));
    }
    edition->segments = calloc(edition->index.segment_count + 1, sizeof(struct segment *));
    if (!edition->segments)
        return -ENOMEM;
    *out = TAKE(edition);
    return 0;
}

static int check_record(const struct edition *edition, const struct keyring *keyring)
{
    SCOPED(held_record_clear) struct held_record held = {0};
    const struct record_summary summary = keyring_summary(keyring);

    if (record_mark_is(&edition->index.record, &summary) && !edition->era.start)
        return 0;
    TRY(held_record_of(keyring, &held));
    if (!record_follows_mark(&held.record, &edition->index.record))
        return VERDICT_FORK;
    return !edition->era.start || record_follows_mark(&held.record, &edition->era.record)
               ? 0
               : VERDICT_DAMAGED;
}

int edition_authenticate(const struct edition *edition, const struct keyring *keyring)
{
    const struct published_index *index = &edition->index;
    const size_t size = edition->size - DIGEST_BYTES;
    uint8_t mac[DIGEST_BYTES];

    if (!edition->stored)
        return 0;
    if (memcmp(index->volume_id, keyring_facts(keyring).volume_id, VOLUME_ID_BYTES) != 0)
        return VERDICT_DAMAGED;
    if (index->record.serial > keyring_facts(keyring).serial)
        TRY(keyring_refresh(keyring));
    const struct volume_facts facts = keyring_facts(keyring);

    /* Then the record lacks the key that would tell a forgery. */
    if (index->record.epoch > facts.epoch)
        return index->record.serial > facts.serial ? VERDICT_ROLLBACK : VERDICT_DAMAGED;
    TRY(keyring_authenticate(keyring, index->record.epoch, span_of(edition->stored, size), mac));
    if (!digest_equal(mac, edition->stored + size, DIGEST_BYTES))
        return VERDICT_DAMAGED;
    return index->record.serial > facts.serial ? VERDICT_ROLLBACK : check_record(edition, keyring);
}

/* One that was published under the record has replaced its head, which may have been nonsense. */
int edition_judge_record(const struct edition *edition, const struct record_summary *record)
{
    return edition->index.record.serial >= record->serial
               ? VERDICT_SOUND
               : freshness_judge_head(&edition->index, record->head);
}

struct edition *edition_hold(struct edition *edition)
{
    edition->references++;
    return edition;
}

void edition_release(struct edition *edition)
{
    if (--edition->references)
        return;
    for (unsigned i = 0; edition->segments && i < edition->index.segment_count; i++)
        if (edition->segments[i])
            segment_release(edition->segments[i]);
    free(edition->segments);
    free(edition->stored);
    free(edition);
}

static bool is_same_name(const struct segment_name *a, const struct segment_name *b)
{
    return a->count == b->count && memcmp(a->digest, b->digest, DIGEST_BYTES) == 0;
}

/* Most keep their order, so each search starts where the last one ended. */
void edition_share(struct edition *edition, const struct edition *other)
{
    const unsigned count = other->index.segment_count;

    for (unsigned i = 0, at = 0; i < edition->index.segment_count; i++)
        for (unsigned tries = 0; tries < count && !edition->segments[i];
             tries++, at = (at + 1) % count)
            if (other->segments[at] &&
                is_same_name(&other->index.segments[at], &edition->index.segments[i]))
                edition->segments[i] = segment_hold(other->segments[at]);
}

int edition_complete(struct edition *edition)
{
    const struct published_index *index = &edition->index;

    for (const struct published_run *run = index->runs; run < index->runs + index->run_count; run++)
        for (unsigned i = run->first + 1; i < run->first + run->count; i++)
            if (memcmp(segment_last_id(edition->segments[i - 1]),
                       segment_first_id(edition->segments[i]), OBJECT_ID_BYTES) >= 0)
                return VERDICT_DAMAGED;
    edition->is_whole = true;
    return 0;
}

static int place_in(const void *id, const void *element)
{
    const struct segment *segment = *(struct segment *const *)element;

    if (memcmp(id, segment_first_id(segment), OBJECT_ID_BYTES) < 0)
        return -1;
    return memcmp(id, segment_last_id(segment), OBJECT_ID_BYTES) > 0;
}

int edition_find(const struct edition *edition, const uint8_t id[OBJECT_ID_BYTES],
                 struct published_entry *out)
{
    const struct published_index *index = &edition->index;

    *out = published_search(index->entries, id);
    for (const struct published_run *run = index->runs; run < index->runs + index->run_count;
         run++) {
        struct segment **found = bsearch(id, edition->segments + run->first, run->count,
                                         sizeof(struct segment *), place_in);
        struct published_entry entry = {0};

        TRY(found ? segment_find(*found, id, &entry) : 0);
        if (published_supersedes(&entry, out))
            *out = entry;
    }
    return 0;
}
