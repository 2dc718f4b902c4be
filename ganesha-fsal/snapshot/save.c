#include "ganesha-fsal/snapshot/save.h"

#include "common/files.h"
#include "format/layout.h"
#include "ganesha-fsal/below_xattr.h"
#include "ganesha-fsal/guard/caller_rights.h"
#include "ganesha-fsal/journal/journal.h"
#include "ganesha-fsal/rights/last_writer.h"
#include "ganesha-fsal/snapshot/note.h"
#include "ganesha-fsal/snapshot/packs.h"
#include "ganesha-fsal/usage/quota.h"

enum {
    WINDOW_PLACES = 8 * CHUNK_PLACES, /* that are read at once */
    PENDING_MAX = 2 * WINDOW_PLACES,  /* after which the volume's other updates get a turn */
    STATE_ROW_BYTES = 256,
    PLACE_ROW_BYTES = 96,
};

int save_read_note(struct subject *subject)
{
    if (!subject->has_note)
        TRY(note_read(subject->object, &subject->note));
    subject->has_note = true;
    return 0;
}

int save_begin(struct save *save)
{
    if (save->use.catalog)
        return 0;
    TRY(history_use(save->pass->history, false, &save->use));
    const struct history_facts facts = history_facts(save->pass->history);

    save->latest = facts.latest;
    save->last_number = facts.last_number;
    save->changes_before = sqlite3_total_changes(database_handle(save->use.catalog));
    save->first_slot = -1;
    return database_begin(save->use.catalog);
}

int save_is_needed(struct save *save, struct subject *subject)
{
    const object_file_type_t type = subject->object->base.type;

    if (!save->pass->latest || subject->is_made || (type != REGULAR_FILE && type != DIRECTORY))
        return 0;
    TRY(save_read_note(subject));
    if (subject->note.born >= save->pass->latest)
        return 0;
    TRY(save_begin(save));
    return subject->note.born < save->latest; /* which falls when a snapshot is deleted */
}

int save_identify(struct save *save, struct subject *subject)
{
    TRY(save_read_note(subject));
    if (subject->note.id)
        return 0;
    /* A directory can be given one by an update below it, which does not lock it. */
    TRY(note_read(subject->object, &subject->note));
    if (subject->note.id)
        return 0;
    struct past_note note = subject->note;

    TRY(random_fill(&note.id, sizeof note.id));
    note.id = (note.id & INT64_MAX) | 1;
    TRY(note_write(subject->object, note));
    subject->note = note;
    save->has_noted = true;
    return 0;
}

/* Returns 1 with the size of its body in the latest snapshot, if that has been saved. */
static int find_size(const struct save *save, const struct subject *subject, int64_t *out)
{
    return database_number(
        save->use.catalog,
        "SELECT size FROM states WHERE object = ?1 AND until >= ?2 ORDER BY until",
        VALUES(value_number(subject->note.id), value_number(save->latest)), out);
}

int save_state(struct save *save, struct subject *subject, int64_t size)
{
    struct writer_mark writer = {0};
    struct guard_subject guarded;
    struct xattr_value stored;
    struct header header;
    struct facts facts;
    struct span sealed;

    TRY(save_identify(save, subject));
    const int is_saved = find_size(save, subject, &size);

    if (is_saved)
        return MIN(is_saved, 0);
    const int result =
        subject->body ? below_xattr_get(subject->body, KEY_HEADER, &stored) : -ENODATA;

    TRY(result == -ENODATA ? 0 : result);
    const struct span bytes = span_of(stored.bytes, result < 0 ? 0 : stored.size);
    const bool is_sound = header_decode(bytes, &header, &sealed) == 0;

    TRY(is_sound ? last_writer_of(subject->body, &header, &writer) : 0);
    TRY(below_facts(subject->object, &facts));
    guard_subject_of(bytes, &guarded);
    TRY(database_run(
        save->use.catalog,
        "INSERT INTO states VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12)",
        VALUES(value_number(subject->note.id), value_number(save->latest),
               value_number(subject->note.born),
               value_number(STATE_ROW_BYTES + (int64_t)bytes.size),
               value_number(is_sound ? header_oldest_epoch(&header) : 0), value_number(size),
               value_number(facts.mode), value_number(facts.owner), value_number(facts.group),
               value_number(is_sound && subject_is_marked(subject->body, &guarded)),
               value_blob(&writer, sizeof writer), value_blob(bytes.data, bytes.size))));
    return 1;
}

