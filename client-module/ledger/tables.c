#include "client-module/ledger/tables.h"

#include "client-module/ledger/cell.h"
#include "common/files.h"
#include "common/text.h"

#include <fcntl.h>
#include <pthread.h>
#include <sqlite3.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#define VFS_NAME "rtnfs-ledger"

enum {
    SCHEMA_VERSION = 2,
    BUSY_MS = 10000,
    /* Every command pays for the check. Damage to a larger file is found when it is reached. */
    CHECKED_BYTES_MAX = 256 << 10,
};

/* Ids are random, so each new entry dirties a page of its own. Small pages make that cheap. */
static const char schema[] =
    "PRAGMA page_size = 1024; PRAGMA auto_vacuum = FULL; PRAGMA user_version = 1;"
    "CREATE TABLE volume (id BLOB NOT NULL, serial INTEGER NOT NULL, record BLOB);"
    "CREATE TABLE objects (id BLOB PRIMARY KEY, cell BLOB NOT NULL, gone INTEGER) WITHOUT ROWID;"
    "CREATE INDEX departures ON objects (gone) WHERE gone NOT NULL;";

/* From version 1. */
static const char additions[] =
    "ALTER TABLE volume ADD COLUMN era INTEGER NOT NULL DEFAULT 0;"
    "CREATE TABLE unpublished (id BLOB PRIMARY KEY, cell BLOB NOT NULL, generation INTEGER)"
    "  WITHOUT ROWID;"
    "CREATE TABLE undone (public_key BLOB PRIMARY KEY, epoch INTEGER NOT NULL);"
    "CREATE TABLE pins (id BLOB PRIMARY KEY, pin BLOB NOT NULL) WITHOUT ROWID;"
    "PRAGMA user_version = 2;";

enum statement {
    VERSION,
    CHECK,
    ADD_VOLUME,
    GET_VOLUME,
    PUT_RECORD,
    GET,
    PUT,
    DELETE,
    TRIM,
    EACH,
    EACH_UNMET,
    UNMARK,
    PUT_UNPUBLISHED,
    DELETE_UNPUBLISHED,
    EACH_UNPUBLISHED,
    GET_ERA,
    PUT_ERA,
    PUT_UNDONE,
    DROP_UNDONE,
    EACH_UNDONE,
    GET_PIN,
    PUT_PIN,
    ANY_PIN,
    STATEMENT_COUNT,
};

static const char *const texts[STATEMENT_COUNT] = {
    [VERSION] = "PRAGMA user_version",
    [CHECK] = "SELECT quick_check = 'ok' FROM pragma_quick_check",
    [ADD_VOLUME] = "INSERT INTO volume VALUES (?1, 0, NULL)",
    [GET_VOLUME] = "SELECT id, serial, record FROM volume",
    [PUT_RECORD] = "UPDATE volume SET record = ?1, serial = ?3",
    [GET] = ("SELECT id, cell, EXISTS (SELECT 1 FROM unpublished WHERE id = ?1 AND generation) "
             "FROM objects WHERE id = ?1"),
    [PUT] = ("REPLACE INTO objects VALUES (?1, ?2, CASE WHEN ?3 THEN "
             "(SELECT ifnull(max(gone), 0) + 1 FROM objects WHERE gone NOT NULL) END)"),
    [DELETE] = "DELETE FROM objects WHERE id = ?1",
    [TRIM] = ("DELETE FROM objects WHERE gone <= (SELECT gone FROM objects WHERE gone NOT NULL "
              "ORDER BY gone DESC LIMIT 1 OFFSET ?3)"),
    [EACH] = "SELECT id, cell FROM objects",
    [EACH_UNMET] = "SELECT id, cell FROM marks",
    [UNMARK] = "DELETE FROM marks WHERE id = ?1",
    /* The generation is null for a state that is only offered, and is no change of ours. */
    [PUT_UNPUBLISHED] = "REPLACE INTO unpublished VALUES (?1, ?2, ?3)",
    [DELETE_UNPUBLISHED] = "DELETE FROM unpublished WHERE id = ?1 AND ifnull(generation <= ?3, 1)",
    [EACH_UNPUBLISHED] = "SELECT id, cell FROM unpublished",
    [GET_ERA] = "SELECT era FROM volume",
    [PUT_ERA] = "UPDATE volume SET era = ?3",
    [PUT_UNDONE] = "REPLACE INTO undone VALUES (?1, ?3)",
    [DROP_UNDONE] = "DELETE FROM undone WHERE public_key != zeroblob(length(public_key))",
    [EACH_UNDONE] = "SELECT public_key, epoch FROM undone ORDER BY rowid DESC LIMIT ?3",
    [GET_PIN] = "SELECT pin FROM pins WHERE id = ?1",
    [PUT_PIN] = "REPLACE INTO pins VALUES (?1, ?2)",
    [ANY_PIN] = "SELECT 1 FROM pins LIMIT 1",
};

