/*
 * First every name that goes is taken away, and what is to get another is put aside. Then every
 * new name is given. So each step finds an object where one of the two trees has it, or aside.
 */
#include "tools/mirror/switch.h"

#include "common/descent.h"
#include "common/text.h"
#include "format/mirror.h"
#include "tools/mirror/body.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

enum {
    COPY_PLACES = 128,
    NAME_ROOM_BYTES = 512, /* in a directory, the index and its journal */
};

/* The directory that the last row was about. */
struct cursor {
    struct mirror_folder *folder;
    enum side side;
    struct object_key key;
    int fd;
};

static void cursor_close(struct cursor *cursor)
{
    close_scoped(&cursor->fd);
}

/* A row starts with a directory, a name and an object. */
static int move_to(struct cursor *cursor, sqlite3_stmt *row, struct key_text *name,
                   struct object_key *object)
{
    struct object_key directory;

    TRY(index_column(row, 1, object));
    *name = key_spell(*object);
    TRY(index_column(row, 2, object));
    TRY(index_column(row, 0, &directory));
    if (cursor->fd >= 0 && memcmp(&directory, &cursor->key, sizeof directory) == 0)
        return 0;
    cursor_close(cursor);
    cursor->key = directory;
    cursor->fd = mirror_folder_open_directory(cursor->folder, directory, cursor->side);
    return MIN(cursor->fd, 0);
}

static int unless_done(int failed)
{
    return failed && errno != ENOENT && errno != EEXIST ? -errno : 0;
}

static int remove_name(sqlite3_stmt *row, void *argument)
{
    struct cursor *cursor = argument;
    const int aside = cursor->folder->aside;
    struct object_key object;
    struct key_text name;
    const int result = move_to(cursor, row, &name, &object);

    if (result < 0)
        return result == -ENOENT ? 0 : result;
    if (sqlite3_column_int(row, 3))
        return unless_done(renameat(cursor->fd, name.text, aside, key_spell(object).text));
    if (sqlite3_column_int(row, 4))
        TRY(unless_done(linkat(cursor->fd, name.text, aside, key_spell(object).text, 0)));
    return folder_remove(cursor->fd, name.text);
}

static int make_aside(sqlite3_stmt *row, void *folder)
{
    struct object_key key;

    TRY(index_column(row, 0, &key));
    return unless_done(mkdirat(((struct mirror_folder *)folder)->aside, key_spell(key).text, 0700));
}

/* With no record, no reader takes the folder for a copy. */
static int remove_names(struct mirror_folder *folder)
{
    SCOPED(cursor_close) struct cursor cursor = {folder, OLD_TREE, .fd = -1};

    TRY(folder_remove(folder->root, VOLUME_RECORD_NAME));
    if (fsync(folder->root))
        return -errno;
    TRY(folder_remove(folder->root, PUBLISHED_NAME));
    TRY(index_each(folder->index,
                   "SELECT directory, name, object, is_directory, EXISTS (SELECT 1 FROM names WHERE"
                   " object = key AND change < " REMOVED ") FROM names INDEXED BY changes"
                   " CROSS JOIN objects ON key = object WHERE change AND change = " REMOVED,
                   NULL, remove_name, &cursor));
    return index_each(
        folder->index,
        "SELECT object FROM names INDEXED BY changes CROSS JOIN objects ON key = object"
        " WHERE change AND change = " ADDED " AND is_directory",
        NULL, make_aside, folder);
}

struct patching {
    int from, to;
    uint8_t *buffer;
};

/* A hole's place may hold anything, so that one cannot be punched is no failure. */
static int apply_patch(sqlite3_stmt *row, void *argument)
{
    const struct patching *patching = argument;
    const int64_t first = sqlite3_column_int64(row, 0);
    const int64_t count = sqlite3_column_int64(row, 1);

    if (sqlite3_column_int(row, 2)) {
        (void)!fallocate(patching->to, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                         first * BLOCK_BYTES, count * BLOCK_BYTES);
        return 0;
    }
    TRY(count < 0 || count > COPY_PLACES
            ? DATABASE_DAMAGED
            : places_read(patching->from, first, count, patching->buffer));
    return places_write(patching->to, first, span_of(patching->buffer, count * BLOCK_BYTES));
}