/* Places that are being saved, and their bytes, which lie behind the pending blocks. */
struct window {
    uint64_t first, end;
    int64_t slots[WINDOW_PLACES]; /* from `first` on; SLOT_LIVE for one that is still to be saved */
    const uint8_t *bytes;
    bool notes_zeros;
};

static int add_chunk(struct save *save, const struct subject *subject, const struct window *window,
                     uint64_t chunk)
{
    const int64_t slot = save->first_slot + (int64_t)save->block_count;
    const uint64_t end = MIN(window->end, (chunk + 1) * CHUNK_PLACES);
    uint64_t stored = 0;
    uint64_t mask = 0;

    for (uint64_t place = MAX(window->first, chunk * CHUNK_PLACES); place < end; place++) {
        const uint8_t *bytes = window->bytes + (place - window->first) * BLOCK_BYTES;
        const uint64_t bit = UINT64_C(1) << place % CHUNK_PLACES;

        if (window->slots[place - window->first] != SLOT_LIVE)
            continue;
        if (!bytes_are_zero(bytes, BLOCK_BYTES)) {
            uint8_t *pending = save->blocks + save->block_count++ * BLOCK_BYTES;

            if (pending != bytes)
                memcpy(pending, bytes, BLOCK_BYTES);
            stored |= bit;
        }
        mask |= window->notes_zeros ? bit : stored;
    }
    if (!mask)
        return 0;
    return database_run(
        save->use.catalog, "INSERT INTO places VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)",
        VALUES(value_number(subject->note.id), value_number((int64_t)chunk),
               value_number(save->latest), value_number(subject->note.born),
               value_number(PLACE_ROW_BYTES + (int64_t)__builtin_popcountll(stored) * BLOCK_BYTES),
               value_number((int64_t)mask), value_number((int64_t)stored), value_number(slot)));
}

static int save_window(struct save *save, const struct subject *subject, struct window *window)
{
    size_t count = window->end - window->first;
    size_t saved = 0;

    TRY(catalog_find_slots(save->use.catalog, subject->note.id, save->latest, window->first, count,
                           window->slots));
    while (count && window->slots[count - 1] != SLOT_LIVE)
        count--;
    while (saved < count && window->slots[saved] != SLOT_LIVE)
        saved++;
    if (!count)
        return 0;
    count -= saved;
    memmove(window->slots, window->slots + saved, count * sizeof *window->slots);
    window->first += saved;
    window->end = window->first + count;
    if (!save->blocks)
        save->blocks = packs_buffer_new(PENDING_MAX + WINDOW_PLACES);
    if (save->first_slot < 0)
        TRY(database_number(save->use.catalog, "SELECT next_slot FROM counters", NULL,
                            &save->first_slot));
    uint8_t *bytes = save->blocks + save->block_count * BLOCK_BYTES;
    size_t size = count * BLOCK_BYTES;

    TRY(below_read_at(&(struct below_file){.handle = subject->body}, window->first * BLOCK_BYTES,
                      bytes, &size));
    memset(bytes + size, 0, count * BLOCK_BYTES - size);
    window->bytes = bytes;
    for (uint64_t chunk = window->first / CHUNK_PLACES; chunk * CHUNK_PLACES < window->end; chunk++)
        TRY(add_chunk(save, subject, window, chunk));
    return 0;
}

