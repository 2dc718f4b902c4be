#include "ganesha-fsal/snapshot/catalog.h"

#include "common/descent.h"
#include "common/text.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

enum {
    SCHEMA_VERSION = 1,
    STORED_VALUE_BYTES_MAX = 64 * 1024,
    STORED_SCHEMA_STEPS_MAX = 2000,
    STORED_QUERY_STEPS_MAX = 1 << 24, /* pages that share their children can hold endless rows */
};

#define LIMIT_CACHE "PRAGMA cache_size = -8000"

/* Keeps each snapshot's bytes at the sum of the rows that are filed under it. */
#define FILED(table)                                                                               \
    "CREATE INDEX " table "_filed ON " table " (until);"                                           \
    "CREATE TRIGGER " table "_added AFTER INSERT ON " table " BEGIN " CHARGE_NEW " END;"           \
    "CREATE TRIGGER " table "_moved AFTER UPDATE ON " table " BEGIN " CREDIT_OLD CHARGE_NEW        \
    " END;"                                                                                        \
    "CREATE TRIGGER " table "_gone AFTER DELETE ON " table " BEGIN " CREDIT_OLD " END;"
#define CHARGE_NEW "UPDATE snapshots SET bytes = bytes + new.bytes WHERE number = new.until;"
#define CREDIT_OLD "UPDATE snapshots SET bytes = bytes - old.bytes WHERE number = old.until;"
#define NOTE_EPOCH                                                                                 \
    " WHEN new.epoch BEGIN UPDATE snapshots SET oldest_epoch = new.epoch"                          \
    " WHERE number = new.until AND oldest_epoch NOT BETWEEN 1 AND new.epoch; END;"

/* docs/reference/snapshots.md describes each column. */
static const char *const schema[] = {
    "BEGIN;"
    "CREATE TABLE counters (last_number INT, last_run INT, next_slot INT);"
    "INSERT INTO counters VALUES (0, 0, 0);"
    "CREATE TABLE snapshots (number INTEGER PRIMARY KEY, name TEXT UNIQUE, kind INT, maker TEXT,"
    "  time INT, ends INT, epoch INT, own_bytes INT DEFAULT 0, bytes INT DEFAULT 0,"
    "  oldest_epoch INT DEFAULT 0, is_partial INT DEFAULT 0, is_foreign INT DEFAULT 0);"
    "CREATE TABLE states (object INT, until INT, born INT, bytes INT, epoch INT, size INT,"
    "  mode INT, owner INT, grp INT, had_rules INT, writer BLOB, header BLOB,"
    "  UNIQUE (object, until));"
    "CREATE TRIGGER epoch_added AFTER INSERT ON states" NOTE_EPOCH
    "CREATE TRIGGER epoch_moved AFTER UPDATE ON states" NOTE_EPOCH
    "CREATE TABLE places (object INT, chunk INT, until INT, born INT, bytes INT, mask INT,"
    "  stored INT, slot INT);"
    "CREATE INDEX places_of ON places (object, chunk, until);"
    "CREATE INDEX places_at ON places (slot) WHERE stored;"
    "CREATE TABLE names (directory INT, name TEXT, until INT, born INT, bytes INT, object INT,"
    "  object_born INT, is_directory INT, PRIMARY KEY (directory, name, until)) WITHOUT ROWID;"
    "CREATE TABLE objects (id INTEGER PRIMARY KEY, until INT, born INT, bytes INT, touched INT,"
    "  handle BLOB, mode INT, owner INT, grp INT, parent INT, name TEXT, next_parent INT,"
    "  next_name TEXT);"
    "CREATE INDEX objects_at ON objects (handle) WHERE born < 0;",
    "CREATE TABLE successions (object INT, directory INT, name TEXT, until INT, born INT,"
    "  bytes INT, owner INT, grp INT, mode INT, UNIQUE (object, directory, name));"
    "CREATE INDEX successions_at ON successions (directory, name);" FILED("successions"),
    FILED("states") FILED("places"),
    FILED("names") FILED("objects") "PRAGMA user_version = 1; COMMIT;",
};

