/* Requests that read and change attributes. */
#include "client-module/fuse/requests.h"

#include "client-module/fuse/acl.h"
#include "client-module/fuse/interrupts.h"
#include "client-module/fuse/mount_point.h"
#include "client-module/fuse/node.h"
#include "client-module/fuse/permissions.h"
#include "client-module/fuse/writeback.h"
#include "common/clock.h"

/* close(2) returns before its RELEASE comes, so a file that was just closed gets a moment. */
#define RELEASE_WAIT_NS (5 * NS_PER_MS)

static void reply_attr(fuse_req_t request, struct node *node, enum store_age age)
{
    struct store_attr attr;
    int result = node_attr(mount_of(request), node, age, &attr);

    if (result < 0)
        reply_result(request, result);
    else
        fuse_reply_attr(request, &attr.stat, seconds_until(attr.expires_ns));
}

static void on_getattr(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    (void)info;
    reply_attr(request, node_of(mount_of(request), id), STORE_AGE_RECENT);
}

static bool has_writer(const struct file *file)
{
    for (const struct handle *handle = file->handles; handle; handle = handle->next)
        if (handle->access & W_OK)
            return true;
    return false;
}

static bool is_being_written(struct file *file)
{
    const int64_t deadline_ns = clock_now_ns() + RELEASE_WAIT_NS;
    WITH_LOCK(&file->lock);

    while (has_writer(file) && cond_wait_until(&file->changed, &file->lock, deadline_ns))
        continue;
    return has_writer(file);
}

int attributes_change(struct mount *mount, struct node *node, const struct store_change *change)
{
    AUTO(file_release) struct file *file = file_get(mount, node, false);
    int result;

    /* Or else a contributor's change would race its CLOSE to the server. */
    if (mount->store->changes_nothing && file && !is_being_written(file))
        TRY(permissions_check_role(mount));
    update_queue_flush(node->object);
    TRY(interrupts_begin_change(mount));
    result = STORE_CALL(change, node->object, change);
    if (file && (change->fields & STORE_SIZE))
        file->local_edits++;
    return result;
}

/* Archivers set attributes before they close, so these can share the data's round trip. */
int attributes_change_soon(struct mount *mount, struct node *node, const struct store_attr *attr,
                           const struct store_change *change)
{
    AUTO(file_release) struct file *file = file_get(mount, node, false);
    const bool changes_others = (change->fields & STORE_MODE) &&
                                ((change->mode ^ attr->stat.st_mode) & (S_IROTH | S_IWOTH));
    int result = -EBUSY;

    if (file && (attr->mine || (attr->editable && !changes_others)) && !file->guarded &&
        !(change->fields & STORE_SIZE) && !change->xattr_count) {
        TRY(interrupts_begin_change(mount));
        result = writeback_change(file, change);
    }
    return result == -EBUSY ? attributes_change(mount, node, change) : result;
}

static struct store_change change_of(const struct stat *wanted, int valid)
{
    static const struct {
        int bit;
        enum store_field field;
    } fields[] = {
        {FUSE_SET_ATTR_MODE, STORE_MODE},   {FUSE_SET_ATTR_UID, STORE_UID},
        {FUSE_SET_ATTR_GID, STORE_GID},     {FUSE_SET_ATTR_SIZE, STORE_SIZE | STORE_MTIME},
        {FUSE_SET_ATTR_ATIME, STORE_ATIME}, {FUSE_SET_ATTR_MTIME, STORE_MTIME},
    };
    struct store_change change = store_change_now(STORE_CTIME);

    for (size_t i = 0; i < COUNT_OF(fields); i++)
        change.fields |= valid & fields[i].bit ? fields[i].field : 0;
    change.mode = wanted->st_mode & ALLPERMS;
    change.uid = wanted->st_uid;
    change.gid = wanted->st_gid;
    change.size = wanted->st_size;
    if ((valid & FUSE_SET_ATTR_ATIME) && !(valid & FUSE_SET_ATTR_ATIME_NOW))
        change.atime = wanted->st_atim;
    if ((valid & FUSE_SET_ATTR_MTIME) && !(valid & FUSE_SET_ATTR_MTIME_NOW))
        change.mtime = wanted->st_mtim;
    return change;
}

/* Anyone who may write a file may touch it, and their writes clear its set-id bits. */
static bool needs_owner(const struct stat *old, const struct store_change *change, int valid)
{
    mode_t set_id = S_ISUID | S_ISGID;
    mode_t toggled = (old->st_mode & ALLPERMS) ^ change->mode;

    if ((valid & FUSE_SET_ATTR_MODE) &&
        (!toggled || (toggled & ~set_id) || (toggled & change->mode)))
        return true;
    return (valid & (FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID)) ||
           ((valid & FUSE_SET_ATTR_ATIME) && !(valid & FUSE_SET_ATTR_ATIME_NOW)) ||
           ((valid & FUSE_SET_ATTR_MTIME) && !(valid & FUSE_SET_ATTR_MTIME_NOW));
}

static int check_change(fuse_req_t request, const struct store_attr *attr,
                        const struct store_change *change, bool through_handle)
{
    struct mount *mount = mount_of(request);

    if (!permissions_apply(mount))
        return 0;
    if ((change->fields & STORE_UID) && change->uid != attr->stat.st_uid)
        return -EPERM;
    if ((change->fields & STORE_GID) && change->gid != attr->stat.st_gid &&
        !caller_in_group(request, change->gid))
        return -EPERM;
    return (change->fields & STORE_SIZE) && !through_handle
               ? permissions_check_attr(mount, attr, W_OK)
               : 0;
}