/* What a failed attempt has saved stays until its snapshot ends, so it must not fill the disk. */
static int check_room(const struct subject *subject, struct edit edit)
{
    struct facts facts;

    if (edit.length <= (uint64_t)PENDING_MAX * BLOCK_BYTES)
        return 0;
    TRY(below_facts(subject->body, &facts));
    return disk_has_room(journal_disk(journal_current()), MIN(edit.length, facts.used_bytes))
               ? 0
               : -ENOSPC;
}

int save_places(struct save *save, struct subject *subject, struct edit edit)
{
    struct window window = {.notes_zeros = edit.kind == EDIT_WRITE};
    int64_t size = 0;
    int result = save_is_needed(save, subject);

    if (result <= 0 || edit.kind == EDIT_ALLOCATE || !edit.length)
        return MIN(result, 0);
    TRY(find_size(save, subject, &size));
    edit = edit_clip(edit, 0, MAX(size, 0));
    TRY(check_room(subject, edit));
    const uint64_t end = layout_blocks_for(edit.offset + edit.length);

    for (uint64_t at = edit.offset; result > 0 && at / BLOCK_BYTES < end;) {
        if (!window.notes_zeros)
            TRY(below_find_data(subject->body, &at));
        window.first = MIN(at / BLOCK_BYTES, end);
        window.end = MIN(end, window.first + WINDOW_PLACES);
        at = window.end * BLOCK_BYTES;
        TRY(save_window(save, subject, &window));
        if (save->block_count >= PENDING_MAX)
            TRY(save_end(save, 0));
        TRY(result = save_is_needed(save, subject));
    }
    return 0;
}

int save_whole(struct save *save, struct subject *subject)
{
    struct facts facts;

    if (!subject->body)
        return save_state(save, subject, -1);
    TRY(below_facts(subject->body, &facts));
    TRY(save_state(save, subject, (int64_t)facts.size));
    return save_places(save, subject, (struct edit){EDIT_DEALLOCATE, .length = facts.size});
}

static int reserve_room(struct save *save)
{
    struct history_summary summary;

    TRY(catalog_sum_up(save->use.catalog, &summary));
    const int64_t owed =
        summary.bytes - history_facts(save->pass->history).summary.bytes - save->credit_bytes;

    /* Clients leave a margin, in which the server can still expire snapshots and roll back. */
    if (save->usage &&
        !disk_has_room(journal_disk(journal_current()), save->block_count * BLOCK_BYTES))
        return -ENOSPC;
    if (owed > 0 && save->usage)
        TRY(quota_reserve_more(save->usage, owed, save->number));
    save->credit_bytes = MAX(-owed, 0);
    return 0;
}

/* A row counts from its commit on, so all that it refers to is durable before that. */
static int prepare_commit(struct save *save)
{
    TRY(reserve_room(save));
    if (save->has_noted && !on_ceph())
        TRY(journal_sync_xattrs(journal_current()));
    if (!save->block_count)
        return 0;
    TRY(packs_write(save->pass->history, save->first_slot,
                    span_of(save->blocks, save->block_count * BLOCK_BYTES)));
    return database_run(save->use.catalog, "UPDATE counters SET next_slot = ?1",
                        VALUES(value_number(save->first_slot + (int64_t)save->block_count)));
}

int save_end(struct save *save, int result)
{
    struct database *catalog = save->use.catalog;

    if (catalog && result >= 0 &&
        (save->has_noted ||
         sqlite3_total_changes(database_handle(catalog)) != save->changes_before))
        result = history_commit(&save->use, prepare_commit(save), save->usage);
    else if (catalog)
        result = database_end(catalog, result);
    if (result < 0 && save->has_noted)
        save->pass->history->is_swept = false;
    history_use_end(&save->use);
    gsh_free(TAKE(save->blocks));
    save->block_count = 0;
    save->has_noted = false;
    return MIN(result, 0);
}
