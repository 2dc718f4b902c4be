/* Requests that open and close regular files. */
#include "client-module/fuse/requests.h"

#include "client-module/fuse/interrupts.h"
#include "client-module/fuse/mapping.h"
#include "client-module/fuse/node.h"
#include "client-module/fuse/notify.h"
#include "client-module/fuse/permissions.h"
#include "client-module/fuse/readahead.h"
#include "client-module/fuse/writeback.h"
#include "common/clock.h"
#include "common/files.h"
#include "common/text.h"

#include <string.h>
#include <utlist.h>

#define NAMELESS_PREFIX ".rtnfs-tmp-"

enum {
    OPEN_FOR_EXEC = 040, /* the kernel's __FMODE_EXEC */
    CREATE_TRIES = 8,
};

static int access_of(int flags)
{
    if ((flags & O_ACCMODE) == O_RDONLY)
        return R_OK;
    return (flags & O_ACCMODE) == O_WRONLY ? W_OK : R_OK | W_OK;
}

static void handle_close(struct handle *handle)
{
    struct file *file = handle->file;

    if (file && (handle->access & W_OK || handle->flock_open)) /* before its locks go */
        update_queue_flush(file->node->object);
    mapping_close(handle);
    if (handle->flock_open && handle->flock_open != handle->open)
        handle->store->ops->open_free(handle->flock_open);
    if (handle->open)
        handle->store->ops->open_free(handle->open);
    if (file) {
        pthread_mutex_lock(&file->lock);
        readahead_drop(handle);
        if (handle->prev)
            DL_DELETE(file->handles, handle);
        pthread_cond_broadcast(&file->changed);
        pthread_mutex_unlock(&file->lock);
        if (handle->access & W_OK) /* an attribute change may have been queued meanwhile */
            update_queue_flush(file->node->object);
        locks_wake(file->mount);
        file_release(file);
    }
    free(handle);
}
DEFINE_AUTO(struct handle, handle_close)

static struct handle *handle_new(struct store *store, int flags)
{
    AUTO_FREE struct handle *handle = calloc(1, sizeof *handle);

    if (!handle)
        return NULL;
    handle->store = store;
    handle->access = access_of(flags);
    /*
     * Through the page cache an append would be split at page boundaries, and lose its place. What
     * is only written is faster without it.
     */
    handle->direct = handle->access == W_OK || ((flags & O_APPEND) && (handle->access & W_OK));
    handle->open = store->ops->open_new(store, handle->access);
    return handle->open ? TAKE(handle) : NULL;
}

/* Keeps the kernel's pages and attributes only if no other client has changed the file. */
static int handle_attach(struct handle *handle, struct mount *mount, struct node *node,
                         const struct store_attr *attr, struct fuse_file_info *info)
{
    struct file *file = file_get(mount, node, true);

    if (!file)
        return -ENOMEM;
    handle->file = file;
    file->guarded = attr->guarded;
    const int lacks_baseline = mapping_open(handle, info->flags & O_EXCL);

    TRY(lacks_baseline);
    writeback_skip_errors(handle);
    pthread_mutex_lock(&file->lock);
    DL_APPEND(file->handles, handle);
    pthread_mutex_unlock(&file->lock);

    notify_now_if_edited(mount, node, attr->outside_edits);
    /* In a guarded file, a right may have been taken away. */
    info->keep_cache = !attr->guarded && !lacks_baseline;
    info->direct_io = handle->direct;
    info->fh = (uintptr_t)handle;
    return 0;
}

/*
 * The name that the kernel followed may have been replaced by another client. ESTALE makes it look
 * again. If it then comes back to the same file, as through /proc/self/fd, it may have it.
 */
static int check_still_named(struct mount *mount, struct node *node, const struct store_attr *attr)
{
    WITH_LOCK(&mount->nodes->lock);

    if (attr->stat.st_nlink || node->told_stale)
        return 0;
    node->told_stale = true;
    mount->store->doubt_ns = clock_now_ns();
    return -ESTALE;
}

static int open_node(struct mount *mount, struct node *node, struct fuse_file_info *info)
{
    AUTO(handle_close) struct handle *handle = handle_new(node->object->store, info->flags);
    int wanted = access_of(info->flags) | (info->flags & O_TRUNC ? W_OK : 0);
    struct store_attr attr;

    if (!handle)
        return -ENOMEM;
    if (wanted & W_OK)
        TRY(permissions_check_writable(node->object) ?: permissions_check_role(mount));
    TRY(STORE_CALL(open, node->object, handle->open,
                   (handle->access & R_OK) && !(info->flags & O_TRUNC)));
    TRY(node_attr(mount, node, STORE_AGE_ANY, &attr));
    TRY(check_still_named(mount, node, &attr));
    TRY(permissions_check_attr(mount, &attr, info->flags & OPEN_FOR_EXEC ? X_OK : wanted));
    TRY(handle_attach(handle, mount, node, &attr, info));
    handle = NULL;
    return 0;
}

static void on_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    struct mount *mount = mount_of(request);
    int result = open_node(mount, node_of(mount, id), info);

    if (result < 0)
        reply_result(request, result);
    else if (fuse_reply_open(request, info) == -ENOENT) /* interrupted, so no RELEASE will come */
        handle_close(handle_of(info));
}