/* Adds the access ACL, if there is one, changed to match the new mode. The caller frees *acl. */
static int follow_mode(struct node *node, struct store_change *change, uint8_t **acl)
{
    size_t size;
    int result = STORE_CALL(getxattr, node->object, STORE_AGE_RECENT, ACL_ACCESS_NAME, acl, &size);

    if (result < 0)
        return result == -ENODATA || result == -EOPNOTSUPP ? 0 : result;
    acl_set_mode(*acl, size, change->mode);
    change->xattrs[change->xattr_count++] =
        (struct store_xattr){.name = ACL_ACCESS_NAME, .value = span_of(*acl, size)};
    return 0;
}

static int set_attributes(fuse_req_t request, struct node *node, const struct stat *wanted,
                          int valid, bool through_handle)
{
    struct mount *mount = mount_of(request);
    struct store_change change = change_of(wanted, valid);
    AUTO(file_release) struct file *file = file_get(mount, node, false);
    AUTO_FREE uint8_t *acl = NULL;
    struct store_attr attr;

    TRY(permissions_check_writable(node->object));
    TRY(node_attr(mount, node, STORE_AGE_ANY, &attr));
    if (needs_owner(&attr.stat, &change, valid))
        TRY(permissions_require_owner(mount, node, &attr));
    TRY(check_change(request, &attr, &change, through_handle));
    if ((change.fields & STORE_SIZE) && change.size > mount->store->size_max)
        return -EFBIG;
    if ((change.fields & STORE_GID) && mount->uid != 0 && permissions_like_owner(&attr)) {
        change.fields |= STORE_UID; /* the group shows only beside the mount's own uid */
        change.uid = mount->uid;
    }
    /* Here the kernel is only clearing set-id bits, in a mode whose sticky bit it may not know. */
    if ((change.fields & STORE_MODE) &&
        (valid & (FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID | FUSE_SET_ATTR_SIZE)))
        change.mode |= attr.stat.st_mode & S_ISVTX;
    if (change.fields & STORE_SIZE) {
        const mode_t mode = change.fields & STORE_MODE ? change.mode : attr.stat.st_mode & ALLPERMS;

        change.mode = mode_after_write(request, mode, attr.stat.st_gid);
        change.fields |= change.mode != mode ? STORE_MODE : 0;
    }
    if (change.fields & STORE_MODE)
        TRY(follow_mode(node, &change, &acl));
    /* Dropping mapped pages writes them back first, so they cannot move the time later. */
    if (file && (valid & FUSE_SET_ATTR_MTIME) && !(valid & FUSE_SET_ATTR_SIZE) &&
        file_is_cached_for(file, R_OK | W_OK))
        fuse_lowlevel_notify_inval_inode(mount->session, node_id(mount, node), 0, 0);
    return attributes_change_soon(mount, node, &attr, &change);
}

static void on_setattr(fuse_req_t request, fuse_ino_t id, struct stat *wanted, int valid,
                       struct fuse_file_info *info)
{
    struct node *node = node_of(mount_of(request), id);
    int result = info && (valid & FUSE_SET_ATTR_SIZE) ? locks_check(handle_of(info)) : 0;

    result = result ?: set_attributes(request, node, wanted, valid, info != NULL);
    if (result < 0)
        reply_result(request, result);
    else
        reply_attr(request, node, STORE_AGE_ANY);
}

static int check_access(struct mount *mount, struct node *node, int wanted)
{
    struct store_attr attr;

    TRY(wanted & W_OK ? permissions_check_writable(node->object) : 0);
    TRY(node_attr(mount, node, STORE_AGE_RECENT, &attr));
    if ((wanted & X_OK) && !S_ISDIR(attr.stat.st_mode) &&
        !(attr.stat.st_mode & (S_IXUSR | S_IXGRP | S_IXOTH)))
        return -EACCES;
    if (wanted && (!attr.mine || ((wanted & W_OK) && mount->store->changes_nothing)))
        TRY(STORE_CALL(access, node->object, wanted));
    return permissions_check_attr(mount, &attr, wanted);
}

static void on_access(fuse_req_t request, fuse_ino_t id, int wanted)
{
    struct mount *mount = mount_of(request);

    reply_result(request, check_access(mount, node_of(mount, id), wanted));
}

static void on_readlink(fuse_req_t request, fuse_ino_t id)
{
    struct mount *mount = mount_of(request);
    AUTO_FREE char *target = NULL;
    int result = STORE_CALL(readlink, node_of(mount, id)->object, &target);

    if (result < 0)
        reply_result(request, result);
    else
        fuse_reply_readlink(request, target);
}

static void on_statfs(fuse_req_t request, fuse_ino_t id)
{
    struct statvfs space = {0};
    int result = mount_point_statfs(mount_of(request), &space);

    (void)id;
    if (result < 0)
        reply_result(request, result);
    else
        fuse_reply_statfs(request, &space);
}

void attributes_register(struct fuse_lowlevel_ops *ops)
{
    ops->getattr = on_getattr;
    ops->setattr = on_setattr;
    ops->access = on_access;
    ops->readlink = on_readlink;
    ops->statfs = on_statfs;
}
