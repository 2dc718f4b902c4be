#include "policy/daemon/rules_file.h"

#include "common/files.h"
#include "common/text.h"

enum {
    SCHEMA_VERSION = 1,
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

/* The first release does without this, so a file may have no row here. */
static const char later_schema[] =
    "CREATE TABLE IF NOT EXISTS volumes (file INTEGER PRIMARY KEY REFERENCES files ON DELETE"
    "  CASCADE, volume BLOB NOT NULL);";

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

static int connect_to_file(sqlite3 **handle, int64_t *version)
{
    if (sqlite3_open_v2(DATABASE_FILE, handle, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE,
                        relative_vfs()) ||
        sqlite3_busy_timeout(*handle, BUSY_MS) ||
        sqlite3_exec(*handle, "PRAGMA user_version", note_version, version, NULL))
        return -EIO;
    /* Even the choice of journal would write to a file that is about to be refused. */
    if (*version < 0 || *version > SCHEMA_VERSION)
        return 0;
    if (sqlite3_exec(*handle,
                     "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                     "PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY",
                     NULL, NULL, NULL))
        return -EIO;
    if (*version == 0 && sqlite3_exec(*handle, schema, NULL, NULL, NULL))
        return -EIO;
    return sqlite3_exec(*handle, later_schema, NULL, NULL, NULL) ? -EIO : 0;
}

int rules_file_open(struct database **out, struct fault *fault)
{
    sqlite3 *handle = NULL;
    int64_t version = 0;
    const int result = connect_to_file(&handle, &version);
    AUTO(database_close) struct database *database = database_new(handle);

    if (!database)
        return -ENOMEM;
    if (result < 0)
        return FAIL(fault, FAULT_OTHER,
                    "cannot open " DATABASE_FILE ": %s; check the disk, or restore a backup",
                    sqlite3_errmsg(handle));
    if (version < 0)
        return FAIL(fault, FAULT_OTHER, DATABASE_FILE " is damaged; restore a backup");
    if (version > SCHEMA_VERSION)
        return FAIL(fault, FAULT_OTHER,
                    DATABASE_FILE " was written by a later version of rtnfs; upgrade this one");
    *out = TAKE(database);
    return 0;
}

DEFINE_AUTO(uint8_t, sqlite3_free)

int rules_file_copy(struct database *database, int fd)
{
    sqlite3_int64 size;
    AUTO(sqlite3_free)
    uint8_t *image = sqlite3_serialize(database_handle(database), "main", &size, 0);

    if (!image)
        return -ENOMEM;
    TRY(fd_write_all(fd, span_of(image, size)));
    return fsync(fd) ? -errno : 0;
}
