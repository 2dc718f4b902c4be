#include "policy/daemon/files.h"

#include "common/log.h"
#include "common/text.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

DEFINE_AUTO(DIR, closedir)

static struct value value_of_key(const struct file *file)
{
    return value_blob(&file->key, sizeof file->key);
}

static int find_row(struct database *database, struct file *file)
{
    file->id = 0;
    return database_number(database, "SELECT id FROM files WHERE key = ?1",
                           VALUES(value_of_key(file)), &file->id);
}

int file_find(struct database *database, struct file *file)
{
    TRY(identity_key(&file->identity, &file->key));
    return find_row(database, file);
}

int file_of_call(const struct call *call, struct file *file, struct extent *extent)
{
    json_int_t first = 0;
    json_int_t last = BLOCKS_MAX - 1;
    json_int_t length = 0;
    json_t *identity;
    json_t *range = NULL;

    if (json_unpack(call->request, "{sos?os?I}", "file", &identity, "blocks", &range, "length",
                    &length) ||
        identity_from_json(identity, &file->identity) < 0 ||
        (range && json_unpack(range, "[II!]", &first, &last)) || first < 0 || first > last ||
        last >= (json_int_t)BLOCKS_MAX || length < 0 || length > (json_int_t)BLOCKS_MAX)
        return call_malformed(call);
    *extent = (struct extent){!range, first, last + 1, length};
    return file_find(call->service->database, file);
}

