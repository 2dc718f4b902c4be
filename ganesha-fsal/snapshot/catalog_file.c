#include "ganesha-fsal/snapshot/catalog_file.h"

#include "common/text.h"

#define FILE_MODE 0600

struct file {
    sqlite3_file base;
    struct below_file open; /* holds a reference to its handle */
};

static struct below_file *open_of(sqlite3_file *file)
{
    return &((struct file *)file)->open;
}

static int code_of(int result)
{
    if (result == -ENOSPC || result == -EDQUOT)
        return SQLITE_FULL;
    return result < 0 ? SQLITE_IOERR : SQLITE_OK;
}

static int file_close(sqlite3_file *file)
{
    below_close(open_of(file));
    handle_release(open_of(file)->handle);
    return SQLITE_OK;
}

static int file_read(sqlite3_file *file, void *out, int wanted, sqlite3_int64 offset)
{
    size_t size = wanted;
    const int result = below_read_at(open_of(file), offset, out, &size);

    if (result < 0 || size == (size_t)wanted)
        return code_of(result);
    memset((uint8_t *)out + size, 0, wanted - size);
    return SQLITE_IOERR_SHORT_READ;
}

static int file_write(sqlite3_file *file, const void *bytes, int size, sqlite3_int64 offset)
{
    AS_SERVER;

    return code_of(below_write(open_of(file), offset, span_of(bytes, size)));
}

static int file_truncate(sqlite3_file *file, sqlite3_int64 size)
{
    AS_SERVER;

    return code_of(below_truncate(open_of(file), size));
}

static int file_sync(sqlite3_file *file, int flags)
{
    AS_SERVER;

    (void)flags;
    return code_of(below_sync(open_of(file)->handle) ?: below_check_writes(open_of(file)));
}

static int file_size(sqlite3_file *file, sqlite3_int64 *out)
{
    struct facts facts = {0};
    const int result = below_facts(open_of(file)->handle, &facts);

    *out = (sqlite3_int64)facts.size;
    return code_of(result);
}

/* Only one process serves an export, and it has one connection to each catalog. */
static int file_lock(sqlite3_file *file, int level)
{
    (void)file, (void)level;
    return SQLITE_OK;
}

static int file_is_reserved(sqlite3_file *file, int *out)
{
    (void)file;
    *out = false;
    return SQLITE_OK;
}

static int file_control(sqlite3_file *file, int operation, void *argument)
{
    (void)file, (void)operation, (void)argument;
    return SQLITE_NOTFOUND;
}

static int file_characteristics(sqlite3_file *file)
{
    (void)file;
    return SQLITE_IOCAP_POWERSAFE_OVERWRITE;
}

static struct handle *folder_of(sqlite3_vfs *vfs)
{
    return container_of(vfs, struct catalog_files, vfs)->folder;
}

static int vfs_open(sqlite3_vfs *vfs, const char *name, sqlite3_file *file, int flags, int *granted)
{
    static const sqlite3_io_methods methods = {
        .iVersion = 1,
        .xClose = file_close,
        .xRead = file_read,
        .xWrite = file_write,
        .xTruncate = file_truncate,
        .xSync = file_sync,
        .xFileSize = file_size,
        .xLock = file_lock,
        .xUnlock = file_lock,
        .xCheckReservedLock = file_is_reserved,
        .xFileControl = file_control,
        .xDeviceCharacteristics = file_characteristics,
    };
    AS_SERVER;
    const int result =
        name ? below_open_or_make(folder_of(vfs), name, FILE_MODE, open_of(file)) : -EINVAL;

    file->pMethods = result < 0 ? NULL : &methods;
    if (granted)
        *granted = flags;
    return code_of(result);
}

static int vfs_delete(sqlite3_vfs *vfs, const char *name, int syncs)
{
    (void)syncs; /* the next sync of any file commits it */
    return code_of(below_remove_if_present(folder_of(vfs), name));
}

static int vfs_access(sqlite3_vfs *vfs, const char *name, int flags, int *exists)
{
    AUTO(handle_release) struct handle *file = NULL;
    const int result = below_lookup_if_present(folder_of(vfs), name, &file);

    (void)flags;
    *exists = file != NULL;
    return code_of(result);
}

static int vfs_keep_name(sqlite3_vfs *vfs, const char *name, int capacity, char *out)
{
    (void)vfs;
    return code_of(text_format(out, capacity, "%s", name));
}

int catalog_files_open(struct catalog_files *files, struct handle *folder, struct database **out)
{
    *files = (struct catalog_files){*sqlite3_vfs_find(NULL), .folder = handle_hold(folder)};
    (void)snprintf(files->name, sizeof files->name, "%p", (void *)files);
    files->vfs.szOsFile = sizeof(struct file);
    files->vfs.zName = files->name;
    files->vfs.xOpen = vfs_open;
    files->vfs.xDelete = vfs_delete;
    files->vfs.xAccess = vfs_access;
    files->vfs.xFullPathname = vfs_keep_name;
    sqlite3_vfs_register(&files->vfs, false);
    const int result = catalog_open(CATALOG_NAME, files->name, out);

    if (result < 0)
        catalog_files_close(files, NULL);
    return result;
}

void catalog_files_close(struct catalog_files *files, struct database *catalog)
{
    if (catalog)
        database_close(catalog);
    sqlite3_vfs_unregister(&files->vfs);
    handle_release(TAKE(files->folder));
}
