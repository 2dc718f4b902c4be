/* Requests on open regular files. */
#include "client-module/fuse/requests.h"

#include "client-module/fuse/interrupts.h"
#include "client-module/fuse/mapping.h"
#include "client-module/fuse/node.h"
#include "client-module/fuse/notify.h"
#include "client-module/fuse/permissions.h"
#include "client-module/fuse/readahead.h"
#include "client-module/fuse/writeback.h"
#include "common/clock.h"

enum {
    RUN_GAP_MS = 50
};

/* Further out than this, a write may exceed what the server's file system can hold. */
#define SURE_SIZE_BYTES (UINT64_C(1) << 40)

/* The kernel names the owner of locks only for I/O that bypasses its cache. */
static bool is_cached_io(const struct fuse_file_info *info)
{
    return !info->lock_owner;
}

static void on_read(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                    struct fuse_file_info *info)
{
    const struct read_request read = {request,
                                      handle_of(info),
                                      offset,
                                      size,
                                      .asks_server = info->flags & O_DIRECT,
                                      .fills_page_cache = is_cached_io(info)};
    int result = locks_check(read.handle);

    (void)id;
    if (result == 0)
        result = readahead_read(&read);
    if (store_is_denial(result) && !read.fills_page_cache)
        result = readahead_read_permitted(read);
    if (result < 0)
        reply_result(request, result);
}

static int pending_error(struct handle *handle, bool is_write)
{
    TRY(writeback_error(handle, is_write));
    return locks_check(handle);
}

/*
 * The kernel drops set-id bits and capabilities itself only for writes through its cache, and even
 * then keeps a setgid bit that the group cannot execute.
 */
static int drop_privileges(fuse_req_t request, struct file *file)
{
    struct mount *mount = file->mount;
    struct store_change change = store_change_now(STORE_MODE | STORE_CTIME);
    AUTO_FREE uint8_t *capabilities = NULL;
    struct store_attr attr;
    size_t size;

    TRY(node_attr(mount, file->node, STORE_AGE_ANY, &attr));
    change.mode = mode_after_write(request, attr.stat.st_mode & ALLPERMS, attr.stat.st_gid);
    if (STORE_CALL(getxattr, file->node->object, STORE_AGE_ANY, CAPABILITY_XATTR, &capabilities,
                   &size) == 0)
        change.xattrs[change.xattr_count++] =
            (struct store_xattr){.name = CAPABILITY_XATTR, .remove = true};
    if (change.mode == (attr.stat.st_mode & ALLPERMS) && !change.xattr_count)
        return 0;
    TRY(attributes_change(mount, file->node, &change));
    /* A negative offset drops the attributes alone. */
    fuse_lowlevel_notify_inval_inode(mount->session, node_id(mount, file->node), -1, 0);
    return 0;
}

/*
 * To a file with block ACLs, only a stream that is well under way is buffered, and only within what
 * could be written at open. Any other write hears of a refusal itself.
 */
static bool is_permitted_stream(struct handle *handle, uint64_t offset, size_t size)
{
    struct file *file = handle->file;
    struct store *store = file->mount->store;
    WITH_LOCK(&file->lock);

    if (offset != handle->run_end || clock_now_ns() - handle->run_ns > RUN_GAP_MS * NS_PER_MS)
        handle->run_start = offset;
    handle->run_end = UINT64_MAX; /* until this write has succeeded */
    return offset - handle->run_start >= STORE_IO_BYTES_MAX && store->ops->was_writable &&
           STORE_CALL(was_writable, file->node->object, offset, size);
}

static void extend_run(struct handle *handle, uint64_t end)
{
    WITH_LOCK(&handle->file->lock);

    handle->run_end = end;
    handle->run_ns = clock_now_ns();
}

static int find_end(struct file *file, uint64_t *out)
{
    struct store_attr attr;

    TRY(node_attr(file->mount, file->node, STORE_AGE_ANY, &attr));
    *out = attr.stat.st_size;
    return 0;
}

static int write_bytes(fuse_req_t request, const struct fuse_file_info *info,
                       struct store_extent bytes)
{
    const size_t size = bytes.data.size;
    struct handle *handle = handle_of(info);
    struct file *file = handle->file;
    struct mount *mount = file->mount;
    int flags = info->writepage ? 0 : info->flags;
    bool direct = handle->direct && !info->writepage;
    bool through;

