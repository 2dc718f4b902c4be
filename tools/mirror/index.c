#include "tools/mirror/index.h"

#include "common/text.h"

enum {
    SCHEMA_VERSION = 1,
    DEPTH_MAX = 1 << 16, /* only so that a damaged index leads in no circle */
};

static const char schema[] =
    "BEGIN;"
    "CREATE TABLE state (phase INT, tag TEXT, snapshot INT, is_verified INT, has_lost INT,"
    "  is_by_mirror INT);"
    "INSERT INTO state VALUES (0, lower(hex(randomblob(8))), 0, 0, 0, 0);"
    "CREATE TABLE objects (key BLOB PRIMARY KEY, id BLOB, creator TEXT, digest BLOB,"
    "  generation INT, mode INT, type INT, is_directory INT) WITHOUT ROWID;"
    "CREATE INDEX ids ON objects (id);"
    "CREATE TABLE names (directory BLOB, name BLOB, change INT, object BLOB,"
    "  PRIMARY KEY (directory, name, change)) WITHOUT ROWID;"
    "CREATE INDEX links ON names (object, change);"
    "CREATE INDEX changes ON names (change) WHERE change;"
    "CREATE TABLE missing (directory BLOB, name BLOB, PRIMARY KEY (directory, name)) WITHOUT ROWID;"
    "CREATE TABLE staged (key BLOB PRIMARY KEY, is_whole INT) WITHOUT ROWID;"
    "CREATE TABLE patches (key BLOB, first INT, count INT, is_hole INT);"
    "CREATE INDEX patched ON patches (key);"
    "PRAGMA user_version = 1; COMMIT;";

/* These last for one run. In memory, since `plain` has real names. */
static const char settings[] =
    "PRAGMA temp_store = MEMORY; PRAGMA cache_size = -131072; PRAGMA synchronous = EXTRA;"
    "CREATE TEMP TABLE seen (key BLOB PRIMARY KEY, digest BLOB, is_denied INT) WITHOUT ROWID;"
    "CREATE TEMP TABLE retries (directory BLOB PRIMARY KEY) WITHOUT ROWID;"
    "CREATE TEMP TABLE entries (directory BLOB, name BLOB, id BLOB, type INT);"
    "CREATE TEMP TABLE findings (kind INT, directory BLOB, name BLOB, detail TEXT,"
    "  UNIQUE (directory, name));"
    "CREATE TEMP TABLE plain (name BLOB PRIMARY KEY, text TEXT) WITHOUT ROWID;";

int index_open(const char *path, struct database **out)
{
    sqlite3 *handle = NULL;
    const int code = sqlite3_open_v2(
        path, &handle, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX, NULL);
    int64_t version = 0;

    *out = database_new(handle);
    TRY(!*out ? -ENOMEM : code ? -EIO : 0);
    TRY(database_number(*out, "PRAGMA user_version", NULL, &version));
    TRY(version > SCHEMA_VERSION ? -EPROTONOSUPPORT : database_script(*out, settings));
    return version ? 0 : database_script(*out, schema);
}

int index_read_state(struct database *index, struct index_state *out)
{
    AUTO(database_done) sqlite3_stmt *row = NULL;

    TRY(database_query(
        index, "SELECT phase, snapshot, is_verified, has_lost, tag, is_by_mirror FROM state", NULL,
        &row));
    TRY(database_next(row) ?: DATABASE_DAMAGED);
    *out = (struct index_state){
        sqlite3_column_int(row, 0), .snapshot = sqlite3_column_int64(row, 1),
        .is_verified = sqlite3_column_int(row, 2), .has_lost = sqlite3_column_int(row, 3),
        .is_by_mirror = sqlite3_column_int(row, 5)};
    return out->phase > PHASE_ENDING ||
                   text_format(out->tag, sizeof out->tag, "%s", database_text(row, 4) ?: "") < 0
               ? DATABASE_DAMAGED
               : 0;
}

int index_write_state(struct database *index, const struct index_state *state)
{
    TRY(database_run(index,
                     "UPDATE state SET phase = ?1, snapshot = ?2, is_verified = ?3, has_lost = ?4,"
                     " is_by_mirror = ?5",
                     VALUES(value_number(state->phase), value_number(state->snapshot),
                            value_number(state->is_verified), value_number(state->has_lost),
                            value_number(state->is_by_mirror))));
    return 0;
}

struct value value_of_key(const struct object_key *key)
{
    return value_blob(key, sizeof *key);
}

struct value value_of_name(const uint8_t name[NAME_HASH_BYTES])
{
    return value_blob(name, NAME_HASH_BYTES);
}

int index_column(sqlite3_stmt *row, int column, void *out)
{
    struct reader in = reader_of(database_blob(row, column));

    return reader_copy(&in, out, sizeof(struct object_key)) < 0 ? DATABASE_DAMAGED : 0;
}

int index_each(struct database *index, const char *sql, const struct value *values,
               row_visitor *visit, void *argument)
{
    AUTO(database_done) sqlite3_stmt *row = NULL;
    int more;

    TRY(database_query(index, sql, values, &row));
    while ((more = database_next(row)) > 0)
        TRY(visit(row, argument));
    return more;
}

static int step_up(struct database *index, enum side side, struct object_key *key, struct step *out)
{
    AUTO(database_done) sqlite3_stmt *row = NULL;
    uint8_t name[NAME_HASH_BYTES];

    out->key = *key;
    TRY(database_query(index,
                       "SELECT directory, name FROM names INDEXED BY links WHERE object = ?1"
                       " AND change != iif(?2, " REMOVED ", " ADDED ") ORDER BY change",
                       VALUES(value_of_key(&out->key), value_number(side == NEW_TREE)), &row));
    TRY(database_next(row) ?: -ENOENT);
    TRY(index_column(row, 1, name));
    text_hex(name, sizeof name, out->name);
    return index_column(row, 0, key);
}

int index_find_way(struct database *index, struct object_key key, enum side side, struct way *out)
{
    while (!bytes_are_zero(&key, sizeof key)) {
        if (out->count == DEPTH_MAX)
            return DATABASE_DAMAGED;
        struct step *steps = reallocarray(out->steps, out->count + 1, sizeof *steps);

        if (!steps)
            return -ENOMEM;
        out->steps = steps;
        TRY(step_up(index, side, &key, &steps[out->count++]));
    }
    return 0;
}

void way_clear(struct way *way)
{
    free(way->steps);
    *way = (struct way){0};
}