void past_note_encode(struct writer *out, struct past_note note)
{
    writer_u64(out, note.born);
    writer_u64(out, note.id);
}

struct past_note past_note_decode(struct span value)
{
    struct reader in = reader_of(value);
    struct past_note note;

    if (reader_u64(&in, (uint64_t *)&note.born) < 0 || reader_u64(&in, (uint64_t *)&note.id) < 0 ||
        reader_end(&in) < 0)
        return (struct past_note){0};
    return note;
}

static int connect_to(const char *name, int flags, const char *vfs, struct database **out)
{
    sqlite3 *handle = NULL;
    const int code = sqlite3_open_v2(name, &handle, flags | SQLITE_OPEN_NOMUTEX, vfs);

    *out = database_new(handle);
    if (!*out)
        return -ENOMEM;
    /* With that, the write-ahead log needs no shared memory. */
    return code ? -EIO
                : database_script(*out, "PRAGMA locking_mode = EXCLUSIVE;"
                                        "PRAGMA temp_store = MEMORY");
}

static int read_version(struct database *catalog)
{
    int64_t version = 0;

    TRY(database_number(catalog, "PRAGMA user_version", NULL, &version));
    return version < 0                ? DATABASE_DAMAGED
           : version > SCHEMA_VERSION ? -EPROTONOSUPPORT
                                      : version > 0;
}

int catalog_open(const char *name, const char *vfs, struct database **out)
{
    AUTO(database_close) struct database *catalog = NULL;

    TRY(connect_to(name, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, vfs, &catalog));
    const int has_tables = read_version(catalog);

    TRY(has_tables);
    /* Small pages, since each that a commit changes goes whole into the log. */
    if (!has_tables)
        TRY(database_script(catalog, "PRAGMA page_size = 2048; PRAGMA auto_vacuum = INCREMENTAL"));
    TRY(database_script(catalog, "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                                 "PRAGMA secure_delete = FAST;" LIMIT_CACHE));
    for (size_t i = 0; !has_tables && i < COUNT_OF(schema); i++)
        TRY(database_script(catalog, schema[i]));
    *out = TAKE(catalog);
    return 0;
}

/* Returns 1 unless it is empty. Opening anything but a regular file could block, or do harm. */
static int check_regular(int folder, const char *name)
{
    struct stat status;

    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW))
        return -errno;
    if (!S_ISREG(status.st_mode))
        return DATABASE_DAMAGED;
    return faccessat(folder, name, R_OK, AT_EACCESS) ? -errno : status.st_size > 0;
}

/* How often the text occurs in the schema, followed by that character. */
static int count_in_schema(const char *text, char after)
{
    int count = 0;

    for (size_t i = 0; *text && i < COUNT_OF(schema); i++)
        for (const char *at = schema[i]; (at = strstr(at, text)); at++)
            count += at[strlen(text)] == after;
    return count;
}

/* With other columns or without the indexes, one query could take any time and memory. */
static int check_schema(struct database *catalog)
{
    AUTO(database_done) sqlite3_stmt *row = NULL;
    int missing = count_in_schema("CREATE", ' ');
    int found;

    TRY(database_query(catalog, "SELECT sql FROM sqlite_schema WHERE sql NOT NULL", NULL, &row));
    for (; (found = database_next(row)) > 0; missing--)
        if (!count_in_schema(database_text(row, 0) ?: "", ';'))
            return DATABASE_DAMAGED;
    return found ?: missing ? DATABASE_DAMAGED : 0;
}