    if (flags & O_APPEND) /* the kernel's offset may date from before a truncation elsewhere */
        TRY(find_end(file, &bytes.offset));
    if (bytes.offset + size > mount->store->size_max)
        return -EFBIG;
    if (!info->writepage)
        TRY(pending_error(handle, true));
    if (!info->writepage) /* which an abandoned change may itself be waiting for */
        interrupts_await_changes(mount);
    if (!info->writepage)
        TRY(drop_privileges(request, file));
    /* A write that may well be refused must fail alone, and at once. */
    through = (file->guarded && !is_permitted_stream(handle, bytes.offset, size)) ||
              (flags & (O_DIRECT | O_DSYNC)) ||
              (bytes.offset + size > SURE_SIZE_BYTES && size < STORE_IO_BYTES_MAX);
    TRY((through ? writeback_write_through : writeback_write)(file, bytes, flags & O_APPEND));
    if (file->guarded)
        extend_run(handle, bytes.offset + size);
    if (direct)
        notify_written_directly(file, bytes.offset, size);
    /* The kernel follows only cached writes with an fsync. */
    return direct && (flags & O_DSYNC) ? writeback_sync(file) : 0;
}

static int write_mapped(fuse_req_t request, const struct fuse_file_info *info,
                        struct store_extent pages)
{
    struct file *file = handle_of(info)->file;
    SCOPED(mapped_write_clear) struct mapped_write changes = {0};

    TRY(mapping_find_changes(file, pages.offset, pages.data, &changes));
    TRY(write_bytes(request, info, changes.extent));
    if (changes.has_conflict)
        writeback_fail(file, -EIO,
                       "another client changed a page that is mapped here, in a mapping too large "
                       "to merge");
    return 0;
}

static void on_write(fuse_req_t request, fuse_ino_t id, const char *data, size_t size, off_t offset,
                     struct fuse_file_info *info)
{
    const struct store_extent bytes = {offset, .data = span_of(data, size)};
    int result = size ? (info->writepage ? write_mapped : write_bytes)(request, info, bytes) : 0;

    (void)id;
    if (result == 0 && is_cached_io(info))
        mapping_note_write(handle_of(info)->file, offset, bytes.data);
    if (result < 0)
        reply_result(request, result);
    else
        fuse_reply_write(request, size);
}

static void on_flush(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    struct handle *handle = handle_of(info);
    int written = 0;
    int unlocked;

    (void)id;
    if (handle->access & W_OK) {
        update_queue_flush(handle->file->node->object);
        written = pending_error(handle, false);
    }
    unlocked = locks_close(handle, info->lock_owner);
    reply_result(request, written < 0 ? written : unlocked);
}

static void on_fsync(fuse_req_t request, fuse_ino_t id, int data_only, struct fuse_file_info *info)
{
    int synced = writeback_sync(handle_of(info)->file);
    int written = pending_error(handle_of(info), false);

    (void)id;
    (void)data_only;
    reply_result(request, written < 0 ? written : synced);
}

static int allocate(fuse_req_t request, struct file *file, int mode, uint64_t offset,
                    uint64_t length)
{
    struct store *store = file->mount->store;
    int result;

    if (mode & ~(FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE))
        return -EOPNOTSUPP;
    if (!(mode & FALLOC_FL_PUNCH_HOLE) && offset + length > store->size_max)
        return -EFBIG;
    update_queue_flush(file->node->object);
    TRY(drop_privileges(request, file));
    TRY(interrupts_begin_change(file->mount));
    result = STORE_CALL(fallocate, file->node->object, mode, offset, length);
    file->local_edits++;
    if (result == 0 && (mode & FALLOC_FL_PUNCH_HOLE))
        mapping_note_punch(file, offset, length);
    return result;
}

static void on_fallocate(fuse_req_t request, fuse_ino_t id, int mode, off_t offset, off_t length,
                         struct fuse_file_info *info)
{
    (void)id;
    reply_result(request, locks_check(handle_of(info))
                              ?: allocate(request, handle_of(info)->file, mode, offset, length));
}

static void on_lseek(fuse_req_t request, fuse_ino_t id, off_t offset, int whence,
                     struct fuse_file_info *info)
{
    struct file *file = handle_of(info)->file;
    uint64_t found = 0;
    int result;

    (void)id;
    update_queue_flush(file->node->object);
    result = offset < 0 ? -ENXIO : STORE_CALL(seek, file->node->object, whence, offset, &found);
    if (result < 0)
        reply_result(request, result);
    else
        fuse_reply_lseek(request, (off_t)found);
}

void io_register(struct fuse_lowlevel_ops *ops)
{
    ops->read = on_read;
    ops->write = on_write;
    ops->flush = on_flush;
    ops->fsync = on_fsync;
    ops->fallocate = on_fallocate;
    ops->lseek = on_lseek;
}
