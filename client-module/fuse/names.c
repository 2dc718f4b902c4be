/* Requests that look up, make, remove and move names. */
#include "client-module/fuse/requests.h"

#include "client-module/fuse/acl.h"
#include "client-module/fuse/interrupts.h"
#include "client-module/fuse/node.h"
#include "client-module/fuse/permissions.h"

#include <stdio.h>
#include <string.h>

static void reply_entry(fuse_req_t request, int result, const struct fuse_entry_param *entry)
{
    struct mount *mount = mount_of(request);

    if (result < 0)
        reply_result(request, result);
    else if (fuse_reply_entry(request, entry) == -ENOENT) /* interrupted, so no FORGET will come */
        node_release(mount, node_of(mount, entry->ino), 1);
}

static int find_child(struct mount *mount, struct node *parent, const char *name,
                      enum store_age age, struct store_found *out)
{
    struct store *unlisted = mount->unlisted;
    const int result = STORE_CALL(lookup, parent->object, name, age, out);

    if (result != -ENOENT || parent != mount->root || !unlisted ||
        strcmp(name, mount->unlisted_name) != 0)
        return result;
    return STORE_CALL(lookup, unlisted->root, ".", age, out);
}

int names_lookup(struct mount *mount, struct node *parent, const char *name, enum store_age age,
                 struct fuse_entry_param *out)
{
    struct store_found found = {0};
    int result;

    TRY(permissions_check(mount, parent, X_OK));
    result = find_child(mount, parent, name, age, &found);
    if (result == STORE_DAMAGED && found.damaged_type && parent->object->store->ops->stand_in)
        return node_stand_in(mount, parent, name, found.damaged_type, out);
    TRY(result);
    return node_entry(mount, parent, name, &found, out);
}

/*
 * The store remembers absent names, but the kernel is not let to. After taking a lock a program
 * must see the files that the last holder made, such as a database's journal.
 */
static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    struct mount *mount = mount_of(request);
    struct fuse_entry_param entry;

    reply_entry(request,
                names_lookup(mount, node_of(mount, parent), name, STORE_AGE_RECENT, &entry),
                &entry);
}

static void on_forget(fuse_req_t request, fuse_ino_t id, uint64_t count)
{
    struct mount *mount = mount_of(request);

    node_release(mount, node_of(mount, id), count);
    fuse_reply_none(request);
}

/* A new object's copies of its parent's default ACL. */
struct inheritance {
    uint8_t *defaults;
    uint8_t *access;
    size_t size;
};

static void inheritance_clear(struct inheritance *inherited)
{
    free(inherited->defaults);
    free(inherited->access);
}

static void add_xattr(struct store_change *change, const char *name, const uint8_t *value,
                      size_t size)
{
    change->xattrs[change->xattr_count++] =
        (struct store_xattr){.name = name, .value = span_of(value, size)};
}

/*
 * Among editors, only a mode that a program asks for keeps the others out. That holds in a private
 * folder too, since git moves what it has received out of one.
 */
static mode_t umask_of(fuse_req_t request)
{
    const struct mount *mount = mount_of(request);
    const mode_t open_to_all = S_IRGRP | S_IXGRP | S_IROTH | S_IXOTH;
    const bool is_shared = mount->store->is_shared && !mount->keeps_umask;

    return fuse_req_ctx(request)->umask & ~(is_shared ? open_to_all : 0);
}

/* A default ACL takes the place of the umask. */
static int inherit_acl(fuse_req_t request, struct node *parent, struct store_new *what,
                       struct inheritance *inherited)
{
    int result = STORE_CALL(getxattr, parent->object, STORE_AGE_ANY, ACL_DEFAULT_NAME,
                            &inherited->defaults, &inherited->size);
    mode_t allowed;
    bool minimal;

