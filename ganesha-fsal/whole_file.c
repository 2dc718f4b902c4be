#include "ganesha-fsal/whole_file.h"

#include "common/files.h"
#include "common/text.h"
#include "format/published.h"
#include "ganesha-fsal/below_xattr.h"
#include "ganesha-fsal/journal/journal.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/transaction/create.h"

enum {
    FILE_BYTES_MAX =
        MAX((size_t)RECORD_BYTES_MAX, MAX((size_t)INDEX_BYTES_MAX, (size_t)SEGMENT_BYTES_MAX))
};

static int store(struct handle *file, struct span bytes)
{
    SCOPED(below_close) struct below_file open = {0};

    TRY(below_open(file, &open));
    TRY(below_write(&open, 0, bytes));
    TRY(below_sync(file));
    return below_check_writes(&open);
}

static int fill(struct whole_file *file, struct handle *directory, const char *mark,
                struct span bytes)
{
    AS_SERVER;

    if (!file->handle)
        TRY(below_create(temp_dir_current(), file->name, RECORD_MODE, NULL, FSAL_O_RDWR,
                         &file->handle));
    TRY(reserved_mark(directory, mark, file->handle));
    return store(file->handle, bytes);
}

int whole_file_write(struct whole_file *file, struct handle *directory, const char *mark,
                     struct span bytes, bool may_borrow)
{
    struct disk *disk = journal_disk(journal_current());
    uint64_t number;
    WITH_GATE(journal_gate(journal_current()));

    TRY(random_fill(&number, sizeof number));
    text_hex(&number, sizeof number, file->name);
    int result = may_borrow || disk_keep_spare(disk) ? fill(file, directory, mark, bytes) : -ENOSPC;

    if (result != -ENOSPC || !may_borrow)
        return result;
    disk_borrow_spare(disk);
    result = fill(file, directory, mark, bytes);
    disk_return_spare(disk);
    return result;
}

int whole_file_install(struct whole_file *file, struct handle *directory, const char *name)
{
    AS_SERVER;

    TRY(below_rename(file->handle, temp_dir_current(), file->name, directory, name));
    handle_release(TAKE(file->handle));
    return journal_sync_xattrs(journal_current());
}

void whole_file_clear(struct whole_file *file)
{
    AS_SERVER;

    if (file->handle && below_unlink(temp_dir_current(), file->name, file->handle) < 0)
        LogWarn(COMPONENT_FSAL, "cannot remove " TEMP_DIR_NAME "/%s; the next start will",
                file->name);
    handle_release(file->handle);
}

/* Whether snapshots have copies of it, and not links. */
static bool is_copied(const char *name)
{
    return on_ceph() &&
           (strcmp(name, VOLUME_RECORD_NAME) == 0 || strcmp(name, PUBLISHED_INDEX_NAME) == 0);
}

int whole_file_link(struct handle *file, const char *name, struct handle *directory,
                    const char *new_name)
{
    if (!is_copied(name))
        return below_link(file, directory, new_name);
    const char *key = reserved_mark_for(name);
    AUTO_FREE uint8_t *bytes = gsh_malloc(FILE_BYTES_MAX);
    AUTO(handle_release) struct handle *copy = NULL;
    size_t size = FILE_BYTES_MAX;
    struct xattr_value mark;
    AS_SERVER;

    TRY(below_read_at(&(struct below_file){.handle = file}, 0, bytes, &size));
    TRY(below_create(directory, new_name, RECORD_MODE, NULL, FSAL_O_RDWR, &copy));
    const int marked = below_xattr_get(file, key, &mark);

    if (marked != -ENODATA)
        TRY(marked ?: below_xattr_set(copy, key, span_of(mark.bytes, mark.size), SETXATTR4_CREATE));
    TRY(store(copy, span_of(bytes, size)));
    return below_sync_on_ceph(directory, NULL);
}

int whole_file_make_way(struct handle *directory, const char *name, struct handle *old)
{
    AS_SERVER;

    return old && on_ceph() && !is_copied(name) ? below_unlink(directory, name, old) : 0;
}

int whole_file_holds(struct handle *file, struct span bytes)
{
    size_t size = bytes.size + 1;
    AUTO_FREE uint8_t *stored = gsh_malloc(size);
    AS_SERVER;

    TRY(below_read_at(&(struct below_file){.handle = file}, 0, stored, &size));
    return span_equal(span_of(stored, size), bytes);
}

int whole_file_same(struct handle *one, struct handle *other)
{
    if (!one || !other)
        return 0;
    if (handle_same(one, other) || !on_ceph())
        return handle_same(one, other);
    AUTO_FREE uint8_t *bytes = gsh_malloc(FILE_BYTES_MAX);
    size_t size = FILE_BYTES_MAX;
    AS_SERVER;

    TRY(below_read_at(&(struct below_file){.handle = one}, 0, bytes, &size));
    return whole_file_holds(other, span_of(bytes, size));
}
