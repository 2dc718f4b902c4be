#include "ganesha-fsal/snapshot/past.h"

#include "ganesha-fsal/below_xattr.h"
#include "ganesha-fsal/journal/journal.h"
#include "ganesha-fsal/snapshot/note.h"
#include "ganesha-fsal/snapshot/packs.h"
#include "ganesha-fsal/usage/walk.h"

enum {
    READ_PLACES = 16 * CHUNK_PLACES
};

void past_clear(struct past *past)
{
    handle_release(TAKE(past->live));
}

static int unless_gone(int result)
{
    return result == -ESTALE || result == -ENOENT ? 0 : result;
}

/* Once a snapshot is deleted, its rows begin to go. So every use of them checks that it is not. */
static int use_snapshot(const struct past *past, struct history_use *use)
{
    int64_t unused;
    const int result = history_use(past->history, false, use);

    TRY(result == -ENOENT ? -ESTALE : result);
    TRY(database_number(use->catalog, "SELECT 1 FROM snapshots WHERE number = ?1 AND name NOT NULL",
                        VALUES(value_number(past->number)), &unused)
            ?: -ESTALE);
    return 0;
}

/* A directory that was removed after its handle had been given out. */
static int find_removed(struct past *past, struct span wire)
{
    SCOPED(history_use_end) struct history_use use = {0};
    struct noted_handle noted;

    TRY(noted_handle_of(past->history, wire, &noted));
    TRY(use_snapshot(past, &use));
    TRY(database_number(use.catalog, "SELECT id FROM objects WHERE handle = ?1 AND born < 0",
                        VALUES(value_blob(noted.bytes, noted.size)), &past->id)
            ?: -ESTALE);
    return 0;
}

int past_identify(struct past *past)
{
    struct past_note note;
    struct wire_handle wire;

    if (past->id)
        return 0;
    const int result = note_read(past->live, &note);

    past->id = note.id;
    if (result != -ESTALE || !past->is_directory)
        return result;
    TRY(below_wire(past->live, &wire));
    return find_removed(past, wire_span(&wire));
}

int past_find_live(struct history *history, int64_t id, struct handle **out)
{
    SCOPED(history_use_end) struct history_use use = {0};
    AUTO(database_done) sqlite3_stmt *row = NULL;
    AUTO(handle_release) struct handle *live = NULL;

    TRY(history_use(history, false, &use));
    TRY(database_query(use.catalog, "SELECT handle FROM objects WHERE id = ?1",
                       VALUES(value_number(id)), &row));
    TRY(database_next(row) ?: -ESTALE);
    TRY(unless_gone(noted_handle_find(history, database_blob(row, 0), &live)));
    *out = live && !below_is_removed(live) ? TAKE(live) : NULL;
    return 0;
}

int past_open(struct history *history, int64_t number, int64_t id, struct span wire,
              struct past *out)
{
    SCOPED(history_use_end) struct history_use use = {0};

    *out = (struct past){history, number, .is_directory = true, .id = id};
    const int result = id ? 0 : below_find(wire, &out->live);

    if (result == -ESTALE)
        return find_removed(out, wire);
    TRY(result);
    out->is_directory = id || handle_is_directory(out->live);
    return use_snapshot(out, &use);
}

static int find_file(struct past *file)
{
    AUTO(handle_release) struct handle *kept = NULL;

    TRY(unless_gone(history_open_folder(file->history, KEPT_NAME, false, &kept)));
    TRY(kept ? below_lookup_if_present(kept, snapshot_spell(file->id).text, &file->live) : 0);
    if (!file->live)
        TRY(past_find_live(file->history, file->id, &file->live));
    return file->live ? 0 : -ENOENT;
}

int past_lookup(struct past *directory, const char *name, struct past *out, struct handle **present)
{
    SCOPED(history_use_end) struct history_use use = {0};
    struct past_note note = {0};
    struct past_entry entry;

    TRY(directory->live ? unless_gone(below_lookup(directory->live, name, NULL, present)) : 0);
    int result = *present ? note_read(*present, &note) : 0;

    if (result == -ESTALE)
        handle_release(TAKE(*present));
    TRY(unless_gone(result));
    TRY(past_identify(directory));
    TRY(use_snapshot(directory, &use));
    TRY(result = catalog_find_entry(use.catalog, directory->id, name, directory->number, &entry));
    history_use_end(&use);
    if (result ? !entry.id : !*present || note.born >= directory->number)
        return -ENOENT;
    if (!result)
        entry = (struct past_entry){note.id, handle_is_directory(*present)};
    *out = (struct past){directory->history, directory->number, entry.is_directory, .id = entry.id};
    if (*present && note.id == entry.id) {
        out->live = handle_hold(*present);
        return 0;
    }
    return entry.is_directory ? past_find_live(out->history, out->id, &out->live) : find_file(out);
}