/* For ?1, ?2 and ?3. A statement takes those that it names. */
struct parameters {
    struct span first;
    struct span second;
    int64_t third;
};

struct tables {
    int folder;
    sqlite3 *connection;
    sqlite3_stmt *prepared[STATEMENT_COUNT];
};

DEFINE_AUTO(sqlite3_stmt, sqlite3_reset)
DEFINE_AUTO(void, sqlite3_free)

/* Returns 1 for a row. The statements are sound, so a plain error means a spoilt schema. */
static int translate(const struct tables *tables, int code)
{
    int error = sqlite3_system_errno(tables->connection);

    switch (code) {
    case SQLITE_OK:
    case SQLITE_DONE:
        return 0;
    case SQLITE_ROW:
        return 1;
    case SQLITE_ERROR:
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
        return -EBADMSG;
    case SQLITE_FULL:
        return -ENOSPC;
    case SQLITE_READONLY:
        return -EROFS;
    case SQLITE_BUSY:
        return -EBUSY;
    case SQLITE_NOMEM:
        return -ENOMEM;
    default:
        return error > 0 ? -error : -EIO;
    }
}

static int execute(struct tables *tables, const char *sql)
{
    return translate(tables, sqlite3_exec(tables->connection, sql, NULL, NULL, NULL));
}

/* Takes the first step. */
static int query(struct tables *tables, enum statement which, struct parameters with,
                 sqlite3_stmt **out)
{
    sqlite3_stmt **statement = &tables->prepared[which];
    int count;

    if (!*statement)
        TRY(translate(tables,
                      sqlite3_prepare_v2(tables->connection, texts[which], -1, statement, NULL)));
    *out = *statement;
    count = sqlite3_bind_parameter_count(*out);
    if (count >= 1)
        sqlite3_bind_blob64(*out, 1, with.first.data, with.first.size, SQLITE_STATIC);
    if (count >= 2)
        sqlite3_bind_blob64(*out, 2, with.second.data, with.second.size, SQLITE_STATIC);
    if (count >= 3)
        sqlite3_bind_int64(*out, 3, with.third);
    return translate(tables, sqlite3_step(*out));
}

static int run(struct tables *tables, enum statement which, struct parameters with)
{
    AUTO(sqlite3_reset) sqlite3_stmt *statement = NULL;

    return query(tables, which, with, &statement);
}

static int query_one(struct tables *tables, enum statement which, sqlite3_stmt **out)
{
    int found = query(tables, which, (struct parameters){0}, out);

    return found == 0 ? -EBADMSG : found;
}

static int query_number(struct tables *tables, enum statement which, int *out)
{
    AUTO(sqlite3_reset) sqlite3_stmt *row = NULL;

    TRY(query_one(tables, which, &row));
    *out = sqlite3_column_int(row, 0);
    return 0;
}

static struct parameters with_id(const uint8_t id[OBJECT_ID_BYTES])
{
    return (struct parameters){.first = span_of(id, OBJECT_ID_BYTES)};
}

static struct span column(sqlite3_stmt *row, int index)
{
    const void *data = sqlite3_column_blob(row, index);

    return span_of(data, sqlite3_column_bytes(row, index));
}

static int keep_path(sqlite3_vfs *vfs, const char *path, int capacity, char *out)
{
    (void)vfs;
    return text_format(out, capacity, "%s", path) < 0 ? SQLITE_CANTOPEN : SQLITE_OK;
}

