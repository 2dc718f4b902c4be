#include "tools/mirror/ledgers.h"

#include "client-module/published/head.h"
#include "common/descent.h"
#include "common/files.h"
#include "keymgmt/held_record.h"
#include "object/freshness.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

void ledgers_clear(struct ledgers *ledgers)
{
    edition_release_scoped(&ledgers->edition);
    free(ledgers->is_new);
}

/* Returns 1 if the copy has a sound one. */
static int read_own_record(const struct work *work, struct record_summary *out)
{
    AUTO_FREE uint8_t *bytes = NULL;
    size_t size = 0;
    const int result =
        file_read_regular(work->folder->root, VOLUME_RECORD_NAME, RECORD_BYTES_MAX, &bytes, &size);

    return result < 0 ? (result == -ENOENT ? 0 : result)
                      : record_verify(span_of(bytes, size), out) == 0;
}

int ledgers_check_volume(struct work *work, struct fault *fault)
{
    struct record_summary own;
    const int found = read_own_record(work, &own);

    TRY(found);
    TRY(record_verify(work->settings->record, &work->record));
    if (found && memcmp(own.volume_id, work->record.volume_id, VOLUME_ID_BYTES) != 0)
        return FAIL(
            fault, FAULT_INTEGRITY,
            "%.400s is a mirror of another volume; check the share's name, or name a new folder",
            work->folder->path);
    if (!found && work->folder->state.snapshot && !work->settings->accepts_restore)
        return FAIL(fault, FAULT_INTEGRITY,
                    "%.400s has lost its " VOLUME_RECORD_NAME
                    ", so nothing tells what it is a copy "
                    "of; to make it one of this volume, add --all and --accept-restore",
                    work->folder->path);
    return 0;
}

static int refuse_restore(const char *what, struct fault *fault)
{
    return FAIL(fault, FAULT_INTEGRITY,
                "%s, so the copy stays as it is, and may be the only one of some files; if the "
                "volume was restored on purpose, mirror into a new folder, or add --accept-restore",
                what);
}

static int refuse_damage(const char *what, struct fault *fault)
{
    return FAIL(fault, FAULT_INTEGRITY,
                "the server's %s is damaged, or is not the volume's latest, so the copy stays as "
                "it is; have someone with a key run 'rtnfs verify'",
                what);
}

static int check_against_keys(const struct keyring *keyring, const struct record_summary *summary)
{
    SCOPED(held_record_clear) struct held_record held = {0};

    TRY(summary->serial > keyring_facts(keyring).serial ? keyring_refresh(keyring) : 0);
    TRY(held_record_of(keyring, &held));
    return record_descends(&held.record, summary) ? 0 : VERDICT_DAMAGED;
}

/* The live one, since the server keeps a snapshot's to itself: old passphrases open that. */
static int stage_record(struct work *work, struct fault *fault)
{
    const struct mirror_settings *settings = work->settings;
    AUTO(nfs_call_free) struct nfs_call *call = NULL;
    SCOPED(record_clear) struct record record = {0};
    struct record_summary own;
    struct span stored = {0};

    TRY(work_result(remote_read_record(settings->remote, &call, &stored)));
    if (record_decode(stored, &record) < 0 || !record_descends(&record, &work->record) ||
        (settings->keyring && check_against_keys(settings->keyring, &record.summary) < 0))
        return refuse_damage("volume record", fault);
    if (!settings->accepts_restore && read_own_record(work, &own) > 0 &&
        !record_descends(&record, &own))
        return refuse_restore("the server's volume record has not come from the copy's", fault);
    /* Nothing signs the protected keys, but with a key those first ones have been seen to open. */
    if (memcmp(record.summary.digest, work->record.digest, DIGEST_BYTES) == 0)
        stored = settings->record;
    work->record = record.summary;
    return folder_write_file(work->folder->staged, VOLUME_RECORD_NAME, stored);
}

static int check_against_own(const struct work *work, int folder, struct ledgers *ledgers,
                             struct fault *fault)
{
    const struct edition *edition = ledgers->edition;
    AUTO(edition_release) struct edition *own = NULL;
    AUTO_FREE uint8_t *bytes = NULL;
    size_t size = 0;

