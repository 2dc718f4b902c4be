#include "client-module/published/revision.h"

#include "client-module/published/merge.h"
#include "format/digest.h"

#include <string.h>
#include <sys/param.h>
#include <time.h>

enum {
    /* A run takes in the next larger one unless that is so many times its size. */
    GROWTH = 4,
    HURRIED_ENTRIES_MAX = 4 * SEGMENT_ENTRIES_MAX,
    RUNS_THAT_CANNOT_WAIT = 16,
};

void ledger_revision_clear(struct ledger_revision *revision)
{
    while (revision->run_count)
        segment_release(revision->run[--revision->run_count]);
    free(TAKE(revision->run));
    edition_release_scoped(&revision->base);
    revision->base = NULL;
    revision->entries_size = 0;
}

static size_t entries_in(const struct published_index *index, unsigned run)
{
    size_t count = 0;

    for (unsigned i = 0; i < index->runs[run].count; i++)
        count += index->segments[index->runs[run].first + i].count;
    return count;
}

static uint64_t choose_runs(const struct ledger_revision *revision, size_t count)
{
    const struct published_index *index = &revision->base->index;
    uint64_t chosen = 0;

    if (revision->drops)
        return UINT64_MAX;
    for (unsigned left = index->run_count; left && count > INDEX_ENTRIES_MAX; left--) {
        size_t least = SIZE_MAX;
        unsigned smallest = 0;

        for (unsigned i = 0; i < index->run_count; i++)
            if (!(chosen >> i & 1) && entries_in(index, i) < least)
                least = entries_in(index, smallest = i);
        if (left < RUNS_THAT_CANNOT_WAIT &&
            (least > GROWTH * count ||
             (revision->is_hurried && least + count > HURRIED_ENTRIES_MAX)))
            break;
        chosen |= UINT64_C(1) << smallest;
        count += least;
    }
    return chosen;
}

static bool drops(const struct published_entry *entry, void *context)
{
    const struct ledger_revision *revision = context;

    return revision->drops && revision->drops(entry, revision->context);
}

static int emit(struct span entries, void *context)
{
    struct ledger_revision *revision = context;
    struct segment_name name = {.count = entries.size / PUBLISHED_ENTRY_BYTES};

    if (!revision->run_count && name.count <= INDEX_ENTRIES_MAX) {
        memcpy(revision->entries, entries.data, entries.size);
        revision->entries_size = entries.size;
        return 0;
    }
    if (revision->published->is_leaving && !revision->is_hurried)
        return -EINTR;
    if (revision->run_count == INDEX_SEGMENTS_MAX)
        return -EFBIG;
    struct segment **run =
        reallocarray(revision->run, revision->run_count + 1, sizeof(struct segment *));

    if (!run)
        return -ENOMEM;
    revision->run = run;
    TRY(digest_of(entries, name.digest));
    TRY(remote_store_segment(revision->published->remote, entries));
    TRY(segment_new(&name, entries, revision->published->cache, &run[revision->run_count]));
    revision->run_count++;
    return 0;
}

int ledger_revision_merge(struct ledger_revision *revision, struct edition *base,
                          struct span entries)
{
    ledger_revision_clear(revision);
    revision->base = edition_hold(base);
    revision->merged_runs =
        choose_runs(revision, (base->index.entries.size + entries.size) / PUBLISHED_ENTRY_BYTES);
    return merge_run(&(struct merge){base, revision->merged_runs, entries, drops, emit, revision});
}

static bool has_merged(const struct ledger_revision *revision, const struct segment_name *names,
                       unsigned count)
{
    const struct published_index *base = &revision->base->index;

    for (unsigned i = 0; i < base->run_count; i++)
        if ((revision->merged_runs >> i & 1) && base->runs[i].count == count &&
            memcmp(&base->segments[base->runs[i].first], names, count * sizeof *names) == 0)
            return true;
    return false;
}

static struct segment_name *add_run(struct published_index *index, unsigned count)
{
    if (index->run_count == INDEX_RUNS_MAX || index->segment_count + count > INDEX_SEGMENTS_MAX)
        return NULL;
    index->runs[index->run_count++] = (struct published_run){index->segment_count, count};
    index->segment_count += count;
    return &index->segments[index->segment_count - count];
}

/* The runs are a set, so a merge counts whatever others have done since it began. */
static int list_runs(const struct ledger_revision *revision, const struct published_index *latest,
                     struct published_index *out)
{
    struct segment_name *names;