/*
 * SQLite looks for its journal by path in every transaction, and a mount may cover that path. So
 * it gets one through /proc/self/fd, and a VFS that does not resolve that back to the real one.
 */
static void register_vfs(void)
{
    static sqlite3_vfs vfs;

    vfs = *sqlite3_vfs_find("unix");
    vfs.zName = VFS_NAME;
    vfs.xFullPathname = keep_path;
    sqlite3_vfs_register(&vfs, false);
}

static struct tables *tables_new(void)
{
    struct tables *tables = calloc(1, sizeof *tables);

    if (tables)
        tables->folder = -1;
    return tables;
}

static int connect_to(struct tables *tables, const char *path)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX;

    pthread_once(&once, register_vfs);
    const int code = sqlite3_open_v2(path, &tables->connection, flags, VFS_NAME);
    TRY(translate(tables, code));
    return translate(tables, sqlite3_busy_timeout(tables->connection, BUSY_MS));
}

/* Built in memory and put in place whole, so that a short or empty file can only be damage. */
static int create(const char *path, struct span volume_id)
{
    AUTO(tables_close) struct tables *tables = tables_new();
    AUTO(sqlite3_free) void *image = NULL;
    sqlite3_int64 size;

    TRY(tables ? connect_to(tables, ":memory:") : -ENOMEM);
    TRY(execute(tables, schema));
    TRY(run(tables, ADD_VOLUME, (struct parameters){.first = volume_id}));
    TRY(execute(tables, additions));
    image = sqlite3_serialize(tables->connection, "main", &size, 0);
    return image ? file_replace(path, span_of(image, size), 0600) : -ENOMEM;
}

static int ignore_entry(void *context, const struct ledger_entry *entry)
{
    (void)context;
    (void)entry;
    return 0;
}

static int check_contents(struct tables *tables)
{
    int is_sound;

    TRY(query_number(tables, CHECK, &is_sound));
    return is_sound ? tables_each(tables, TABLES_ALL, ignore_entry, NULL) : -EBADMSG;
}

/* Returns its version. */
static int check(struct tables *tables, struct span volume_id, off_t size)
{
    AUTO(sqlite3_reset) sqlite3_stmt *row = NULL;
    int version;

    TRY(query_number(tables, VERSION, &version));
    if (version < 1 || version > SCHEMA_VERSION)
        return version > SCHEMA_VERSION ? -EPROTONOSUPPORT : -EBADMSG;
    if (size <= CHECKED_BYTES_MAX)
        TRY(check_contents(tables));
    TRY(query_one(tables, GET_VOLUME, &row));
    return span_equal(column(row, 0), volume_id) ? version : -EXDEV;
}

/*
 * Not WAL, whose index is in shared memory: the folder may be in a home that several machines
 * mount. A rollback journal needs only file locks. It persists, so that no machine can overlook it
 * through a cached absence of the name.
 */
static int choose_journal(struct tables *tables)
{
    const int result = execute(tables, "PRAGMA journal_mode = PERSIST");

    /* A database in WAL mode can leave it only when nobody else has it open. */
    TRY(result == -EBUSY ? 0 : result);
    return execute(tables, "PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 1048576");
}

int tables_open(const char *folder, const uint8_t volume_id[VOLUME_ID_BYTES], struct tables **out)
{
    AUTO(tables_close) struct tables *tables = tables_new();
    struct span id = span_of(volume_id, VOLUME_ID_BYTES);
    struct stat file = {0};
    char path[64];

    if (!tables)
        return -ENOMEM;
    tables->folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (tables->folder < 0)
        return -errno;
    TRY(text_format(path, sizeof path, "/proc/self/fd/%d/ledger.db", tables->folder));
    if (stat(path, &file) < 0)
        TRY(errno == ENOENT ? create(path, id) : -errno);
    TRY(connect_to(tables, path));
    const int version = check(tables, id, file.st_size);

    TRY(version);
    TRY(choose_journal(tables));
    *out = TAKE(tables);
    return version < SCHEMA_VERSION;
}