    if (file_read_regular(folder, PUBLISHED_INDEX_NAME, INDEX_BYTES_MAX, &bytes, &size) < 0 ||
        edition_parse(span_of(bytes, size), &own) < 0)
        return 0;
    ledgers->has_new_era = edition->era.start != own->era.start;
    if (work->settings->accepts_restore)
        return 0;
    if (edition->era.restore_start != own->era.restore_start)
        return refuse_restore("the volume has been restored since the copy was made", fault);
    if (edition->index.position < own->index.position ||
        !published_index_includes(&edition->index, published_index_head(&own->index)))
        return refuse_restore("the server's published ledger has not come from the copy's", fault);
    return 0;
}

static int read_index(struct work *work, struct remote snapshot, struct edition **out,
                      struct fault *fault)
{
    const struct mirror_settings *settings = work->settings;
    AUTO(nfs_call_free) struct nfs_call *call = NULL;
    struct volume_head head;
    struct span stored = {0};
    const int result = remote_read_index(snapshot, INDEX_BYTES_MAX + 1, &call, &stored);

    TRY(result == -ENOENT || result == -ENODATA ? 0 : work_result(result));
    if (edition_parse(result < 0 ? span_of(NULL, 0) : stored, out) < 0 ||
        (settings->keyring && edition_authenticate(*out, settings->keyring) < 0) ||
        (*out)->index.record.serial > work->record.serial ||
        freshness_judge_head(&(*out)->index, settings->head) < 0)
        return refuse_damage("published ledger", fault);
    if (edition_judge_record(*out, &work->record) < 0)
        return FAIL(fault, FAULT_INTEGRITY,
                    "the volume record is later than the snapshot's published ledger, so the copy "
                    "stays as it is; run this again, and if it recurs, 'rtnfs verify'");
    if (!settings->given_head)
        return 0;
    return head_parse(settings->given_head, &head, fault)
               ?: head_check(&head, work->record.volume_id, &(*out)->index, fault);
}

static void take_segment(int folder, struct edition *edition, unsigned at)
{
    const struct segment_name *segment = &edition->index.segments[at];
    AUTO_FREE uint8_t *bytes = NULL;
    char name[SEGMENT_NAME_BYTES];
    size_t size = 0;

    segment_spell(segment->digest, name);
    if (!edition->segments[at] &&
        file_read_regular(folder, name, SEGMENT_BYTES_MAX, &bytes, &size) == 0)
        (void)!segment_new(segment, span_of(bytes, size), -1, &edition->segments[at]);
}

static int stage_segment(int own, int staged, const struct ledgers *ledgers, unsigned at)
{
    const struct segment *segment = ledgers->edition->segments[at];
    AUTO_FREE uint8_t *buffer = malloc(SEGMENT_BYTES_MAX);
    char name[SEGMENT_NAME_BYTES];
    struct span bytes;

    segment_spell(segment_name_of(segment)->digest, name);
    if (!ledgers->is_new[at])
        return linkat(own, name, staged, name, 0) && errno != EEXIST ? -errno : 0;
    TRY(buffer ? segment_read(segment, buffer, &bytes) : -ENOMEM);
    return folder_write_file(staged, name, bytes);
}

static int stage_ledger(const struct work *work, int own, const struct ledgers *ledgers)
{
    const struct edition *edition = ledgers->edition;

    TRY(folder_remove(work->folder->staged, PUBLISHED_NAME));
    if (!edition->stored)
        return 0;
    if (mkdirat(work->folder->staged, PUBLISHED_NAME, 0700))
        return -errno;
    AUTO_CLOSE int staged = directory_open_at(work->folder->staged, PUBLISHED_NAME);

    TRY(staged);
    for (unsigned i = 0; i < edition->index.segment_count; i++)
        TRY(stage_segment(own, staged, ledgers, i));
    return folder_write_file(staged, PUBLISHED_INDEX_NAME, span_of(edition->stored, edition->size));
}

