/* Requests about extended attributes. */
#include "client-module/fuse/requests.h"

#include "client-module/fuse/acl.h"
#include "client-module/fuse/mount_point.h"
#include "client-module/fuse/node.h"
#include "client-module/fuse/permissions.h"

#include <string.h>
#include <sys/xattr.h>

static bool has_prefix(const char *name, const char *prefix)
{
    return strncmp(name, prefix, strlen(prefix)) == 0;
}

static bool is_acl(const char *name)
{
    return strcmp(name, ACL_ACCESS_NAME) == 0 || strcmp(name, ACL_DEFAULT_NAME) == 0;
}

/* The name spaces of a local file system. */
static int check_name(const char *name)
{
    static const char *const prefixes[] = {"user.", "trusted.", "security."};

    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (has_prefix(name, prefixes[i]))
            return name[strlen(prefixes[i])] ? 0 : -EINVAL;
    return is_acl(name) ? 0 : -EOPNOTSUPP;
}

static void reply_value(fuse_req_t request, int result, const uint8_t *value, size_t size,
                        size_t room)
{
    if (result < 0)
        reply_result(request, result);
    else if (room == 0)
        fuse_reply_xattr(request, size);
    else if (size > room)
        reply_result(request, -ERANGE);
    else
        fuse_reply_buf(request, (const char *)value, size);
}

static int get_xattr(struct mount *mount, struct node *node, const char *name, uint8_t **value,
                     size_t *size)
{
    AUTO(file_release) struct file *file = file_get(mount, node, false);
    /* The kernel asks for this one before every write, which must not wait for the server. */
    enum store_age age =
        file && strcmp(name, CAPABILITY_XATTR) == 0 ? STORE_AGE_ANY : STORE_AGE_RECENT;

    if (has_prefix(name, STORE_OWN_XATTRS))
        update_queue_flush(node->object);
    else
        TRY(check_name(name));
    if (has_prefix(name, "user."))
        TRY(permissions_check(mount, node, R_OK));
    TRY(mount_point_refresh(mount, node, &age));
    return STORE_CALL(getxattr, node->object, age, name, value, size);
}

static void on_getxattr(fuse_req_t request, fuse_ino_t id, const char *name, size_t room)
{
    struct mount *mount = mount_of(request);
    AUTO_FREE uint8_t *value = NULL;
    size_t size = 0;
    int result = get_xattr(mount, node_of(mount, id), name, &value, &size);

    reply_value(request, result, value, size, room);
}

static size_t hide_trusted(uint8_t *names, size_t size)
{
    size_t kept = 0;

    for (size_t at = 0, length; at < size; at += length) {
        const char *name = (const char *)names + at;

        length = strlen(name) + 1;
        if (!has_prefix(name, "trusted.")) {
            memmove(names + kept, name, length);
            kept += length;
        }
    }
    return kept;
}

static void on_listxattr(fuse_req_t request, fuse_ino_t id, size_t room)
{
    struct mount *mount = mount_of(request);
    AUTO_FREE uint8_t *names = NULL;
    size_t size = 0;
    struct node *node = node_of(mount, id);
    enum store_age age = STORE_AGE_RECENT;
    int result = mount_point_refresh(mount, node, &age);

    if (result == 0)
        result = STORE_CALL(getxattr, node->object, age, NULL, &names, &size);
    if (result == 0 && !caller_is_root(request))
        size = hide_trusted(names, size);
    reply_value(request, result, names, size, room);
}

/* An access ACL sets the mode, and is not kept if the mode says it all. */
static int interpret_acl(fuse_req_t request, const struct stat *stat, struct store_change *change)
{
    struct store_xattr *xattr = change->xattrs;
    bool minimal;
    mode_t mode;

    TRY(acl_mode(xattr->value, &mode, &minimal));
    if (strcmp(xattr->name, ACL_DEFAULT_NAME) == 0)
        return S_ISDIR(stat->st_mode) ? 0 : -EACCES;
    xattr->remove = minimal;
    change->fields |= STORE_MODE;
    change->mode = (stat->st_mode & (S_ISUID | S_ISGID | S_ISVTX)) | mode;
    if ((change->mode & S_ISGID) && !caller_is_root(request) &&
        !caller_in_group(request, stat->st_gid))
        change->mode &= ~S_ISGID;
    return 0;
}

static int change_acl(fuse_req_t request, struct node *node, struct store_change *change)
{
    struct mount *mount = mount_of(request);
    struct store_xattr *xattr = change->xattrs;
    AUTO_FREE uint8_t *old = NULL;
    struct store_attr attr;
    size_t size;

    TRY(node_attr(mount, node, STORE_AGE_RECENT, &attr));
    TRY(permissions_require_owner(mount, node, &attr));
    xattr->flags = 0;
    if (!xattr->remove)
        TRY(interpret_acl(request, &attr.stat, change));
    /* cp -a sets every file's mode this way. */
    if (xattr->remove &&
        STORE_CALL(getxattr, node->object, STORE_AGE_ANY, xattr->name, &old, &size) == -ENODATA)
        change->xattr_count = 0;
    return attributes_change_soon(mount, node, &attr, change);
}

static int change_xattr(fuse_req_t request, fuse_ino_t id, struct store_xattr xattr)
{
    struct mount *mount = mount_of(request);
    struct node *node = node_of(mount, id);
    struct store_change change = store_change_now(STORE_CTIME);

    change.xattrs[change.xattr_count++] = xattr;
    TRY(permissions_check_writable(node->object));
    TRY(check_name(xattr.name));
    if (is_acl(xattr.name))
        return change_acl(request, node, &change);
    if (has_prefix(xattr.name, "user."))
        TRY(permissions_check(mount, node, W_OK));
    return attributes_change(mount, node, &change);
}

static void on_setxattr(fuse_req_t request, fuse_ino_t id, const char *name, const char *value,
                        size_t size, int flags)
{
    struct store_xattr xattr = {.name = name, .value = span_of(value, size), .flags = flags};

    reply_result(request, change_xattr(request, id, xattr));
}

static void on_removexattr(fuse_req_t request, fuse_ino_t id, const char *name)
{
    struct store_xattr xattr = {.name = name, .remove = true, .flags = XATTR_REPLACE};

    reply_result(request, change_xattr(request, id, xattr));
}

void xattrs_register(struct fuse_lowlevel_ops *ops)
{
    ops->getxattr = on_getxattr;
    ops->listxattr = on_listxattr;
    ops->setxattr = on_setxattr;
    ops->removexattr = on_removexattr;
}
