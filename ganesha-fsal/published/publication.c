#include "ganesha-fsal/published/publication.h"

#include "format/digest.h"
#include "ganesha-fsal/journal/journal.h"
#include "ganesha-fsal/published/folder.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/rights/role.h"
#include "ganesha-fsal/transaction/transaction.h"
#include "ganesha-fsal/usage/counts.h"
#include "keymgmt/era.h"

enum {
    /* A file costs its volume a block, and so leaves room for its entry four times over. */
    QUOTA_SHARE = 16,
    ROOM_BYTES_MIN = 2 << 20,
    /* A new era moves the index's own entries to a segment, whatever little it takes out. */
    ERA_SLACK_BYTES = 8 * BLOCK_BYTES,
    STRAY_SECONDS = 3600,
    STRAY_SECONDS_WHEN_FULL = 60,
};

struct publication {
    struct span bytes;
    struct folder folder;

    uint8_t *old_bytes;
    uint8_t old_digest[DIGEST_BYTES]; /* zeros if there is no index */
    struct published_index *old;      /* zeros if there is none, or it is damaged */
    struct published_index *new;
};

static void publication_clear(struct publication *work)
{
    folder_close(&work->folder);
    gsh_free(work->old_bytes);
    gsh_free(work->old);
    gsh_free(work->new);
}

static int read_old(struct publication *work)
{
    size_t size = INDEX_BYTES_MAX + 1;

    work->old_bytes = gsh_malloc(size);
    work->old = gsh_calloc(1, sizeof *work->old);
    int result = folder_read(&work->folder, PUBLISHED_INDEX_NAME, work->old_bytes, &size);

    if (result < 0)
        return result == -ENOENT ? 0 : result;
    TRY(digest_of(span_of(work->old_bytes, size), work->old_digest));
    result = published_index_decode(span_of(work->old_bytes, size), work->old);
    if (result < 0)
        memset(work->old, 0, sizeof *work->old);
    return result == -EPROTONOSUPPORT ? -ENOTSUP : 0;
}

static int begin(struct handle *volume, struct publication *work)
{
    struct transaction *transaction;

    TRY(transaction_current(&transaction));
    transaction->committed = true;
    if (transaction->object_count || transaction->created || !transaction->record_size)
        return -EINVAL;
    work->bytes = span_of(transaction->record, transaction->record_size);
    TRY(reserved_check_volume(volume));
    TRY(role_require(ROLE_CONTRIBUTOR));
    TRY(request_confirm_role());
    TRY(journal_check(journal_current()));
    TRY(folder_open(volume, &work->folder));
    return read_old(work);
}

int publication_check_head(struct handle *volume, struct ledger_head head)
{
    SCOPED(publication_clear) struct publication work = {0};

    TRY(folder_open(volume, &work.folder));
    TRY(read_old(&work));
    return published_index_includes(work.old, head) ? 0 : -EINVAL;
}

/* What its segments take, as folder_measure counts. */
static uint64_t size_of(const struct published_index *index)
{
    uint64_t blocks = 0;

    for (unsigned i = 0; i < index->segment_count; i++)
        blocks += layout_blocks_for((uint64_t)index->segments[i].count * PUBLISHED_ENTRY_BYTES) + 1;
    return blocks * BLOCK_BYTES;
}

/* One that is too large already can still be replaced. */
static uint64_t room_of(const struct publication *work, int64_t quota)
{
    return MAX((uint64_t)MAX(quota / QUOTA_SHARE, ROOM_BYTES_MIN), size_of(work->old));
}

/* Whatever shrinks it is sent before the old segments go, and so has room of its own. */
static int check_room(struct publication *work, int64_t quota)
{
    const uint64_t room = size_of(work->old) + room_of(work, quota) + INDEX_BYTES_MAX;
    uint64_t used;

    TRY(folder_measure(&work->folder, &used));
    if (used + work->bytes.size <= room)
        return 0;
    TRY(folder_sweep(&work->folder, work->old, work->old, STRAY_SECONDS_WHEN_FULL));
    TRY(folder_measure(&work->folder, &used));
    return used + work->bytes.size <= room ? 0 : -EDQUOT;
}