int ledgers_stage(struct work *work, struct remote snapshot, struct ledgers *out,
                  struct fault *fault)
{
    AUTO_CLOSE int own = directory_open_at(work->folder->root, PUBLISHED_NAME);
    AUTO_CLOSE int left = directory_open_at(work->folder->staged, PUBLISHED_NAME);

    TRY(stage_record(work, fault));
    TRY(read_index(work, snapshot, &out->edition, fault));
    TRY(check_against_own(work, own, out, fault));
    struct edition *edition = out->edition;

    out->is_new = calloc(edition->index.segment_count + 1, sizeof *out->is_new);
    if (!out->is_new)
        return -ENOMEM;
    for (unsigned i = 0; i < edition->index.segment_count; i++) {
        take_segment(own, edition, i);
        out->is_new[i] = !edition->segments[i];
        take_segment(left, edition, i);
    }
    const int result = remote_fill(snapshot, edition, -1) ?: edition_complete(edition);

    if (result == -ENOENT || result == VERDICT_DAMAGED)
        return refuse_damage("published ledger", fault);
    return work_result(result) ?: stage_ledger(work, own, out);
}

/* Several may have an id, since clients choose them. One that is fresh will do. */
static int judge_id(struct work *work, const struct edition *edition,
                    const uint8_t id[OBJECT_ID_BYTES])
{
    AUTO(database_done) sqlite3_stmt *row = NULL;
    struct published_entry entry;
    struct spot spot = {0};

    TRY(edition_find(edition, id, &entry));
    if (!entry.generation)
        return 0;
    TRY(database_query(
        work->folder->index,
        "SELECT generation > ?2 OR digest = ?3, directory, name FROM objects INDEXED BY ids"
        " LEFT JOIN names ON object = key AND change < " REMOVED
        " WHERE id = ?1 AND (name NOT NULL OR key = zeroblob(16)) ORDER BY 1 DESC",
        VALUES(value_blob(id, OBJECT_ID_BYTES), value_number((int64_t)entry.generation),
               value_blob(entry.digest, sizeof entry.digest)),
        &row));
    const int found = database_next(row);

    if (found <= 0 || sqlite3_column_int(row, 0))
        return MIN(found, 0);
    if (sqlite3_column_bytes(row, 2))
        TRY(index_column(row, 1, &spot.directory) ?: index_column(row, 2, spot.name));
    work->doubts = true;
    return work_note(work, MIRROR_DAMAGED, &spot, "the published ledger has a later state of it");
}

static int judge_entries(struct work *work, const struct edition *edition, struct span entries)
{
    for (size_t i = 0; i < entries.size / PUBLISHED_ENTRY_BYTES; i++) {
        const struct published_entry entry = published_entry_at(entries, i);

        TRY(judge_id(work, edition, entry.id));
    }
    return 0;
}

struct judging {
    struct work *work;
    const struct edition *edition;
};

static int judge_row(sqlite3_stmt *row, void *argument)
{
    const struct judging *judging = argument;
    uint8_t id[OBJECT_ID_BYTES];

    return index_column(row, 0, id) ?: judge_id(judging->work, judging->edition, id);
}

/* An old object has been held to the old entries already. */
int ledgers_judge(struct work *work, const struct ledgers *ledgers)
{
    const struct edition *edition = ledgers->edition;
    AUTO_FREE uint8_t *buffer = malloc(SEGMENT_BYTES_MAX);
    struct span entries;

    if (!buffer)
        return -ENOMEM;
    TRY(index_each(work->folder->index, "SELECT id FROM staged CROSS JOIN objects USING (key)",
                   NULL, judge_row, &(struct judging){work, edition}));
    if (!work->folder->state.snapshot || work->checks_all)
        return 0;
    for (unsigned i = 0; i < edition->index.segment_count; i++)
        if (ledgers->is_new[i])
            TRY(segment_read(edition->segments[i], buffer, &entries)
                    ?: judge_entries(work, edition, entries));
    return judge_entries(work, edition, edition->index.entries);
}
