#include "policy/daemon/database.h"

#include "common/files.h"
#include "common/log.h"
#include "common/text.h"

#include <assert.h>

enum {
    SCHEMA_VERSION = 1,
    STATEMENTS_MAX = 96,
    BUSY_MS = 5000,
};

/* docs/reference/policy.md describes each column. */
static const char schema[] =
    "BEGIN;"
    "CREATE TABLE files (id INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE, creator TEXT NOT NULL,"
    "  ranges INTEGER NOT NULL DEFAULT 0, doom BLOB);"
    "CREATE INDEX doomed ON files (id) WHERE doom IS NOT NULL;"
    "CREATE TABLE ranges (file INTEGER NOT NULL REFERENCES files ON DELETE CASCADE,"
    "  first INTEGER NOT NULL, owner TEXT, offer TEXT, acl TEXT,"
    "  PRIMARY KEY (file, first)) WITHOUT ROWID;"
    "CREATE TABLE usage (creator TEXT PRIMARY KEY, ranges INTEGER NOT NULL) WITHOUT ROWID;"
    "CREATE TRIGGER tally AFTER UPDATE OF ranges ON files BEGIN"
    "  INSERT INTO usage VALUES (new.creator, new.ranges - old.ranges)"
    "  ON CONFLICT DO UPDATE SET ranges = ranges + excluded.ranges; END;"
    "CREATE TABLE groups (name TEXT PRIMARY KEY, manager TEXT NOT NULL) WITHOUT ROWID;"
    "CREATE INDEX managers ON groups (manager);"
    "CREATE TABLE members (name TEXT NOT NULL REFERENCES groups, member TEXT NOT NULL,"
    "  PRIMARY KEY (name, member)) WITHOUT ROWID;"
    "CREATE TABLE home (inode TEXT NOT NULL);"
    "PRAGMA user_version = 1;"
    "COMMIT;";

struct database {
    sqlite3 *handle;
    size_t count;
    struct prepared {
        const char *sql;
        sqlite3_stmt *statement;
    } prepared[STATEMENTS_MAX];
};

static int check(sqlite3 *handle, int code)
{
    if (code == SQLITE_OK)
        return 0;
    log_error(DATABASE_FILE ": %s; check the server's disk", sqlite3_errmsg(handle));
    return code == SQLITE_FULL ? -ENOSPC : -EIO;
}

static int keep_relative(sqlite3_vfs *vfs, const char *name, int capacity, char *out)
{
    (void)vfs;
    return text_format(out, capacity, "%s", name) < 0 ? SQLITE_CANTOPEN : SQLITE_OK;
}

/* SQLite would use absolute paths, but the service may not pass through the server's folder. */
static const char *relative_vfs(void)
{
    static sqlite3_vfs vfs;

    if (!vfs.zName) {
        vfs = *sqlite3_vfs_find(NULL);
        vfs.zName = "relative";
        vfs.xFullPathname = keep_relative;
        sqlite3_vfs_register(&vfs, false);
    }
    return vfs.zName;
}

static int note_version(void *version, int count, char **values, char **names)
{
    (void)count, (void)names;
    *(int64_t *)version = strtoll(values[0], NULL, 10);
    return 0;
}

static int connect_to_file(struct database *database, int64_t *version)
{
    if (sqlite3_open_v2(DATABASE_FILE, &database->handle,
                        SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, relative_vfs()) ||
        sqlite3_busy_timeout(database->handle, BUSY_MS) ||
        sqlite3_exec(database->handle, "PRAGMA user_version", note_version, version, NULL))
        return -EIO;
    /* Even the choice of journal would write to a file that is about to be refused. */
    if (*version < 0 || *version > SCHEMA_VERSION)
        return 0;
    if (sqlite3_exec(database->handle,
                     "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                     "PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY",
                     NULL, NULL, NULL))
        return -EIO;
    return *version == 0 && sqlite3_exec(database->handle, schema, NULL, NULL, NULL) ? -EIO : 0;
}

int database_open(struct database **out, struct fault *fault)
{
    AUTO(database_close) struct database *database = calloc(1, sizeof *database);
    int64_t version = 0;

    if (!database)
        return -ENOMEM;
    if (connect_to_file(database, &version) < 0)
        return FAIL(fault, FAULT_OTHER,
                    "cannot open " DATABASE_FILE ": %s; check the disk, or restore a backup",
                    sqlite3_errmsg(database->handle));
    if (version < 0)
        return FAIL(fault, FAULT_OTHER, DATABASE_FILE " is damaged; restore a backup");
    if (version > SCHEMA_VERSION)
        return FAIL(fault, FAULT_OTHER,
                    DATABASE_FILE " was written by a later version of rtnfs; upgrade this one");
    *out = TAKE(database);
    return 0;
}

