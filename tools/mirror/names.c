#include "tools/mirror/names.h"

#include <string.h>

struct taking {
    struct work *work;
    struct database *index;
    const struct listing *listing;
    struct fetch *fetches;
    size_t count;
};

/* Returns 1 with the object that has the name in the new tree so far. */
static int find_name(struct database *index, const struct spot *spot, struct object_key *out)
{
    AUTO(database_done) sqlite3_stmt *row = NULL;

    TRY(database_query(
        index, "SELECT object FROM names WHERE directory = ?1 AND name = ?2 AND change < " REMOVED,
        VALUES(value_of_key(&spot->directory), value_of_name(spot->name)), &row));
    const int found = database_next(row);

    return found <= 0 ? found : index_column(row, 0, out) ?: 1;
}

static int remove_name(struct database *index, const struct spot *spot)
{
    const struct value *values = VALUES(value_of_key(&spot->directory), value_of_name(spot->name));

    TRY(database_run(
        index, "DELETE FROM names WHERE directory = ?1 AND name = ?2 AND change = " ADDED, values));
    return database_run(index,
                        "UPDATE names SET change = " REMOVED
                        " WHERE directory = ?1 AND name = ?2 AND change = " KEPT,
                        values);
}

/* Every change of a name rewrites its directory's header. */
static int lose_name(const struct taking *taking, const struct spot *spot)
{
    if (!taking->listing->is_changed && !taking->work->settings->accepts_restore) {
        taking->work->doubts = true;
        TRY(work_note_locked(taking->work, MIRROR_DAMAGED, spot,
                             "it has gone, though its directory has not changed"));
    }
    return remove_name(taking->index, spot);
}

/* Says what the copy has of it. */
static int recall(const struct work *work, struct fetch *fetch)
{
    AUTO(database_done) sqlite3_stmt *row = NULL;

    TRY(database_query(work->folder->index,
                       "SELECT digest, generation, mode FROM objects WHERE key = ?1",
                       VALUES(value_of_key(&fetch->listed.key)), &row));
    const int found = database_next(row);

    fetch->needs_body = true;
    if (found <= 0)
        return found;
    TRY(index_column(row, 0, fetch->known_digest));
    fetch->is_known = true;
    fetch->known_generation = sqlite3_column_int64(row, 1);
    fetch->needs_body = work->checks_all || sqlite3_column_int(row, 2) != fetch->listed.mode ||
                        memcmp(fetch->known_digest, fetch->listed.digest, LISTED_DIGEST_BYTES) != 0;
    return 0;
}

/* Returns 1 if no other of its names has led to it. */
static int claim(struct work *work, const struct fetch *fetch)
{
    const struct value *values = VALUES(value_of_key(&fetch->listed.key),
                                        value_blob(fetch->listed.digest, LISTED_DIGEST_BYTES));
    const int is_first =
        database_run(work->folder->index, "INSERT OR IGNORE INTO seen VALUES (?1, ?2, 0)", values);

    if (is_first)
        return is_first;
    const int is_same =
        database_number(work->folder->index, "SELECT 1 FROM seen WHERE key = ?1 AND digest = ?2",
                        values, &(int64_t){0});

    TRY(is_same);
    return is_same
               ? 0
               : work_note_locked(work, MIRROR_DAMAGED, &fetch->spot, "another object has its id");
}

static int take_object(struct taking *taking, struct fetch *fetch, const struct object_key *old)
{
    fetch->listed.key = fetch_key_of(&fetch->listed);
    if (bytes_are_zero(&fetch->listed.key, sizeof fetch->listed.key))
        return work_note_locked(taking->work, MIRROR_DAMAGED, &fetch->spot,
                                "it fails verification");
    const bool is_kept = old && memcmp(old, &fetch->listed.key, sizeof *old) == 0;

    TRY(old && !is_kept ? lose_name(taking, &fetch->spot) : 0);
    if (!is_kept)
        TRY(database_run(taking->index, "INSERT INTO names VALUES (?1, ?2, " ADDED ", ?3)",
                         VALUES(value_of_key(&fetch->spot.directory),
                                value_of_name(fetch->spot.name),
                                value_of_key(&fetch->listed.key))));
    TRY(recall(taking->work, fetch));
    /* Its names may have been pruned, so they are to be held to its entries again. */
    fetch->needs_body |= !is_kept && fetch->listed.kind == LISTED_DIRECTORY;
    if (!fetch->needs_body &&
        (fetch->listed.kind == LISTED_FILE || (is_kept && taking->listing->is_shallow)))
        return 0;
    const int is_first = claim(taking->work, fetch);

    taking->count += is_first > 0;
    return is_first;
}

static int take_item(struct taking *taking, const struct listed *item)
{
    struct fetch *fetch = &taking->fetches[taking->count];
    const struct spot *spot = &fetch->spot;
    struct object_key old;

    *fetch = (struct fetch){{taking->listing->directory, {0}}, .listed = *item};
    memcpy(fetch->spot.name, item->name, sizeof item->name);
    if (bytes_are_zero(spot, sizeof *spot)) /* what repairs have set aside */
        return 0;
    const int had = find_name(taking->index, spot, &old);

    TRY(had);
    if (item->kind == LISTED_ABSENT)
        return had ? lose_name(taking, spot) : 0;
    if (item->kind == LISTED_DAMAGED)
        return work_note_locked(taking->work, MIRROR_DAMAGED, spot,
                                "its header is lost or unreadable");
    if (item->kind != LISTED_DENIED)
        return take_object(taking, fetch, had ? &old : NULL);
    TRY(taking->work->settings->reads_all ? SERVER_DENIED : remove_name(taking->index, spot));
    return database_run(taking->index, "INSERT OR IGNORE INTO missing VALUES (?1, ?2)",
                        VALUES(value_of_key(&spot->directory), value_of_name(spot->name)));
}

