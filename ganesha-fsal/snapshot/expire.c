/*
 * A deleted snapshot's rows go to the one before it, its heir, if that takes from them. Otherwise
 * no snapshot does, so what they refer to is freed first, which makes room for the commit.
 */
#include "ganesha-fsal/snapshot/expire.h"

#include "common/clock.h"
#include "ganesha-fsal/guard/ending.h"
#include "ganesha-fsal/journal/journal.h"
#include "ganesha-fsal/kept.h"
#include "ganesha-fsal/snapshot/packs.h"
#include "ganesha-fsal/snapshot/take.h"

#define ROWS_TEXT "128"
#define STEP_NS (20 * NS_PER_MS)

enum {
    ROWS_PER_STEP = 128
};

struct step {
    struct history_use use;
    int64_t deadline_ns;
    int64_t number, heir; /* which may be zero */
    struct handle *gone[ROWS_PER_STEP];
    size_t gone_count;
};

/* Or else the files that Ganesha has cached would keep their room. */
static void step_clear(struct step *step)
{
    for (size_t i = 0; i < step->gone_count; i++) {
        handle_forget(step->gone[i]);
        handle_release(step->gone[i]);
    }
}

static int try_work(struct history *history, struct step *step, int (*work)(struct step *))
{
    WITH_GATE(journal_gate(journal_current()));

    TRY(history_use(history, false, &step->use));
    const int result =
        database_begin(step->use.catalog) ?: history_commit(&step->use, work(step), NULL);

    history_use_end(&step->use);
    return result;
}

static int run(struct history *history, struct step step, int (*work)(struct step *))
{
    struct disk *disk = journal_disk(journal_current());
    SCOPED(step_clear) struct step own = step;
    int result = try_work(history, &own, work);

    if (result != -ENOSPC)
        return result;
    disk_borrow_spare(disk);
    result = try_work(history, &own, work);
    disk_return_spare(disk);
    return result;
}

static int delete_one(struct step *step)
{
    return database_run(step->use.catalog, "UPDATE snapshots SET name = NULL WHERE number = ?1",
                        VALUES(value_number(step->number)));
}

int expire_delete(struct history *history, int64_t number)
{
    return run(history, (struct step){.number = number}, delete_one);
}

int expire_due(struct history *history, int64_t now, int64_t spared)
{
    for (;;) {
        SCOPED(history_use_end) struct history_use use = {0};
        int64_t number;

        TRY(history_use(history, false, &use));
        const int found =
            database_number(use.catalog,
                            "SELECT number FROM snapshots"
                            " WHERE name NOT NULL AND ends BETWEEN 1 AND ?1 AND number != ?2",
                            VALUES(value_number(now), value_number(spared)), &number);

        history_use_end(&use);
        if (found <= 0)
            return found;
        TRY(expire_delete(history, number));
    }
}

static int run_sql(const struct step *step, const char *sql)
{
    return database_run(step->use.catalog, sql,
                        VALUES(value_number(step->number), value_number(step->heir)));
}

struct places_row {
    int64_t rowid;
    uint64_t mask, stored;
    int64_t slot;
    uint64_t unneeded; /* places that the heir has another row for, or no object for */
};

/* Returns 1 if there is one. */
static int read_places(const struct step *step, struct places_row *out)
{
    AUTO(database_done) sqlite3_stmt *row = NULL;
    AUTO(database_done) sqlite3_stmt *earlier = NULL;

    TRY(database_query(step->use.catalog,
                       "SELECT rowid, mask, stored, slot, born >= ?2, object, chunk FROM places"
                       " WHERE until = ?1",
                       VALUES(value_number(step->number), value_number(step->heir)), &row));
    int found = database_next(row);

    if (found <= 0)
        return found;
    *out = (struct places_row){sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1),
                               sqlite3_column_int64(row, 2), sqlite3_column_int64(row, 3),
                               sqlite3_column_int(row, 4) ? UINT64_MAX : 0};
    TRY(database_query(step->use.catalog,
                       "SELECT mask FROM places WHERE object = ?1 AND chunk = ?2 AND until = ?3",
                       VALUES(value_number(sqlite3_column_int64(row, 5)),
                              value_number(sqlite3_column_int64(row, 6)), value_number(step->heir)),
                       &earlier));
    while ((found = database_next(earlier)) > 0)
        out->unneeded |= sqlite3_column_int64(earlier, 0);
    return found ?: 1;
}

static int punch_unneeded(const struct step *step, const struct places_row *row)
{
    int64_t slot = row->slot;
    size_t run = 0;

    for (uint64_t bits = row->stored; bits; bits &= bits - 1, slot++) {
        const bool is_freed = bits & -bits & row->mask & row->unneeded;

        if (!is_freed)
            TRY(packs_punch(step->use.history, slot - (int64_t)run, run));
        run = is_freed ? run + 1 : 0;
    }
    return packs_punch(step->use.history, slot - (int64_t)run, run);
}