/* The file has a random name for a moment, since the server makes none without. */
static int make_nameless(fuse_req_t request, struct node *parent, mode_t mode, int flags,
                         struct store_new what, struct fuse_entry_param *entry)
{
    struct mount *mount = mount_of(request);
    struct store *store = mount->store;
    uint8_t id[STORE_ID_BYTES];
    char name[sizeof NAMELESS_PREFIX + 2 * sizeof id];

    TRY(permissions_check_writable(parent->object));
    if (!store->ops->keep || permissions_check_role(mount) == -EACCES)
        return -EOPNOTSUPP;
    TRY(random_fill(id, sizeof id));
    text_hex(id, sizeof id, stpcpy(name, NAMELESS_PREFIX));
    TRY(names_make(request, parent, name, mode, what, entry));
    struct node *node = node_of(mount, entry->ino);
    const int kept = flags & O_EXCL ? 0 : STORE_CALL(keep, node->object);
    const int result = STORE_CALL(remove, parent->object, name, false) ?: kept;

    entry->attr.st_nlink = 0;
    entry->attr_timeout = 0;
    if (result < 0)
        node_release(mount, node, 1);
    return result;
}

static int create_new(fuse_req_t request, struct node *parent, const char *name, mode_t mode,
                      struct fuse_file_info *info, struct fuse_entry_param *entry)
{
    struct mount *mount = mount_of(request);
    AUTO(handle_close) struct handle *handle = handle_new(mount->store, info->flags);
    struct store_attr attr;
    struct node *node;
    int result;

    if (!handle)
        return -ENOMEM;
    const struct store_new what = {.type = S_IFREG, .open = handle->open};

    TRY((info->flags & O_TMPFILE) == O_TMPFILE
            ? make_nameless(request, parent, mode, info->flags, what, entry)
            : names_make(request, parent, name, mode, what, entry));
    node = node_of(mount, entry->ino);
    result = node_attr(mount, node, STORE_AGE_ANY, &attr);
    if (result == 0)
        result = handle_attach(handle, mount, node, &attr, info);
    if (result < 0)
        node_release(mount, node, 1);
    else
        handle = NULL;
    return result;
}

/*
 * Another client made the name after the kernel found it absent. The kernel will check nothing
 * more, so anything but the plain case goes back to it as ESTALE, for a second look.
 */
static int open_rival(fuse_req_t request, struct node *parent, const char *name,
                      struct fuse_file_info *info, struct fuse_entry_param *entry)
{
    struct mount *mount = mount_of(request);
    struct store_change truncation = store_change_now(STORE_SIZE | STORE_MTIME | STORE_CTIME);
    const mode_t open_to_owner = S_IRUSR | S_IWUSR;
    struct node *node;
    int result = -ESTALE;

    TRY(names_lookup(mount, parent, name, STORE_AGE_RECENT, entry));
    node = node_of(mount, entry->ino);
    if (S_ISREG(entry->attr.st_mode) && (!mount->kernel_checks || caller_is_root(request) ||
                                         (entry->attr.st_uid == fuse_req_ctx(request)->uid &&
                                          (entry->attr.st_mode & open_to_owner) == open_to_owner)))
        result = open_node(mount, node, info);
    if (result == 0 && (info->flags & O_TRUNC)) {
        entry->attr.st_size = 0;
        info->keep_cache = false;
        result = attributes_change(mount, node, &truncation);
        if (result < 0)
            handle_close(handle_of(info));
    }
    entry->attr_timeout = 0;
    if (result < 0)
        node_release(mount, node, 1);
    return result;
}

static int create_or_open(fuse_req_t request, struct node *parent, const char *name, mode_t mode,
                          struct fuse_file_info *info, struct fuse_entry_param *entry)
{
    for (unsigned tries = 0; tries < CREATE_TRIES; tries++) {
        int result = create_new(request, parent, name, mode, info, entry);

        if (result != -EEXIST || (info->flags & O_EXCL))
            return result;
        result = open_rival(request, parent, name, info, entry);
        if (result != -ENOENT && result != -ESTALE)
            return result;
    }
    return -ESTALE;
}

static void on_create(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
                      struct fuse_file_info *info)
{
    struct mount *mount = mount_of(request);
    struct fuse_entry_param entry;
    int result = create_or_open(request, node_of(mount, parent), name, mode, info, &entry);

    if (result < 0) {
        reply_result(request, result);
    } else if (fuse_reply_create(request, &entry, info) == -ENOENT) {
        handle_close(handle_of(info));
        node_release(mount, node_of(mount, entry.ino), 1);
    }
}

static void on_release(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    (void)id;
    interrupts_await_abandoned(mount_of(request));
    handle_close(handle_of(info));
    reply_result(request, 0);
}

static void close_handles(struct file *file, void *unused)
{
    (void)unused;
    while (file->handles)
        handle_close(file->handles);
}

void files_close_all(struct mount *mount)
{
    if (mount->nodes)
        file_each(mount, close_handles, NULL);
}

void files_register(struct fuse_lowlevel_ops *ops)
{
    ops->open = on_open;
    ops->create = on_create;
    ops->release = on_release;
}