static int note_handle(struct handle *directory, const char *name, struct handle *entry,
                       void *argument)
{
    const struct history_use *use = argument;
    struct noted_handle noted;
    struct wire_handle wire;
    struct past_note note;

    (void)directory, (void)name;
    if (note_read(entry, &note) < 0 || !note.id)
        return 0;
    TRY(below_wire(entry, &wire));
    TRY(noted_handle_of(use->history, wire_span(&wire), &noted));
    TRY(database_run(use->catalog, "UPDATE objects SET handle = ?2 WHERE id = ?1",
                     VALUES(value_number(note.id), value_blob(noted.bytes, noted.size))));
    return 0;
}

/* What the walk does not meet has been removed. */
static int note_handles(struct history_use *use)
{
    AUTO(handle_release) struct handle *home = NULL;
    struct noted_handle none;

    TRY(noted_handle_of(use->history, span_of(NULL, 0), &none));
    const int foreign = database_run(
        use->catalog, "UPDATE objects SET handle = ?1 WHERE substr(handle, 1, length(?1)) != ?1",
        VALUES(value_blob(none.bytes, none.size)));

    if (foreign <= 0)
        return foreign;
    TRY(history_open_home(use->history, &home));
    TRY(note_handle(NULL, NULL, home, use));
    return walk_volume(home, note_handle, use);
}

int past_relocate(struct history *history)
{
    TRY(history_pause(history));
    AUTO(history_resume) __attribute__((unused)) struct history *paused = history;
    WITH_GATE(journal_gate(journal_current()));
    SCOPED(history_use_end) struct history_use use = {0};

    TRY(history_use(history, false, &use));
    TRY(database_begin(use.catalog));
    return history_commit(&use, note_handles(&use), NULL);
}

int past_live_body(const struct past *past, struct handle **out)
{
    if (past->is_directory)
        return past->live ? unless_gone(below_lookup(past->live, DIRECTORY_BODY_NAME, NULL, out))
                          : 0;
    *out = handle_hold(past->live);
    return 0;
}

static int read_live_state(const struct past *past, struct past_state *out)
{
    AUTO(handle_release) struct handle *body = NULL;
    struct xattr_value header;
    struct facts facts;

    TRY(past->live ? below_facts(past->live, &facts) : -ESTALE);
    *out = (struct past_state){-1, facts.mode, facts.owner, .group = facts.group};
    TRY(past_live_body(past, &body));
    if (!body)
        return 0;
    TRY(past->is_directory ? below_facts(body, &facts) : 0);
    out->size = (int64_t)facts.size;
    const int result = below_xattr_get(body, KEY_HEADER, &header);

    out->header_size = result < 0 ? 0 : MIN(header.size, sizeof out->header);
    memcpy(out->header, header.bytes, out->header_size);
    return result == -ENODATA ? 0 : result;
}

int past_state(struct past *past, struct past_state *out)
{
    SCOPED(history_use_end) struct history_use use = {0};
    const int live = read_live_state(past, out);

    TRY(past_identify(past));
    TRY(use_snapshot(past, &use));
    return catalog_find_state(use.catalog, past->id, past->number, out) ?: live;
}

static int find_slots(struct past *past, uint64_t first, size_t count, int64_t *slots)
{
    SCOPED(history_use_end) struct history_use use = {0};

    TRY(past_identify(past));
    TRY(use_snapshot(past, &use));
    return catalog_find_slots(use.catalog, past->id, past->number, first, count, slots);
}

static int read_live(const struct past *past, uint64_t first, size_t count, uint8_t *out)
{
    AUTO(handle_release) struct handle *body = NULL;
    size_t size = count * BLOCK_BYTES;

    TRY(past_live_body(past, &body));
    const int result =
        body ? below_read_at(&(struct below_file){.handle = body}, first * BLOCK_BYTES, out, &size)
             : -ESTALE;

    size = result < 0 ? 0 : size;
    memset(out + size, 0, count * BLOCK_BYTES - size);
    return unless_gone(result);
}

static int read_some(struct past *past, uint64_t first, size_t count, uint8_t *out)
{
    SCOPED(history_use_end) struct history_use use = {0};
    int64_t slots[READ_PLACES];
    size_t from = 0;
    size_t to = count;

    TRY(find_slots(past, first, count, slots));
    while (to && slots[to - 1] != SLOT_LIVE)
        to--;
    while (from < to && slots[from] != SLOT_LIVE)
        from++;
    if (to) {
        TRY(read_live(past, first + from, to - from, out + from * BLOCK_BYTES));
        TRY(find_slots(past, first + from, to - from, slots + from));
    }
    const int result = packs_read(past->history, slots, count, out);

    return use_snapshot(past, &use) ?: result;
}

int past_read(struct past *past, uint64_t first, size_t count, uint8_t *out)
{
    for (size_t done = 0; done < count; done += READ_PLACES)
        TRY(read_some(past, first + done, MIN(count - done, READ_PLACES),
                      out + done * BLOCK_BYTES));
    return 0;
}