void database_close(struct database *database)
{
    for (size_t i = 0; i < database->count; i++)
        sqlite3_finalize(database->prepared[i].statement);
    sqlite3_close(database->handle);
    free(database);
}

sqlite3 *database_handle(struct database *database)
{
    return database->handle;
}

DEFINE_AUTO(uint8_t, sqlite3_free)

int database_copy(struct database *database, int fd)
{
    sqlite3_int64 size;
    AUTO(sqlite3_free) uint8_t *image = sqlite3_serialize(database->handle, "main", &size, 0);

    if (!image)
        return -ENOMEM;
    TRY(fd_write_all(fd, span_of(image, size)));
    return fsync(fd) ? -errno : 0;
}

struct value value_number(int64_t number)
{
    return (struct value){SQLITE_INTEGER, .number = number};
}

struct value value_text(const char *text)
{
    return (struct value){SQLITE_TEXT, .bytes = text ? span_of_text(text) : span_of(NULL, 0)};
}

struct value value_blob(const void *data, size_t size)
{
    return (struct value){SQLITE_BLOB, .bytes = span_of(data, size)};
}

static int bind_value(sqlite3_stmt *statement, int index, const struct value *value)
{
    const struct span bytes = value->bytes;

    if (value->type == SQLITE_INTEGER)
        return sqlite3_bind_int64(statement, index, value->number);
    if (value->type == SQLITE_TEXT)
        return sqlite3_bind_text(statement, index, (const char *)bytes.data, (int)bytes.size, NULL);
    return sqlite3_bind_blob(statement, index, bytes.data, (int)bytes.size, NULL);
}

int database_query(struct database *database, const char *sql, const struct value *values,
                   sqlite3_stmt **out)
{
    struct prepared *found = database->prepared;

    while (found < database->prepared + database->count && found->sql != sql)
        found++;
    if (found == database->prepared + database->count) {
        assert(database->count < STATEMENTS_MAX);
        TRY(check(database->handle,
                  sqlite3_prepare_v2(database->handle, sql, -1, &found->statement, NULL)));
        found->sql = sql;
        database->count++;
    }
    *out = found->statement;
    /* Statements may share a list, and each takes as much of it as it names. */
    for (int i = 0; values && values[i].type && i < sqlite3_bind_parameter_count(*out); i++)
        TRY(check(database->handle, bind_value(*out, i + 1, &values[i])));
    return 0;
}

int database_next(sqlite3_stmt *statement)
{
    int code = sqlite3_step(statement);

    if (code == SQLITE_ROW || code == SQLITE_DONE)
        return code == SQLITE_ROW;
    return check(sqlite3_db_handle(statement), code);
}

void database_done(sqlite3_stmt *statement)
{
    sqlite3_reset(statement);
    sqlite3_clear_bindings(statement);
}

const char *database_text(sqlite3_stmt *statement, int column)
{
    return (const char *)sqlite3_column_text(statement, column);
}

int database_run(struct database *database, const char *sql, const struct value *values)
{
    AUTO(database_done) sqlite3_stmt *statement = NULL;

    TRY(database_query(database, sql, values, &statement));
    TRY(database_next(statement));
    return sqlite3_changes(database->handle);
}

int database_number(struct database *database, const char *sql, const struct value *values,
                    int64_t *out)
{
    AUTO(database_done) sqlite3_stmt *statement = NULL;

    TRY(database_query(database, sql, values, &statement));
    int found = database_next(statement);
    if (found > 0)
        *out = sqlite3_column_int64(statement, 0);
    return found;
}

int database_transact(struct database *database, int (*work)(void *), void *argument)
{
    TRY(database_run(database, "BEGIN IMMEDIATE", NULL));
    int result = work(argument);

    if (result >= 0)
        result = database_run(database, "COMMIT", NULL);
    if (!sqlite3_get_autocommit(database->handle))
        sqlite3_exec(database->handle, "ROLLBACK", NULL, NULL, NULL);
    return result < 0 ? result : 0;
}