    if (result == -ENODATA || result == -EOPNOTSUPP) {
        what->initial.mode &= ~umask_of(request);
        return 0;
    }
    TRY(result);
    TRY(acl_mode(span_of(inherited->defaults, inherited->size), &allowed, &minimal));
    what->initial.mode &= allowed | ~(mode_t)ACCESSPERMS;
    if (S_ISDIR(what->type))
        add_xattr(&what->initial, ACL_DEFAULT_NAME, inherited->defaults, inherited->size);
    if (minimal)
        return 0;
    inherited->access = malloc(inherited->size);
    if (!inherited->access)
        return -ENOMEM;
    memcpy(inherited->access, inherited->defaults, inherited->size);
    acl_set_mode(inherited->access, inherited->size, what->initial.mode);
    add_xattr(&what->initial, ACL_ACCESS_NAME, inherited->access, inherited->size);
    return 0;
}

int names_make(fuse_req_t request, struct node *parent, const char *name, mode_t mode,
               struct store_new what, struct fuse_entry_param *out)
{
    struct mount *mount = mount_of(request);
    SCOPED(inheritance_clear) struct inheritance inherited = {0};
    struct store_attr directory;
    struct store_found found;

    TRY(permissions_check(mount, parent, W_OK | X_OK));
    TRY(node_attr(mount, parent, STORE_AGE_ANY, &directory));
    what.initial = store_change_now(STORE_ATIME | STORE_MTIME | STORE_CTIME | STORE_MODE |
                                    STORE_UID | STORE_GID);
    what.initial.mode = mode & ALLPERMS;
    what.initial.uid = fuse_req_ctx(request)->uid;
    what.initial.gid = fuse_req_ctx(request)->gid;
    if (directory.stat.st_mode & S_ISGID) {
        what.initial.gid = directory.stat.st_gid;
        what.initial.mode |= S_ISDIR(what.type) ? S_ISGID : 0;
    }
    if (!S_ISLNK(what.type))
        TRY(inherit_acl(request, parent, &what, &inherited));
    TRY(interrupts_begin_change(mount));
    TRY(STORE_CALL(create, parent->object, name, &what, &found));
    return node_entry(mount, parent, name, &found, out);
}

static void reply_made(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
                       struct store_new what)
{
    struct fuse_entry_param entry;

    reply_entry(request,
                names_make(request, node_of(mount_of(request), parent), name, mode, what, &entry),
                &entry);
}

static void on_mknod(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
                     dev_t device)
{
    reply_made(request, parent, name, mode,
               (struct store_new){.type = mode & S_IFMT, .rdev = device});
}

static void on_mkdir(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode)
{
    reply_made(request, parent, name, mode, (struct store_new){.type = S_IFDIR});
}

static void on_symlink(fuse_req_t request, const char *target, fuse_ino_t parent, const char *name)
{
    reply_made(request, parent, name, ACCESSPERMS,
               (struct store_new){.type = S_IFLNK, .target = target});
}

static int make_link(struct mount *mount, struct node *node, struct node *parent, const char *name,
                     struct fuse_entry_param *out)
{
    struct store_found found = {.object = node->object};
    struct store_attr directory;

    TRY(permissions_check(mount, parent, W_OK | X_OK));
    if (node->object->store != parent->object->store)
        return -EXDEV;
    update_queue_flush(node->object);
    TRY(interrupts_begin_change(mount));
    TRY(STORE_CALL(link, node->object, parent->object, name));
    TRY(node_attr(mount, parent, STORE_AGE_ANY, &directory));
    found.name_expires_ns = directory.expires_ns;
    STORE_CALL(hold, node->object);
    return node_entry(mount, parent, name, &found, out);
}

static void on_link(fuse_req_t request, fuse_ino_t id, fuse_ino_t parent, const char *name)
{
    struct mount *mount = mount_of(request);
    struct fuse_entry_param entry;

    reply_entry(request, make_link(mount, node_of(mount, id), node_of(mount, parent), name, &entry),
                &entry);
}

/* A child that the kernel has just looked up, and is about to unlink or move. */
struct child {

    struct store_found found;
};

static void child_clear(struct child *child)
{
    if (child->found.object)
        STORE_CALL(release, child->found.object);
}

/* Writes out what is buffered for it, so that nothing lands after the name has changed. */
static struct child flush_child(struct mount *mount, struct node *parent, const char *name)
{
    struct child child = {0};