static int set_mark(const struct file *file, bool present)
{
    AUTO_CLOSE int marks = open(POLICY_MARKS, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    char name[FILE_KEY_TEXT_BYTES];

    text_hex(&file->key, sizeof file->key, name);
    if (marks < 0)
        return -errno;
    if (present ? mknodat(marks, name, S_IFREG | 0600, 0) : unlinkat(marks, name, 0)) {
        if (errno != (present ? EEXIST : ENOENT))
            return -errno;
        if (present)
            return 0;
    }
    return fsync(marks) ? -errno : 0;
}

static int add_row(struct database *database, struct file *file)
{
    TRY(database_run(database, "INSERT INTO files (key, creator) VALUES (?1, ?2)",
                     VALUES(value_of_key(file), value_text(file->identity.principal))));
    return find_row(database, file);
}

static int add_rows(struct database *database, struct file *file)
{
    TRY(add_row(database, file));
    return database_run(
        database, "INSERT INTO volumes VALUES (?1, ?2)",
        VALUES(value_number(file->id), value_blob(file->identity.volume_id, VOLUME_ID_BYTES)));
}

int file_enrol(struct database *database, struct file *file)
{
    if (!file->id)
        TRY(database_begin(database) ?: database_end(database, add_rows(database, file)));
    return set_mark(file, true);
}

int file_retire(struct database *database, const struct file *file)
{
    const struct value *values = VALUES(value_number(file->id));
    int64_t ranges = 0;

    TRY(database_number(database, "SELECT ranges FROM files WHERE id = ?1", values, &ranges));
    if (ranges || !file->id)
        return 0;
    TRY(set_mark(file, false));
    return database_run(database, "DELETE FROM files WHERE id = ?1", values);
}

int file_drop_ranges(struct database *database, const struct file *file)
{
    const struct value *values = VALUES(value_number(file->id));

    TRY(database_run(database, "DELETE FROM ranges WHERE file = ?1", values));
    return database_run(database, "UPDATE files SET ranges = 0 WHERE id = ?1", values);
}

int files_retire_unruled(struct database *database, const uint8_t *volume_id)
{
    for (struct file file = {0};;) {
        AUTO(database_done) sqlite3_stmt *row = NULL;

        TRY(database_query(database,
                           "SELECT id, key FROM files JOIN volumes ON file = id"
                           " WHERE id > ?1 AND volume = ?2 AND NOT ranges ORDER BY id LIMIT 1",
                           VALUES(value_number(file.id), value_blob(volume_id, VOLUME_ID_BYTES)),
                           &row));
        const int found = database_next(row);

        if (found <= 0)
            return found;
        struct reader key = reader_of(database_blob(row, 1));

        file.id = sqlite3_column_int64(row, 0);
        TRY(reader_copy(&key, &file.key, sizeof file.key));
        database_done(TAKE(row));
        TRY(file_retire(database, &file));
    }
}

static int mend_marks(struct database *database)
{
    for (struct file file = {0};;) {
        AUTO(database_done) sqlite3_stmt *row = NULL;

        TRY(database_query(database,
                           "SELECT id, key, ranges FROM files WHERE id > ?1 ORDER BY id LIMIT 1",
                           VALUES(value_number(file.id)), &row));
        int found = database_next(row);
        if (found <= 0)
            return found;
        if (sqlite3_column_bytes(row, 1) != sizeof file.key)
            return -EBADMSG;
        file.id = sqlite3_column_int64(row, 0);
        memcpy(&file.key, sqlite3_column_blob(row, 1), sizeof file.key);
        bool has_ranges = sqlite3_column_int64(row, 2);
        database_done(TAKE(row));
        TRY(has_ranges ? set_mark(&file, true) : file_retire(database, &file));
    }
}

/* Nobody knows what its rules were, so it is shut to all but its creator. */
static int shut(struct database *database, struct file *file, const char *name)
{
    TRY(add_row(database, file));
    const struct value *values = VALUES(value_number(file->id));
    TRY(database_run(database, "INSERT INTO ranges VALUES (?1, 0, NULL, NULL, '[]')", values));
    TRY(database_run(database, "UPDATE files SET ranges = 1 WHERE id = ?1", values));
    log_warning("the rules of file %s are missing from " DATABASE_FILE
                "; only its creator has access until they set new ones",
                name);
    return audit_own_change("shut", json_pack("{ss}", "key", name));
}

static int shut_lost_files(void *database)
{
    AUTO(closedir) DIR *marks = opendir(POLICY_MARKS);

    if (!marks)
        return -errno;
    for (const struct dirent *entry; (entry = readdir(marks));) {
        struct file file = {0};

        if (text_unhex(entry->d_name, &file.key, sizeof file.key) < 0)
            continue;
        TRY(find_row(database, &file));
        if (!file.id)
            TRY(shut(database, &file, entry->d_name));
    }
    return 0;
}

/*
 * A pending removal is a handle, in the column `doom`. In a copy of the server every handle is
 * stale, which would end the rules of a file that is still there. So they are cancelled when the
 * database is in another inode.
 */
static int cancel_foreign_removals(void *database)
{
    struct statx file;
    struct statvfs disk;
    char home[128];
    int64_t unused;

    if (statx(AT_FDCWD, DATABASE_FILE, 0, STATX_INO | STATX_BTIME, &file) ||
        statvfs(DATABASE_FILE, &disk))
        return -errno;
    TRY(text_format(home, sizeof home, "%lx %u:%u %llu %lld.%u", disk.f_fsid, file.stx_dev_major,
                    file.stx_dev_minor, file.stx_ino, file.stx_btime.tv_sec,
                    file.stx_btime.tv_nsec));
    const struct value *values = VALUES(value_text(home));
    int found = database_number(database, "SELECT 1 FROM home WHERE inode = ?1", values, &unused);
    if (found)
        return found;
    TRY(database_run(database, "UPDATE files SET doom = NULL WHERE doom IS NOT NULL", NULL));
    return database_run(database, "REPLACE INTO home (rowid, inode) VALUES (1, ?1)", values);
}

int files_reconcile(struct database *database)
{
    if (mkdir(POLICY_MARKS, 0700) && errno != EEXIST)
        return -errno;
    TRY(database_transact(database, cancel_foreign_removals, database));
    TRY(mend_marks(database));
    return database_transact(database, shut_lost_files, database);
}