static int patch(struct mirror_folder *folder, struct object_key key, bool is_directory)
{
    const int staged = openat(folder->staged, key_spell_staged(key).text, O_RDONLY | O_CLOEXEC);
    AUTO(body_free) struct body *body = body_new(staged < 0 ? -errno : staged);
    AUTO_CLOSE int to = mirror_folder_open_body(folder, key, NEW_TREE, is_directory, O_WRONLY);
    AUTO_FREE uint8_t *buffer = malloc((size_t)COPY_PLACES * BLOCK_BYTES);
    uint16_t mode;

    TRY(to);
    TRY(body && buffer ? body_load(body) : -ENOMEM);
    TRY(index_each(folder->index, "SELECT first, count, is_hole FROM patches WHERE key = ?1",
                   VALUES(value_of_key(&key)), apply_patch,
                   &(struct patching){body->fd, to, buffer}));
    const off_t size = (off_t)layout_body_bytes(body->header.blocks, body->header.spill_bytes);

    return (lseek(to, 0, SEEK_END) > size && ftruncate(to, size)) ||
                   fgetxattr(body->fd, MIRROR_MODE_XATTR, &mode, sizeof mode) < 0 ||
                   fsetxattr(to, MIRROR_MODE_XATTR, &mode, sizeof mode, 0) ||
                   fsetxattr(to, HEADER_XATTR, body->stored, body->stored_size, 0)
               ? -errno
               : 0;
}

static int link_over(int from, const char *from_name, int to, const char *to_name)
{
    struct stat source, target;

    if (linkat(from, from_name, to, to_name, 0) == 0)
        return 0;
    if (errno != EEXIST || fstatat(from, from_name, &source, AT_SYMLINK_NOFOLLOW) ||
        fstatat(to, to_name, &target, AT_SYMLINK_NOFOLLOW))
        return -errno;
    if (source.st_ino == target.st_ino)
        return 0;
    TRY(folder_remove(to, to_name));
    return linkat(from, from_name, to, to_name, 0) ? -errno : 0;
}

static int unless_lost(struct mirror_folder *folder, int result)
{
    folder->state.has_lost |= result == -ENOENT;
    return result == -ENOENT ? 0 : result;
}

static int put_body(sqlite3_stmt *row, void *argument)
{
    struct mirror_folder *folder = argument;
    struct object_key key;

    TRY(index_column(row, 0, &key));
    if (!sqlite3_column_int(row, 1))
        return unless_lost(folder, patch(folder, key, sqlite3_column_int(row, 2)));
    AUTO_CLOSE int directory = mirror_folder_open_directory(folder, key, NEW_TREE);

    TRY(directory);
    return unless_lost(folder, link_over(folder->staged, key_spell_staged(key).text, directory,
                                         DIRECTORY_BODY_NAME));
}

static int add_name(sqlite3_stmt *row, void *argument)
{
    struct cursor *cursor = argument;
    struct mirror_folder *folder = cursor->folder;
    struct key_text name, source;
    struct object_key object;

    TRY(move_to(cursor, row, &name, &object));
    if (sqlite3_column_int(row, 3))
        return renameat(folder->aside, key_spell(object).text, cursor->fd, name.text) &&
                       errno != ENOENT
                   ? -errno
                   : 0;
    if (sqlite3_column_int(row, 4))
        return unless_lost(folder, link_over(folder->staged, key_spell_staged(object).text,
                                             cursor->fd, name.text));
    AUTO_CLOSE int from = mirror_folder_find(folder, object, NEW_TREE, &source);

    return unless_lost(folder,
                       from < 0 ? from : link_over(from, source.text, cursor->fd, name.text));
}

