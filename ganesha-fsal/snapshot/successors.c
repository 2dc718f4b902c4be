#include "ganesha-fsal/snapshot/successors.h"

#include "common/text.h"
#include "ganesha-fsal/guard/caller_rights.h"
#include "ganesha-fsal/kept.h"
#include "ganesha-fsal/snapshot/save_names.h"

#define ROW_BYTES "256"
#define ROWS_MAX "32" /* of one object. Past that, it is for its owner alone */
#define AT_NAME " directory = ?1 AND name = ?2 AND object != ?3"
#define ROW_COUNT "(SELECT count(*) FROM successions AS own WHERE own.object = successions.object)"
#define NARROWED "ifnull(mode, ?6) & iif(grp = ?5 OR ?4 = ?6, ?4, 0)"
#define OR_RENEW " ON CONFLICT DO UPDATE SET until = excluded.until WHERE until < excluded.until"

enum {
    OPEN_TO_ALL = S_IRGRP | S_IROTH
};

#define LOSS_VALUES(loss)                                                                          \
    value_number((loss)->directory->note.id), value_text((loss)->name),                            \
        value_number((loss)->before->note.id)

/* Returns 1 if what loses the name is some other object's successor. */
static int is_successor(struct save *save, const struct name_edit *loss)
{
    if (loss->directory->is_made)
        return 0;
    TRY(save_read_note(loss->directory));
    if (!loss->directory->note.id)
        return 0;
    TRY(save_read_note(loss->before));
    TRY(save_begin(save));
    return database_number(save->use.catalog, "SELECT 1 FROM successions WHERE" AT_NAME,
                           VALUES(LOSS_VALUES(loss)), &(int64_t){0});
}

/* Its rules end with it, and its other names are unknown. So either leaves nobody. */
static int find_audience(const struct save *save, struct handle *object, int names_gained,
                         struct facts *out)
{
    struct guard_subject subject;
    uint32_t names;

    TRY(below_facts(object, out));
    if (handle_is_directory(object)) {
        out->mode = (out->mode & (S_IXGRP | S_IXOTH)) * (S_IROTH / S_IXOTH);
        return 0;
    }
    TRY(kept_count_names(save->pass->history->key.id, object, &names));
    TRY(subject_of_body(object, &subject));
    out->mode &=
        (int64_t)names + names_gained > 0 || subject_is_marked(object, &subject) ? 0 : OPEN_TO_ALL;
    return 0;
}

static int note_end(struct save *save, const struct name_edit *loss)
{
    int names_gained = 0;
    const int ends =
        save_find_gain(save, loss->before, &names_gained) ? 0 : is_successor(save, loss);
    struct facts facts;

    if (ends <= 0)
        return ends;
    TRY(find_audience(save, loss->before->object, names_gained, &facts));
    /* Setting a row to what it has would cost each save a durable commit. */
    return database_run(save->use.catalog,
                        "UPDATE successions SET mode = " NARROWED " WHERE" AT_NAME
                        " AND mode IS NOT " NARROWED,
                        VALUES(LOSS_VALUES(loss), value_number(facts.mode),
                               value_number(facts.group), value_number(OPEN_TO_ALL)));
}

/* The name that it leaves still counts, since it may be an editor's backup that moves away. */
static int note_move(struct save *save, const struct name_edit *loss)
{
    const struct name_edit *gain = save_find_gain(save, loss->before, &(int){0});
    const int moves = gain ? is_successor(save, loss) : 0;

    if (moves <= 0)
        return moves;
    TRY(save_way_to_directory(save, gain->directory));
    TRY(database_run(save->use.catalog,
                     "UPDATE successions SET mode = 0 WHERE" AT_NAME
                     " AND mode IS NOT 0 AND " ROW_COUNT " >= " ROWS_MAX,
                     VALUES(LOSS_VALUES(loss))));
    return database_run(
        save->use.catalog,
        "INSERT INTO successions SELECT object, ?4, ?5, until, born, bytes, owner, grp, NULL"
        " FROM successions WHERE" AT_NAME " AND " ROW_COUNT " < " ROWS_MAX OR_RENEW,
        VALUES(LOSS_VALUES(loss), value_number(gain->directory->note.id), value_text(gain->name)));
}

static int note_vacancy(struct save *save, const struct name_edit *loss)
{
    const int is_needed = save_is_needed(save, loss->before);
    struct facts facts;
    int64_t is_full = 0;

    if (is_needed <= 0)
        return is_needed;
    TRY(below_facts(loss->before->object, &facts));
    TRY(database_number(save->use.catalog,
                        "SELECT count(*) >= " ROWS_MAX " FROM successions WHERE object = ?3"
                        " AND (directory, name) != (?1, ?2)",
                        VALUES(LOSS_VALUES(loss)), &is_full));
    if (is_full)
        return database_run(
            save->use.catalog, "UPDATE successions SET mode = 0, until = ?2 WHERE object = ?1",
            VALUES(value_number(loss->before->note.id), value_number(save->latest)));
    return database_run(
        save->use.catalog,
        "INSERT INTO successions VALUES (?3, ?1, ?2, ?4, ?5, " ROW_BYTES ", ?6, ?7, NULL)" OR_RENEW,
        VALUES(LOSS_VALUES(loss), value_number(save->latest), value_number(loss->before->note.born),
               value_number(facts.owner), value_number(facts.group)));
}

int successors_save(struct save *save)
{
    /* In this order, so that what a successor replaces is not taken for one itself. */
    __typeof__(note_end) *const steps[] = {note_end, note_move, note_vacancy};

    for (size_t step = 0; step < COUNT_OF(steps) && save->pass->latest; step++)
        for (size_t i = 0; i < save->name_count; i++)
            TRY(save->names[i].before ? steps[step](save, &save->names[i]) : 0);
    return 0;
}

int successors_find(struct history *history, int64_t id, int64_t number, int64_t row,
                    struct succession *out)
{
    SCOPED(history_use_end) struct history_use use = {0};
    AUTO(database_done) sqlite3_stmt *found = NULL;

    TRY(history_use(history, false, &use));
    TRY(database_query(use.catalog,
                       "SELECT rowid, directory, name, owner, grp, mode NOT NULL, mode"
                       " FROM successions WHERE object = ?1 AND +until >= ?2 AND +rowid >= ?3"
                       " ORDER BY +rowid",
                       VALUES(value_number(id), value_number(number), value_number(row)), &found));
    const int result = database_next(found);

    if (result <= 0)
        return result;
    *out = (struct succession){
        .row = sqlite3_column_int64(found, 0),
        .directory = sqlite3_column_int64(found, 1),
        .owner = sqlite3_column_int64(found, 3),
        .group = sqlite3_column_int64(found, 4),
        .has_lost_one = sqlite3_column_int(found, 5),
        .mode = sqlite3_column_int(found, 6),
    };
    return text_format(out->name, sizeof out->name, "%s", database_text(found, 2) ?: "") ?: 1;
}

int successors_forget(struct database *catalog, int64_t number)
{
    return database_run(catalog, "DELETE FROM successions WHERE until >= ?1 AND born < ?1",
                        VALUES(value_number(number)));
}