int tables_upgrade(struct tables *tables)
{
    TRY(tables_begin(tables));
    return tables_end(tables, execute(tables, additions));
}

void tables_close(struct tables *tables)
{
    for (size_t i = 0; i < STATEMENT_COUNT; i++)
        sqlite3_finalize(tables->prepared[i]);
    sqlite3_close(tables->connection);
    close_scoped(&tables->folder);
    free(tables);
}

int tables_begin(struct tables *tables)
{
    return execute(tables, "BEGIN IMMEDIATE");
}

int tables_end(struct tables *tables, int result)
{
    if (result >= 0)
        result = run(tables, TRIM, (struct parameters){.third = TABLES_GONE_MAX});
    if (result >= 0)
        result = execute(tables, "COMMIT");
    if (result < 0 && !sqlite3_get_autocommit(tables->connection))
        (void)execute(tables, "ROLLBACK");
    return result;
}

static int entry_of_row(sqlite3_stmt *row, struct ledger_entry *out)
{
    TRY(cell_unpack(column(row, 1), out));
    return span_equal(column(row, 0), span_of(out->id, OBJECT_ID_BYTES)) ? 0 : -EBADMSG;
}

int tables_get(struct tables *tables, const uint8_t id[OBJECT_ID_BYTES], struct ledger_entry *out)
{
    AUTO(sqlite3_reset) sqlite3_stmt *row = NULL;
    int found = query(tables, GET, with_id(id), &row);

    *out = (struct ledger_entry){0};
    return found > 0 ? entry_of_row(row, out) ?: sqlite3_column_int(row, 2) : found;
}

static int put_cell(struct tables *tables, enum statement which, const struct ledger_entry *entry,
                    int64_t third)
{
    struct parameters with = with_id(entry->id);
    uint8_t cell[CELL_BYTES_MAX];
    int size = cell_pack(entry, cell);

    TRY(size);
    with.second = span_of(cell, size);
    with.third = third;
    return run(tables, which, with);
}

int tables_put(struct tables *tables, const struct ledger_entry *entry)
{
    return put_cell(tables, PUT, entry, entry->flags & LEDGER_GONE);
}

int tables_put_unpublished(struct tables *tables, const struct ledger_entry *entry)
{
    return put_cell(tables, PUT_UNPUBLISHED, entry, (int64_t)entry->generation);
}

int tables_delete_unpublished(struct tables *tables, const struct ledger_entry *entry)
{
    struct parameters with = with_id(entry->id);

    with.third = (int64_t)entry->generation;
    return run(tables, DELETE_UNPUBLISHED, with);
}

int tables_delete_all_unpublished(struct tables *tables)
{
    return execute(tables, "DELETE FROM unpublished");
}

int tables_offer_all(struct tables *tables)
{
    return execute(tables, "INSERT OR IGNORE INTO unpublished "
                           "SELECT id, cell, NULL FROM objects WHERE gone IS NULL");
}

int tables_delete_all(struct tables *tables)
{
    return execute(tables, "DELETE FROM objects") ?: tables_delete_all_unpublished(tables);
}

int tables_delete(struct tables *tables, const uint8_t id[OBJECT_ID_BYTES])
{
    return run(tables, DELETE, with_id(id));
}

int tables_each(struct tables *tables, enum tables_set set,
                int (*visit)(void *, const struct ledger_entry *), void *context)
{
    static const enum statement statements[] = {
        [TABLES_ALL] = EACH, [TABLES_UNMET] = EACH_UNMET, [TABLES_UNPUBLISHED] = EACH_UNPUBLISHED};
    AUTO(sqlite3_reset) sqlite3_stmt *row = NULL;
    struct ledger_entry entry;
    int found;

    if (set == TABLES_UNMET)
        TRY(execute(tables, "DELETE FROM marks WHERE cell IS NOT "
                            "(SELECT cell FROM objects WHERE objects.id = marks.id)"));
    found = query(tables, statements[set], (struct parameters){0}, &row);
    for (; found > 0; found = translate(tables, sqlite3_step(row))) {
        TRY(entry_of_row(row, &entry));
        const int result = visit(context, &entry);

        if (result)
            return MIN(result, 0);
    }
    return found;
}