/* These return how many rows they have dealt with. */

static int pass_on_places(const struct step *step)
{
    struct places_row row = {0};
    int count = 0;

    for (int found; count < ROWS_PER_STEP && (!count || clock_now_ns() < step->deadline_ns) &&
                    (found = read_places(step, &row));
         count++) {
        TRY(found);
        const uint64_t left = row.mask & ~row.unneeded;

        TRY(punch_unneeded(step, &row));
        TRY(database_run(
            step->use.catalog,
            left ? "UPDATE places SET until = ?2, mask = ?3, bytes = bytes - ?4 WHERE rowid = ?1"
                 : "DELETE FROM places WHERE rowid = ?1",
            VALUES(
                value_number(row.rowid), value_number(step->heir), value_number((int64_t)left),
                value_number((int64_t)__builtin_popcountll(row.mask & row.stored & row.unneeded) *
                             BLOCK_BYTES))));
        for (int64_t pack = row.slot / PACK_SLOTS;
             !left && pack <= (row.slot + CHUNK_PLACES - 1) / PACK_SLOTS; pack++)
            TRY(packs_drop_if_unused(&step->use, pack));
    }
    return count;
}

#define SOME(table, key)                                                                           \
    " WHERE (" key ") IN (SELECT " key " FROM " table " WHERE until = ?1 LIMIT " ROWS_TEXT ")"
#define STATE_IS_NEEDED                                                                            \
    "(born < ?2 AND NOT EXISTS (SELECT 1 FROM states AS own"                                       \
    " WHERE own.object = states.object AND own.until = ?2))"
#define NAME_IS_NEEDED                                                                             \
    "(born < ?2 AND NOT EXISTS (SELECT 1 FROM names AS own"                                        \
    " WHERE own.directory = names.directory AND own.name = names.name AND own.until = ?2))"

static int pass_on_rows(const struct step *step)
{
    static const char *const statements[] = {
        "DELETE FROM states" SOME("states", "rowid") " AND NOT " STATE_IS_NEEDED,
        "UPDATE states SET until = ?2" SOME("states", "rowid") " AND " STATE_IS_NEEDED,
        "DELETE FROM names" SOME("names", "directory, name, until") " AND NOT " NAME_IS_NEEDED,
        "UPDATE names SET until = ?2" SOME("names",
                                           "directory, name, until") " AND " NAME_IS_NEEDED,
        "DELETE FROM successions" SOME("successions", "rowid") " AND born >= ?2",
        "UPDATE successions SET until = ?2" SOME("successions", "rowid") " AND born < ?2",
        "UPDATE objects SET until = ?2" SOME("objects", "id") " AND born < ?2 AND ?2",
    };
    int count = 0;

    for (size_t i = 0; i < COUNT_OF(statements); i++) {
        const int changed = run_sql(step, statements[i]);

        TRY(changed);
        count += changed;
    }
    return count;
}

static int drop_kept(struct step *step, struct handle *folder, const char *name,
                     struct handle *file)
{
    AS_SERVER;

    ending_announce_kept(file);
    TRY(kept_unlink(file, folder, name));
    if (step && step->gone_count < ROWS_PER_STEP)
        step->gone[step->gone_count++] = handle_hold(file);
    return 0;
}

static int drop_objects(struct step *step)
{
    AUTO(handle_release) struct handle *kept = NULL;
    int count = 0;
    int64_t id;

    TRY(below_lookup_if_present(step->use.history->files.folder, KEPT_NAME, &kept));
    for (int found; count < ROWS_PER_STEP && (!count || clock_now_ns() < step->deadline_ns) &&
                    (found = database_number(
                         step->use.catalog,
                         "SELECT id FROM objects WHERE until = ?1 AND (born >= ?2 OR NOT ?2)",
                         VALUES(value_number(step->number), value_number(step->heir)), &id));
         count++) {
        AUTO(handle_release) struct handle *file = NULL;

        TRY(found);
        TRY(kept ? below_lookup_if_present(kept, snapshot_spell(id).text, &file) : 0);
        TRY(file ? drop_kept(step, kept, snapshot_spell(id).text, file) : 0);
        TRY(database_run(step->use.catalog, "DELETE FROM objects WHERE id = ?1",
                         VALUES(value_number(id))));
    }
    return count;
}