    if (find_child(mount, parent, name, STORE_AGE_ANY, &child.found) < 0)
        child.found.object = NULL;
    else
        update_queue_flush(child.found.object);
    return child;
}

static int check_removable(const struct child *child)
{
    return child->found.object ? permissions_check_writable(child->found.object) : 0;
}

static int remove_name(struct mount *mount, struct node *parent, const char *name,
                       bool is_directory)
{
    TRY(permissions_check(mount, parent, W_OK | X_OK));
    SCOPED(child_clear) struct child child = flush_child(mount, parent, name);

    TRY(check_removable(&child));
    TRY(interrupts_begin_change(mount));
    return STORE_CALL(remove, parent->object, name, is_directory);
}

static void on_unlink(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    struct mount *mount = mount_of(request);

    reply_result(request, remove_name(mount, node_of(mount, parent), name, false));
}

static void on_rmdir(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    struct mount *mount = mount_of(request);

    reply_result(request, remove_name(mount, node_of(mount, parent), name, true));
}

/* A directory's ".." changes when it moves to another parent. */
static int check_movable(struct mount *mount, const struct child *child, const struct node *from,
                         const struct node *to)
{
    TRY(check_removable(child));
    if (!child->found.object || from == to || !S_ISDIR(child->found.attr.stat.st_mode))
        return 0;
    return permissions_check_attr(mount, &child->found.attr, W_OK);
}

static int move_name(struct mount *mount, struct node *from, const char *from_name, struct node *to,
                     const char *to_name, unsigned flags)
{
    if (flags & ~RENAME_NOREPLACE)
        return -EINVAL;
    TRY(permissions_check(mount, from, W_OK | X_OK));
    TRY(permissions_check(mount, to, W_OK | X_OK));
    SCOPED(child_clear) struct child moved = flush_child(mount, from, from_name);
    SCOPED(child_clear) struct child replaced = flush_child(mount, to, to_name);

    TRY(check_movable(mount, &moved, from, to));
    TRY(check_removable(&replaced));
    TRY(interrupts_begin_change(mount));
    TRY(STORE_CALL(rename, from->object, from_name, to->object, to_name,
                   !(flags & RENAME_NOREPLACE)));
    if (moved.found.object)
        node_moved(mount, moved.found.object, from, from_name, to, to_name);
    return 0;
}

static int exchange_names(struct mount *mount, struct node *from, const char *from_name,
                          struct node *to, const char *to_name)
{
    if (!mount->store->ops->exchange)
        return -EINVAL;
    TRY(permissions_check(mount, from, W_OK | X_OK));
    TRY(permissions_check(mount, to, W_OK | X_OK));
    SCOPED(child_clear) struct child first = flush_child(mount, from, from_name);
    SCOPED(child_clear) struct child second = flush_child(mount, to, to_name);

    TRY(check_movable(mount, &first, from, to));
    TRY(check_movable(mount, &second, from, to));
    TRY(interrupts_begin_change(mount));
    TRY(STORE_CALL(exchange, from->object, from_name, to->object, to_name));
    if (first.found.object)
        node_moved(mount, first.found.object, from, from_name, to, to_name);
    if (second.found.object)
        node_moved(mount, second.found.object, to, to_name, from, from_name);
    return 0;
}

static void on_rename(fuse_req_t request, fuse_ino_t from, const char *from_name, fuse_ino_t to,
                      const char *to_name, unsigned flags)
{
    struct mount *mount = mount_of(request);

    reply_result(request, flags == RENAME_EXCHANGE
                              ? exchange_names(mount, node_of(mount, from), from_name,
                                               node_of(mount, to), to_name)
                              : move_name(mount, node_of(mount, from), from_name,
                                          node_of(mount, to), to_name, flags));
}

void names_register(struct fuse_lowlevel_ops *ops)
{
    ops->lookup = on_lookup;
    ops->forget = on_forget;
    ops->mknod = on_mknod;
    ops->mkdir = on_mkdir;
    ops->symlink = on_symlink;
    ops->link = on_link;
    ops->unlink = on_unlink;
    ops->rmdir = on_rmdir;
    ops->rename = on_rename;
}