    out->run_count = out->segment_count = 0;
    for (const struct published_run *run = latest->runs; run < latest->runs + latest->run_count;
         run++) {
        if (has_merged(revision, &latest->segments[run->first], run->count))
            continue;
        TRY((names = add_run(out, run->count)) ? 0 : -EFBIG);
        memcpy(names, &latest->segments[run->first], run->count * sizeof *names);
    }
    if (!revision->run_count)
        return 0;
    TRY((names = add_run(out, revision->run_count)) ? 0 : -EFBIG);
    for (unsigned i = 0; i < revision->run_count; i++)
        names[i] = *segment_name_of(revision->run[i]);
    return 0;
}

/* Those that have come since the merge began. */
static void list_late_entries(struct ledger_revision *revision, struct span latest)
{
    struct writer out = writer_of(revision->entries, sizeof revision->entries);

    for (size_t i = 0; i < latest.size / PUBLISHED_ENTRY_BYTES; i++) {
        const struct published_entry entry = published_entry_at(latest, i);
        const struct published_entry merged =
            published_search(revision->base->index.entries, entry.id);

        if (published_supersedes(&entry, &merged))
            published_entry_encode(&out, &entry);
    }
    revision->entries_size = out.size;
}

static void list_undone(const struct ledger_revision *revision, struct published_index *out)
{
    struct published *published = revision->published;
    WITH_LOCK(&published->lock);

    out->undone_count = 0;
    for (unsigned i = 0; i < published->undone_count; i++) {
        struct undone_removal removal = published->undone[i];

        if (removal.author && removal.author == revision->silenced)
            continue;
        removal.author = removal.author ?: revision->author;
        out->undone[out->undone_count++] = removal;
    }
}

static int compose(struct ledger_revision *revision, const struct edition *latest,
                   struct published_index *index)
{
    const struct record_summary record = keyring_summary(revision->published->keyring);

    *index = latest->index;
    memcpy(index->volume_id, record.volume_id, VOLUME_ID_BYTES);
    index->record = record_mark_of(&record);
    if (revision->era.size) {
        index->era = revision->era;
        index->era_start = revision->era_start;
    }
    published_index_advance(index,
                            (struct published_machine){revision->published->machine,
                                                       MAX(index->position + 1, index->era_start),
                                                       time(NULL), revision->author});
    if (revision->run_count)
        list_late_entries(revision, latest->index.entries);
    index->entries = span_of(revision->entries, revision->entries_size);
    list_undone(revision, index);
    return list_runs(revision, &latest->index, index);
}

static int seal(const struct keyring *keyring, const struct published_index *index,
                struct edition **out)
{
    AUTO_FREE uint8_t *bytes = malloc(INDEX_BYTES_MAX);
    struct writer stored = writer_of(bytes, INDEX_BYTES_MAX);
    uint8_t mac[DIGEST_BYTES];

    if (!bytes)
        return -ENOMEM;
    published_index_encode(&stored, index);
    TRY(keyring_authenticate(keyring, index->record.epoch, writer_span(&stored), mac));
    writer_copy(&stored, mac, sizeof mac);
    TRY(writer_end(&stored));
    return edition_parse(writer_span(&stored), out);
}

int ledger_revision_store(struct ledger_revision *revision, const struct edition *latest,
                          const uint8_t replaces[DIGEST_BYTES], uint64_t *position)
{
    struct published *published = revision->published;
    AUTO_FREE struct published_index *index = malloc(sizeof *index);
    AUTO(edition_release) struct edition *next = NULL;

    TRY(index ? compose(revision, latest, index) : -ENOMEM);
    TRY(seal(published->keyring, index, &next));
    const int result =
        remote_store_index(published->remote, span_of(next->stored, next->size), replaces);

    if (result == -ENXIO) {
        TRY(keyring_refresh(published->keyring));
        const struct record_summary record = keyring_summary(published->keyring);

        return record_mark_is(&index->record, &record) ? result : NFS_CONFLICT;
    }
    TRY(result);
    *position = index->position;
    for (unsigned i = 0; i < revision->run_count; i++)
        next->segments[index->segment_count - revision->run_count + i] =
            segment_hold(revision->run[i]);
    edition_share(next, latest);
    if (latest->is_whole)
        TRY(edition_complete(next));
    return published_take_up(published, next);
}