static int compare_name(const void *name, const void *item)
{
    return memcmp(name, ((const struct listed *)item)->name, NAME_HASH_BYTES);
}

static int lose_unless_listed(sqlite3_stmt *row, void *argument)
{
    const struct taking *taking = argument;
    const struct listing *listing = taking->listing;
    struct spot spot = {.directory = listing->directory};

    TRY(index_column(row, 0, spot.name));
    if (listing->count &&
        bsearch(spot.name, listing->items, listing->count, sizeof *listing->items, compare_name))
        return 0;
    return lose_name(taking, &spot);
}

int names_take(struct work *work, const struct listing *listing, struct fetch **out, size_t *count)
{
    struct taking taking = {work, work->folder->index, listing,
                            .fetches = calloc(listing->count + 1, sizeof **out)};
    const struct value *values = VALUES(value_of_key(&listing->directory));
    WITH_LOCK(&work->folder->lock);

    *out = taking.fetches;
    if (!*out)
        return -ENOMEM;
    if (listing->is_whole) {
        TRY(database_run(taking.index, "DELETE FROM retries WHERE directory = ?1", values));
        TRY(index_each(taking.index,
                       "SELECT name FROM names WHERE directory = ?1 AND +change = " KEPT, values,
                       lose_unless_listed, &taking));
    }
    for (size_t i = 0; i < listing->count; i++)
        TRY(take_item(&taking, &listing->items[i]));
    work->totals->compared += listing->count;
    *count = taking.count;
    return 0;
}

int names_take_root(struct work *work, struct fetch *root)
{
    root->listed.key = ROOT_KEY;
    return recall(work, root);
}

int names_begin(struct work *work)
{
    return database_script(
        work->folder->index,
        "INSERT OR IGNORE INTO retries SELECT directory FROM missing; DELETE FROM missing");
}

#define DENIED " WHERE object IN (SELECT key FROM seen WHERE is_denied) AND change"
#define GONE                                                                                       \
    "(SELECT object FROM names AS old INDEXED BY changes WHERE change AND change = " REMOVED       \
    " AND NOT EXISTS (SELECT 1 FROM names WHERE object = old.object AND change < " REMOVED "))"

int names_prune(struct work *work)
{
    struct database *index = work->folder->index;
    int removed;

    TRY(database_script(index,
                        "INSERT OR IGNORE INTO missing SELECT directory, name FROM names" DENIED
                        " < " REMOVED ";"
                        "DELETE FROM names" DENIED " = " ADDED ";"
                        "UPDATE names SET change = " REMOVED DENIED " = " KEPT));
    do
        TRY(removed = database_run(index,
                                   "UPDATE names SET change = " REMOVED " WHERE directory IN " GONE
                                   " AND +change = " KEPT,
                                   NULL));
    while (removed);
    return database_script(
        index, "DELETE FROM retries WHERE directory IN " GONE ";"
               "INSERT OR IGNORE INTO retries SELECT directory FROM names WHERE change = " KEPT
               " AND object IN (SELECT object FROM names INDEXED BY changes WHERE change AND"
               " change = " REMOVED " AND object NOT IN (SELECT key FROM seen))");
}

static int note_row(sqlite3_stmt *row, void *argument)
{
    struct work *work = argument;
    struct spot spot;

    TRY(index_column(row, 0, &spot.directory));
    TRY(index_column(row, 1, spot.name));
    work->doubts = true;
    return work_note(work, MIRROR_DAMAGED, &spot, database_text(row, 2));
}

int names_check(struct work *work)
{
    TRY(index_each(
        work->folder->index,
        "SELECT directory, name, 'the directory has two names' FROM names AS new INDEXED BY"
        " changes CROSS JOIN objects ON key = object WHERE change AND change = " ADDED
        " AND is_directory AND (SELECT count(*) FROM names WHERE object = new.object"
        " AND change < " REMOVED ") > 1",
        NULL, note_row, work));
    /* What has been found damaged has no row in `objects`, and is reported already. */
    return index_each(
        work->folder->index,
        "SELECT directory, name, 'it is missing, or another object is in its place' FROM entries "
        "AS e"
        " WHERE NOT EXISTS (SELECT 1 FROM names CROSS JOIN objects ON key = object WHERE directory "
        "= e.directory"
        "  AND name = e.name AND change < " REMOVED " AND id = e.id AND type = e.type)"
        " AND NOT EXISTS (SELECT 1 FROM missing WHERE directory = e.directory AND name = e.name)"
        " AND NOT EXISTS (SELECT 1 FROM findings WHERE directory = e.directory AND name = e.name)"
        " AND NOT EXISTS (SELECT 1 FROM findings JOIN names USING (directory, name) WHERE object = "
        "e.directory)"
        " AND directory NOT IN (SELECT key FROM seen WHERE is_denied)",
        NULL, note_row, work);
}