int tables_mark_all(struct tables *tables)
{
    return execute(tables, "CREATE TEMP TABLE IF NOT EXISTS marks (id BLOB PRIMARY KEY, cell BLOB)"
                           "  WITHOUT ROWID;"
                           "DELETE FROM marks; INSERT INTO marks SELECT id, cell FROM objects");
}

int tables_unmark(struct tables *tables, const uint8_t id[OBJECT_ID_BYTES])
{
    return run(tables, UNMARK, with_id(id));
}

int tables_get_record(struct tables *tables, uint64_t *serial, uint8_t **record, size_t *size)
{
    AUTO(sqlite3_reset) sqlite3_stmt *row = NULL;
    struct span bytes;

    TRY(query_one(tables, GET_VOLUME, &row));
    bytes = column(row, 2);
    *record = malloc(bytes.size + 1);
    if (!*record)
        return -ENOMEM;
    if (bytes.size)
        memcpy(*record, bytes.data, bytes.size);
    *size = bytes.size;
    *serial = sqlite3_column_int64(row, 1);
    return 0;
}

int tables_put_record(struct tables *tables, uint64_t serial, struct span record)
{
    return run(tables, PUT_RECORD, (struct parameters){.first = record, .third = (int64_t)serial});
}

int tables_get_era(struct tables *tables, uint64_t *start)
{
    AUTO(sqlite3_reset) sqlite3_stmt *row = NULL;

    TRY(query_one(tables, GET_ERA, &row));
    *start = sqlite3_column_int64(row, 0);
    return 0;
}

int tables_put_era(struct tables *tables, uint64_t start)
{
    return run(tables, PUT_ERA, (struct parameters){.third = (int64_t)start});
}

int tables_put_undone(struct tables *tables, const struct undone_removal *removal)
{
    return run(tables, PUT_UNDONE,
               (struct parameters){span_of(removal->public_key, sizeof removal->public_key),
                                   .third = removal->epoch});
}

int tables_drop_undone(struct tables *tables)
{
    return run(tables, DROP_UNDONE, (struct parameters){0});
}

int tables_get_undone(struct tables *tables, struct undone_removal *out)
{
    AUTO(sqlite3_reset) sqlite3_stmt *row = NULL;
    int found = query(tables, EACH_UNDONE, (struct parameters){.third = INDEX_UNDONE_MAX}, &row);
    int count = 0;

    for (; found > 0; found = translate(tables, sqlite3_step(row)), count++) {
        struct reader key = reader_of(column(row, 0));

        out[count] = (struct undone_removal){.epoch = sqlite3_column_int(row, 1)};
        TRY(reader_copy(&key, out[count].public_key, sizeof out->public_key));
    }
    return found ?: count;
}

int tables_have_pins(struct tables *tables)
{
    return run(tables, ANY_PIN, (struct parameters){0});
}

int tables_get_pin(struct tables *tables, const uint8_t id[OBJECT_ID_BYTES], struct seal_pin *out)
{
    AUTO(sqlite3_reset) sqlite3_stmt *row = NULL;
    const int found = query(tables, GET_PIN, with_id(id), &row);

    out->marks.count = 0;
    if (found <= 0)
        return found;
    struct reader in = reader_of(column(row, 0));

    TRY(reader_copy(&in, out->slot, sizeof out->slot));
    TRY(reader_u32(&in, &out->epoch));
    TRY(seal_marks_decode(&in, &out->marks));
    return reader_end(&in);
}

int tables_put_pin(struct tables *tables, const uint8_t id[OBJECT_ID_BYTES],
                   const struct seal_pin *pin)
{
    uint8_t bytes[sizeof *pin];
    struct writer out = writer_of(bytes, sizeof bytes);
    struct parameters with = with_id(id);

    writer_copy(&out, pin->slot, sizeof pin->slot);
    writer_u32(&out, pin->epoch);
    seal_marks_encode(&out, &pin->marks);
    with.second = writer_span(&out);
    return run(tables, PUT_PIN, with);
}

int tables_delete_all_pins(struct tables *tables)
{
    return execute(tables, "DELETE FROM pins");
}