static int add_names(struct mirror_folder *folder)
{
    SCOPED(cursor_close) struct cursor cursor = {folder, NEW_TREE, .fd = -1};

    TRY(index_each(folder->index,
                   "SELECT key, is_whole, is_directory FROM staged CROSS JOIN objects USING (key)"
                   " WHERE (is_directory OR NOT is_whole) AND (key = zeroblob(16) OR EXISTS"
                   " (SELECT 1 FROM names WHERE object = key AND change < " REMOVED "))",
                   NULL, put_body, folder));
    TRY(index_each(
        folder->index,
        "SELECT directory, name, object, is_directory, (SELECT is_whole FROM staged WHERE"
        " staged.key = object) FROM names INDEXED BY changes CROSS JOIN objects ON key = object"
        " WHERE change AND change = " ADDED " UNION ALL"
        " SELECT directory, name, object, 0, 1 FROM staged CROSS JOIN objects USING (key)"
        " CROSS JOIN names ON object = key WHERE is_whole AND NOT is_directory AND change = " KEPT,
        NULL, add_name, &cursor));
    TRY(unless_done(renameat(folder->staged, PUBLISHED_NAME, folder->root, PUBLISHED_NAME)));
    return unless_done(renameat(folder->staged, MIRROR_BUNDLE, folder->own, MIRROR_BUNDLE));
}

static int enter_phase(struct mirror_folder *folder, enum phase phase)
{
    folder->state.phase = phase;
    return syncfs(folder->root) ? -errno : index_write_state(folder->index, &folder->state);
}

static int forget_old_tree(void *argument)
{
    struct mirror_folder *folder = argument;

    folder->state.phase = PHASE_AT_REST;
    TRY(database_script(
        folder->index,
        "DELETE FROM objects WHERE key IN (SELECT object FROM names INDEXED BY changes WHERE change"
        "  AND change = " REMOVED " UNION ALL SELECT key FROM staged) AND key != zeroblob(16)"
        "  AND NOT EXISTS (SELECT 1 FROM names WHERE object = key AND change < " REMOVED ");"
        "DELETE FROM names INDEXED BY changes WHERE change AND change = " REMOVED ";"
        "UPDATE names INDEXED BY changes SET change = " KEPT " WHERE change;"
        "DELETE FROM staged; DELETE FROM patches"));
    return index_write_state(folder->index, &folder->state);
}

static int take_steps(struct mirror_folder *folder)
{
    /* It waits for whoever is reading the copy. */
    if (TEMP_FAILURE_RETRY(flock(folder->root, LOCK_EX)))
        return -errno;
    if (folder->state.phase == PHASE_REMOVING)
        TRY(remove_names(folder) ?: enter_phase(folder, PHASE_ADDING));
    if (folder->state.phase == PHASE_ADDING)
        TRY(add_names(folder) ?: enter_phase(folder, PHASE_ENDING));
    TRY(unless_done(
        renameat(folder->staged, VOLUME_RECORD_NAME, folder->root, VOLUME_RECORD_NAME)));
    if (fsync(folder->root) || flock(folder->root, LOCK_UN))
        return -errno;
    TRY(folder_empty(folder->staged));
    TRY(folder_empty(folder->aside));
    return fsync(folder->aside) ? -errno
                                : database_transact(folder->index, forget_old_tree, folder);
}

int switch_finish(struct mirror_folder *folder, struct fault *fault)
{
    if (folder->state.phase == PHASE_AT_REST)
        return 0;
    const int result = take_steps(folder);

    if (result < 0)
        return FAIL(fault, FAULT_OTHER,
                    "cannot finish the switch to the new copy in %.400s: %s; nothing is lost, so "
                    "mend that and run 'rtnfs mirror --finish' on it, which needs no server",
                    folder->path, strerror(-result));
    return 0;
}

static int check_room(const struct mirror_folder *folder)
{
    struct statvfs disk;
    int64_t needed = 0;

    TRY(database_number(folder->index,
                        "SELECT (SELECT total(count) FROM patches WHERE NOT is_hole) * ?1 +"
                        " (SELECT total(?2 + is_directory * ?1) FROM names INDEXED BY changes"
                        "  CROSS JOIN objects ON key = object WHERE change)",
                        VALUES(value_number(BLOCK_BYTES), value_number(NAME_ROOM_BYTES)), &needed));
    if (fstatvfs(folder->root, &disk))
        return -errno;
    return (uint64_t)needed / MAX(disk.f_frsize, 1) > disk.f_bavail ? -ENOSPC : 0;
}

int switch_commit(struct mirror_folder *folder, struct index_state state)
{
    state.phase = PHASE_REMOVING;
    const int result = syncfs(folder->root) ? -errno : check_room(folder) ?: index_write_state(folder->index, &state);

    TRY(database_end(folder->index, result));
    folder->state = state;
    return 0;
}