int publication_add_segment(struct handle *volume)
{
    SCOPED(publication_clear) struct publication work = {0};
    char name[SEGMENT_NAME_BYTES];
    uint8_t digest[DIGEST_BYTES];
    int64_t quota;

    TRY(begin(volume, &work));
    if (work.bytes.size > SEGMENT_BYTES_MAX || published_check_entries(work.bytes) < 0)
        return -EINVAL;
    TRY(counts_read_quota(volume, &quota));
    if (quota != QUOTA_NONE)
        TRY(check_room(&work, quota));
    TRY(digest_of(work.bytes, digest));
    segment_spell(digest, name);
    return folder_put_segment(&work.folder, name, work.bytes);
}

static int check_record(struct handle *volume, const struct published_index *index)
{
    AUTO(handle_release) struct handle *file = NULL;
    AUTO_FREE uint8_t *bytes = gsh_malloc(RECORD_BYTES_MAX);
    size_t size = RECORD_BYTES_MAX;
    struct record_summary summary;
    AS_SERVER;

    TRY(below_read_file(volume, VOLUME_RECORD_NAME, &file, bytes, &size));
    if (record_verify(span_of(bytes, size), &summary) < 0)
        return -EIO;
    if (memcmp(summary.volume_id, index->volume_id, VOLUME_ID_BYTES) != 0)
        return -EINVAL;
    return record_mark_is(&index->record, &summary) ? 0 : -ENXIO;
}

static int check_new_era(const struct publication *work)
{
    const struct published_index *new = work->new;
    struct era era;

    if (era_decode(new, &era) < 0 || era.start != new->position || era.start <= work->old->position)
        return -EPERM;
    return memcmp(era.record.admin_key, new->record.admin_key, PUBLIC_KEY_BYTES) == 0 ? 0 : -EPERM;
}

static bool is_same_machine(const struct published_machine *a, const struct published_machine *b)
{
    return a->id == b->id && a->position == b->position && a->time == b->time &&
           a->author == b->author;
}

/* It changes the old index's list of machines. */
static int check_next(struct publication *work)
{
    struct published_index *old = work->old;
    const struct published_index *new = work->new;

    if (!old->position && !bytes_are_zero(work->old_digest, DIGEST_BYTES))
        return -EPERM;
    if (new->position != old->position + 1 || new->era_start != old->era_start)
        return -EINVAL;
    published_index_advance(old, new->machines[0]);
    if (new->machine_count != old->machine_count ||
        new->forgotten_position != old->forgotten_position)
        return -EINVAL;
    for (unsigned i = 0; i < new->machine_count; i++)
        if (!is_same_machine(&new->machines[i], &old->machines[i]))
            return -EINVAL;
    return 0;
}

static int check_author(const struct published_index *index)
{
    struct request *request;
    uint32_t author;

    TRY(request_current(&request));
    TRY(published_author_of(request->principal, &author));
    return index->machines[0].author == author ? 0 : -EPERM;
}

int publication_replace_index(struct handle *volume, struct span expected)
{
    SCOPED(publication_clear) struct publication work = {0};
    int64_t quota;

    TRY(begin(volume, &work));
    if (!span_equal(expected, span_of(work.old_digest, DIGEST_BYTES)))
        return -ECONFLICT;
    work.new = gsh_malloc(sizeof *work.new);
    const int result = published_index_decode(work.bytes, work.new);

    if (result < 0)
        return result == -EPROTONOSUPPORT ? -ENOTSUP : -EINVAL;
    TRY(check_author(work.new));
    TRY(check_record(volume, work.new));
    TRY(span_equal(work.new->era, work.old->era) ? check_next(&work) : check_new_era(&work));
    TRY(folder_check(&work.folder, work.new));
    TRY(counts_read_quota(volume, &quota));
    const uint64_t slack = work.new->era_start == work.new->position ? ERA_SLACK_BYTES : 0;

    if (quota != QUOTA_NONE && size_of(work.new) > room_of(&work, quota) + slack)
        return -EDQUOT;
    TRY(folder_put_index(&work.folder, work.bytes));
    if (folder_sweep(&work.folder, work.new, work.old, STRAY_SECONDS) < 0)
        LogWarn(COMPONENT_FSAL, "cannot tidy a published ledger; its next update will");
    return 0;
}
