#include "client-module/fuse/permissions.h"

#include "client-module/fuse/node.h"

#include <limits.h>

bool permissions_apply(const struct mount *mount)
{
    return !mount->kernel_checks && mount->uid != 0;
}

int permissions_check_writable(const struct store_object *object)
{
    return object->store->is_read_only ? -EROFS : 0;
}

int permissions_check_attr(const struct mount *mount, const struct store_attr *attr, int wanted)
{
    int granted = (int)(attr->stat.st_mode & S_IRWXU) >> 6;

    if (attr->editable && !attr->guarded)
        granted |= (int)(attr->stat.st_mode & S_IRWXO);
    else if (!attr->mine)
        return 0;
    return permissions_apply(mount) && (wanted & ~granted) ? -EACCES : 0;
}

bool permissions_like_owner(const struct store_attr *attr)
{
    return attr->mine || attr->editable;
}

int permissions_require_owner(struct mount *mount, struct node *node, struct store_attr *attr)
{
    if (permissions_like_owner(attr) || !permissions_apply(mount))
        return 0;
    if (mount->store->ops->recheck) {
        TRY(mount->store->ops->recheck(mount->store));
        TRY(node_attr(mount, node, STORE_AGE_RECENT, attr));
    }
    return permissions_like_owner(attr) ? 0 : -EPERM;
}

int permissions_check_role(struct mount *mount)
{
    if (mount->store->changes_nothing)
        TRY(mount->store->ops->recheck(mount->store));
    return mount->store->changes_nothing ? -EACCES : 0;
}

int permissions_check(struct mount *mount, struct node *node, int wanted)
{
    struct store_attr attr;

    TRY(wanted & W_OK ? permissions_check_writable(node->object) : 0);
    if (!permissions_apply(mount))
        return 0;
    TRY(node_attr(mount, node, STORE_AGE_ANY, &attr));
    if (permissions_check_attr(mount, &attr, wanted) == 0)
        return 0;
    TRY(node_attr(mount, node, STORE_AGE_RECENT, &attr));
    return permissions_check_attr(mount, &attr, wanted);
}

bool caller_is_root(fuse_req_t request)
{
    return fuse_req_ctx(request)->uid == 0;
}

bool caller_in_group(fuse_req_t request, gid_t gid)
{
    AUTO_FREE gid_t *groups = NULL;
    int count;

    if (fuse_req_ctx(request)->gid == gid)
        return true;
    groups = calloc(NGROUPS_MAX, sizeof *groups);
    count = groups ? fuse_req_getgroups(request, NGROUPS_MAX, groups) : 0;
    for (int i = 0; i < count && i < NGROUPS_MAX; i++)
        if (groups[i] == gid)
            return true;
    return false;
}

mode_t mode_after_write(fuse_req_t request, mode_t mode, gid_t group)
{
    if (caller_is_root(request))
        return mode;
    if ((mode & S_ISGID) && ((mode & S_IXGRP) || !caller_in_group(request, group)))
        mode &= ~S_ISGID;
    return mode & ~S_ISUID;
}