static int drop_snapshot(const struct step *step)
{
    TRY(take_remove_folder(step->use.history, step->number));
    TRY(run_sql(step, "UPDATE snapshots SET is_partial = 1 WHERE number = ?2"
                      " AND (SELECT is_partial FROM snapshots WHERE number = ?1)"));
    TRY(run_sql(step, "DELETE FROM snapshots WHERE number = ?1"));
    if (step->heir)
        return take_weigh(&step->use, step->heir);
    /* A directory keeps the blocks that its names have had. This fails while it has any. */
    (void)!below_remove_if_present(step->use.history->files.folder, KEPT_NAME);
    return 0;
}

/* The oldest goes first, so that of two rows for one thing the heir gets the earlier. */
static int work_on_oldest(struct step *step)
{
    struct database *catalog = step->use.catalog;
    const int found =
        database_number(catalog, "SELECT number FROM snapshots WHERE name IS NULL ORDER BY number",
                        NULL, &step->number);

    if (found <= 0)
        return found;
    step->deadline_ns = clock_now_ns() + STEP_NS;
    TRY(database_number(catalog,
                        "SELECT number FROM snapshots WHERE number < ?1 ORDER BY number DESC",
                        VALUES(value_number(step->number)), &step->heir));
    TRY(pass_on_places(step) ?: drop_objects(step) ?: pass_on_rows(step) ?: drop_snapshot(step));
    return database_script(catalog, "PRAGMA incremental_vacuum(" ROWS_TEXT ")");
}

int expire_step(struct history *history)
{
    return run(history, (struct step){0}, work_on_oldest);
}

static int sweep_kept(struct handle *folder, const char *name, struct handle *file, void *history)
{
    WITH_GATE(journal_gate(journal_current()));
    SCOPED(history_use_end) struct history_use use = {0};
    const char *digits = name;
    int64_t id = 0;

    if (export_current()->is_ending)
        return -ECANCELED;
    (void)!snapshot_unspell(&digits, &id);
    TRY(history_use(history, false, &use));
    const int is_known = database_number(use.catalog, "SELECT 1 FROM objects WHERE id = ?1",
                                         VALUES(value_number(id)), &id);

    return is_known ? MIN(is_known, 0) : drop_kept(NULL, folder, name, file);
}

static int sweep_entry(struct handle *folder, const char *name, struct handle *entry, void *history)
{
    const bool is_pack = strncmp(name, PACK_PREFIX, strlen(PACK_PREFIX)) == 0;
    const char *digits = name + (is_pack ? strlen(PACK_PREFIX) : 0);
    int64_t number;

    (void)folder;
    if (strcmp(name, KEPT_NAME) == 0)
        return below_list(entry, sweep_kept, history);
    if (snapshot_unspell(&digits, &number) < 0)
        return 0;
    WITH_GATE(journal_gate(journal_current()));
    SCOPED(history_use_end) struct history_use use = {0};

    TRY(history_use(history, false, &use));
    if (is_pack)
        return packs_drop_if_unused(&use, number);
    const int is_known = database_number(use.catalog, "SELECT 1 FROM snapshots WHERE number = ?1",
                                         VALUES(value_number(number)), &(int64_t){0});

    return is_known ? MIN(is_known, 0) : take_remove_folder(history, number);
}

int expire_sweep(struct history *history)
{
    AUTO(handle_release) struct handle *folder = NULL;

    TRY(history_open_folder(history, NULL, false, &folder));
    return below_list(folder, sweep_entry, history);
}

static int delete_file(struct handle *folder, const char *name, struct handle *file, void *unused)
{
    (void)unused;
    return drop_kept(NULL, folder, name, file);
}

static int delete_entry(struct handle *folder, const char *name, struct handle *entry, void *unused)
{
    if (handle_is_directory(entry))
        TRY(below_list(entry, delete_file, unused));
    return below_unlink(folder, name, entry);
}

static int delete_folder(struct history *history)
{
    WITH_GATE(journal_gate(journal_current()));
    AUTO(handle_release) struct handle *home = NULL;
    AUTO(handle_release) struct handle *folder = NULL;
    AS_SERVER;

    TRY(history_open_home(history, &home));
    TRY(below_lookup_if_present(home, HISTORY_NAME, &folder));
    TRY(handle_is_directory(folder) ? below_list(folder, delete_entry, NULL) : 0);
    return below_remove_if_present(home, HISTORY_NAME);
}

/* The mark of damage keeps everybody away from the catalog, even after a crash in here. */
int expire_everything(struct history *history)
{
    TRY(history_store(history, KEY_HISTORY_DAMAGED, span_of_text("yes")));
    TRY(delete_folder(history));
    TRY(history_store(history, KEY_ROLLBACK, span_of(NULL, 0)));
    return history_store(history, KEY_HISTORY_DAMAGED, span_of(NULL, 0));
}