int catalog_open_stored(int volume, int *folder, struct database **out)
{
    AUTO(database_close) struct database *catalog = NULL;
    char name[64];

    TRY(*folder = directory_open_at(volume, HISTORY_NAME));
    /* SQLite would delete the log of an empty one. */
    TRY(check_regular(*folder, CATALOG_NAME) ?: -ENOENT);
    const int logged = check_regular(*folder, CATALOG_NAME "-wal");
    const int journal = check_regular(*folder, CATALOG_NAME "-journal");

    TRY(logged == -ENOENT ? 0 : logged);
    TRY(journal == -ENOENT ? 0 : journal);
    /* Or else SQLite would make an empty log. */
    TRY(text_format(name, sizeof name, "file:/proc/self/fd/%d/" CATALOG_NAME "?immutable=%d",
                    *folder, logged <= 0));
    TRY(connect_to(name, SQLITE_OPEN_READONLY | SQLITE_OPEN_URI, "unix-none", &catalog));
    sqlite3 *handle = database_handle(catalog);

    sqlite3_limit(handle, SQLITE_LIMIT_LENGTH, STORED_VALUE_BYTES_MAX);
    sqlite3_db_config(handle, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
    sqlite3_db_config(handle, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
    sqlite3_db_config(handle, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    database_limit_steps(catalog, STORED_SCHEMA_STEPS_MAX);
    TRY(read_version(catalog) ?: -ENOENT);
    TRY(check_schema(catalog));
    TRY(database_script(catalog, LIMIT_CACHE));
    database_limit_steps(catalog, STORED_QUERY_STEPS_MAX);
    *out = TAKE(catalog);
    return 0;
}

#define SELECT_SNAPSHOT                                                                            \
    "SELECT number, name, kind, time, ends, own_bytes + bytes, oldest_epoch, is_foreign"           \
    " FROM snapshots WHERE "

static int read_snapshot(struct database *catalog, const char *sql, struct value key,
                         struct snapshot *out)
{
    AUTO(database_done) sqlite3_stmt *row = NULL;

    TRY(database_query(catalog, sql, VALUES(key), &row));
    const int found = database_next(row);

    if (found <= 0)
        return found;
    *out = (struct snapshot){
        .number = sqlite3_column_int64(row, 0),
        .kind = sqlite3_column_int(row, 2),
        .time = sqlite3_column_int64(row, 3),
        .ends = sqlite3_column_int64(row, 4),
        .bytes = sqlite3_column_int64(row, 5),
        .oldest_epoch = sqlite3_column_int(row, 6),
        .is_foreign = sqlite3_column_int(row, 7),
    };
    return text_format(out->name, sizeof out->name, "%s", database_text(row, 1) ?: "") < 0 ||
                   !snapshot_name_is_valid(out->name)
               ? DATABASE_DAMAGED
               : 1;
}

int catalog_next_snapshot(struct database *catalog, int64_t after, struct snapshot *out)
{
    return read_snapshot(catalog, SELECT_SNAPSHOT "number > ?1 AND +name NOT NULL ORDER BY number",
                         value_number(after), out);
}

int catalog_find_snapshot(struct database *catalog, const char *name, struct snapshot *out)
{
    return read_snapshot(catalog, SELECT_SNAPSHOT "name = ?1", value_text(name), out);
}

int catalog_sum_up(struct database *catalog, struct history_summary *out)
{
    AUTO(database_done) sqlite3_stmt *row = NULL;

    TRY(database_query(catalog,
                       "SELECT count(name), total(own_bytes + bytes),"
                       " min(ends) FILTER (WHERE ends AND name NOT NULL),"
                       " max(ends) FILTER (WHERE name NOT NULL) FROM snapshots",
                       NULL, &row));
    TRY(database_next(row));
    out->count = sqlite3_column_int(row, 0);
    out->bytes = MAX(sqlite3_column_int64(row, 1), 0);
    out->first_end = sqlite3_column_int64(row, 2);
    out->last_end = sqlite3_column_int64(row, 3);
    return 0;
}

int catalog_find_state(struct database *catalog, int64_t id, int64_t number, struct past_state *out)
{
    AUTO(database_done) sqlite3_stmt *row = NULL;

    TRY(database_query(catalog,
                       "SELECT size, mode, owner, grp, had_rules, writer, header FROM states"
                       " WHERE object = ?1 AND until >= ?2 ORDER BY until",
                       VALUES(value_number(id), value_number(number)), &row));
    const int found = database_next(row);

    if (found <= 0)
        return found;
    struct reader writer = reader_of(database_blob(row, 5));
    struct reader header = reader_of(database_blob(row, 6));

    out->size = sqlite3_column_int64(row, 0);
    out->mode = sqlite3_column_int(row, 1);
    out->owner = sqlite3_column_int64(row, 2);
    out->group = sqlite3_column_int64(row, 3);
    out->had_rules = sqlite3_column_int(row, 4);
    out->header_size = MIN(header.rest.size, sizeof out->header);
    return reader_copy(&writer, &out->writer, sizeof out->writer) < 0 ||
                   reader_copy(&header, out->header, out->header_size) < 0
               ? DATABASE_DAMAGED
               : 1;
}

int catalog_find_entry(struct database *catalog, int64_t directory, const char *name,
                       int64_t number, struct past_entry *out)
{
    AUTO(database_done) sqlite3_stmt *row = NULL;

    TRY(database_query(catalog,
                       "SELECT iif(object_born < ?3, object, 0), is_directory FROM names"
                       " WHERE directory = ?1 AND name = ?2 AND until >= ?3 ORDER BY until",
                       VALUES(value_number(directory), value_text(name), value_number(number)),
                       &row));
    const int found = database_next(row);

    if (found > 0)
        *out = (struct past_entry){sqlite3_column_int64(row, 0), sqlite3_column_int(row, 1)};
    return found;
}

int catalog_next_name(struct database *catalog, int64_t directory, int64_t from, int64_t to,
                      char name[256])
{
    AUTO(database_done) sqlite3_stmt *row = NULL;
    char after[256];

    TRY(text_format(after, sizeof after, "%s", name));
    TRY(database_query(
        catalog,
        "SELECT name FROM names WHERE directory = ?1 AND name > ?2"
        " AND +until >= ?3 AND +until < ?4 ORDER BY name",
        VALUES(value_number(directory), value_text(after), value_number(from), value_number(to)),
        &row));
    const int found = database_next(row);

    if (found <= 0)
        return found;
    return text_format(name, sizeof after, "%s", database_text(row, 0) ?: "") < 0 ||
                   strcmp(name, after) <= 0 || strchr(name, '/')
               ? DATABASE_DAMAGED
               : 1;
}

/* `slots` starts at the place `first`. */
static int find_in_chunk(struct database *catalog, int64_t id, int64_t number, uint64_t first,
                         size_t count, int64_t *slots)
{
    const unsigned shift = first % CHUNK_PLACES;
    uint64_t wanted = (count < CHUNK_PLACES ? (1ULL << count) - 1 : UINT64_MAX) << shift;
    AUTO(database_done) sqlite3_stmt *row = NULL;
    int found = 0;

    TRY(database_query(catalog,
                       "SELECT mask, stored, slot FROM places"
                       " WHERE object = ?1 AND chunk = ?2 AND until >= ?3 ORDER BY until",
                       VALUES(value_number(id), value_number((int64_t)(first / CHUNK_PLACES)),
                              value_number(number)),
                       &row));
    while (wanted && (found = database_next(row)) > 0) {
        const uint64_t stored = sqlite3_column_int64(row, 1);
        const int64_t slot = sqlite3_column_int64(row, 2);

        if (slot < 0 || slot > INT64_MAX - CHUNK_PLACES)
            return DATABASE_DAMAGED;
        for (uint64_t bits = wanted & sqlite3_column_int64(row, 0); bits; bits &= bits - 1) {
            const uint64_t bit = bits & -bits;

            slots[__builtin_ctzll(bit) - shift] =
                stored & bit ? slot + __builtin_popcountll(stored & (bit - 1)) : SLOT_ZEROS;
            wanted &= ~bit;
        }
    }
    return MIN(found, 0);
}

int catalog_find_slots(struct database *catalog, int64_t id, int64_t number, uint64_t first,
                       size_t count, int64_t *slots)
{
    for (size_t i = 0; i < count; i++)
        slots[i] = SLOT_LIVE;
    for (size_t done = 0, part; id && done < count; done += part) {
        part = MIN(count - done, CHUNK_PLACES - (first + done) % CHUNK_PLACES);
        TRY(find_in_chunk(catalog, id, number, first + done, part, slots + done));
    }
    return 0;
}
