#include "client-module/fuse/node.h"

#include "client-module/fuse/mount_point.h"
#include "client-module/fuse/notify.h"
#include "client-module/fuse/permissions.h"
#include "client-module/fuse/writeback.h"
#include "common/clock.h"

#include <string.h>
#include <utlist.h>

enum {
    NOBODY = 65534
};

struct node *node_of(struct mount *mount, fuse_ino_t id)
{
    return id == FUSE_ROOT_ID ? mount->root : pointer_of(id);
}

fuse_ino_t node_id(const struct mount *mount, const struct node *node)
{
    return node == mount->root ? FUSE_ROOT_ID : (uintptr_t)node;
}

static bool is_at(const struct mount *mount, const struct node *node, const struct node *parent,
                  const char *name)
{
    /* Locking the mount takes every name away. */
    return node->parent == node_id(mount, parent) && (!node->name || strcmp(node->name, name) == 0);
}

/*
 * A directory that another client has moved gets a second node. The kernel allows a directory's
 * inode one name, and fails a rename with ESTALE if its look-up would have to move that name.
 */
static struct node *find_node(struct mount *mount, const struct store_object *object,
                              const struct node *parent, const char *name)
{
    struct node *node = object->user;

    while (node && node->is_directory && !is_at(mount, node, parent, name))
        node = node->twin;
    return node;
}

static void set_place(struct mount *mount, struct node *node, struct node *parent, const char *name)
{
    node->parent = node_id(mount, parent);
    node->parent_inode_number = parent->inode_number;
    if (strcmp(strrchr(name, '.') ?: "", ".git") == 0)
        node->is_repository = true;
    if (!node->name || strcmp(node->name, name) != 0) {
        free(node->name);
        node->name = strdup(name);
    }
}

/* Takes over the object's reference if it succeeds. */
static struct node *node_new(struct mount *mount, struct store_object *object,
                             const struct store_attr *attr)
{
    struct node *node = calloc(1, sizeof *node);

    if (node) {
        node->object = object;
        node->is_directory = S_ISDIR(attr->stat.st_mode);
        node->inode_number = attr->stat.st_ino;
        node->cached_edits = attr->outside_edits;
        node->twin = object->user;
        object->user = node;
        DL_APPEND(mount->nodes->all, node);
    }
    return node;
}

int node_table_new(struct mount *mount)
{
    struct store *store = mount->store;
    struct store_attr attr;

    mount->nodes = malloc(sizeof *mount->nodes);
    if (!mount->nodes)
        return -ENOMEM;
    *mount->nodes = (struct node_table){.lock = PTHREAD_MUTEX_INITIALIZER};
    TRY(STORE_CALL(getattr, store->root, STORE_AGE_ANY, &attr));
    mount->root = node_new(mount, store->root, &attr);
    if (!mount->root)
        return -ENOMEM;
    STORE_CALL(hold, store->root);
    mount->root->parent_inode_number = attr.stat.st_ino;
    return 0;
}

/* Adds a reference to the node for what was found. Takes over the object's reference. */
static struct node *node_attach(struct mount *mount, struct node *parent, const char *name,
                                const struct store_found *found)
{
    WITH_LOCK(&mount->nodes->lock);
    struct node *known = find_node(mount, found->object, parent, name);
    struct node *node = known ? known : node_new(mount, found->object, &found->attr);

    if (known || !node)
        STORE_CALL(release, found->object);
    if (!node)
        return NULL;
    node->references++;
    set_place(mount, node, parent, name);
    if (!node->is_directory)
        notify_looked_up(mount, node);
    return node;
}

static void node_free(struct mount *mount, struct node *node)
{
    struct node *twins = node->object->user;

    notify_forget(mount, node);
    DL_DELETE(mount->nodes->all, node);
    LL_DELETE2(twins, node, twin);
    node->object->user = twins;
    STORE_CALL(release, node->object);
    free(node->name);
    free(node);
}

void node_release(struct mount *mount, struct node *node, uint64_t count)
{
    WITH_LOCK(&mount->nodes->lock);

    if (node == mount->root)
        return;
    node->references -= count;
    if (node->references == 0 && !mount->nodes->pins)
        node_free(mount, node);
}

void node_table_pin(struct mount *mount)
{
    WITH_LOCK(&mount->nodes->lock);

    mount->nodes->pins++;
}

void node_table_unpin(struct mount *mount)
{
    struct node *node;
    struct node *next;
    WITH_LOCK(&mount->nodes->lock);

    if (--mount->nodes->pins)
        return;
    DL_FOREACH_SAFE (mount->nodes->all, node, next)
        if (node->references == 0 && node != mount->root)
            node_free(mount, node);
}

void node_table_free(struct mount *mount)
{
    while (mount->nodes && mount->nodes->all)
        node_free(mount, mount->nodes->all);
    free(mount->nodes);
}

void node_moved(struct mount *mount, struct store_object *object, struct node *from,
                const char *from_name, struct node *to, const char *to_name)
{
    WITH_LOCK(&mount->nodes->lock);
    struct node *node = find_node(mount, object, from, from_name);

    if (node)
        set_place(mount, node, to, to_name);
}

/* Root sees the stored numbers. Anyone else sees as theirs what they own or edit, and no more. */
static void show_owner(const struct mount *mount, struct store_attr *attr)
{
    const bool is_own = permissions_like_owner(attr);

    if (mount->uid == 0 || is_own == (attr->stat.st_uid == mount->uid))
        return;
    attr->stat.st_uid = is_own ? mount->uid : NOBODY;
    attr->stat.st_gid = is_own ? mount->gid : NOBODY;
}

/*
 * A sandbox's user namespace has only its user's ids, and overlayfs changes nothing that has
 * others. Where the kernel checks modes, this would open other groups' files to the user's group.
 * And git runs the hooks of any repository that seems to be the user's.
 */
static void show_for_sandbox(const struct mount *mount, const struct node *node,
                             struct store_attr *attr)
{
    if (mount->uid == 0 || mount->kernel_checks ||
        (node->is_repository && !permissions_like_owner(attr)))
        return;
    attr->stat.st_uid = mount->uid;
    attr->stat.st_gid = mount->gid;
}

int node_attr(struct mount *mount, struct node *node, enum store_age age, struct store_attr *out)
{
    AUTO(file_release) struct file *file = file_get(mount, node, false);
    struct unwritten unwritten = {0};

    TRY(mount_point_refresh(mount, node, &age));
    /* In this order, a write that finishes meanwhile is counted twice rather than not at all. */
    if (file)
        update_queue_unwritten(file->node->object, &unwritten);
    TRY(STORE_CALL(getattr, node->object, age, out));
    unwritten_apply(&unwritten, &out->stat);
    show_owner(mount, out);
    if (node->object->store->is_temporary)
        show_for_sandbox(mount, node, out);
    if (file)
        notify_if_edited(mount, node, out->outside_edits);
    return 0;
}

double seconds_until(int64_t deadline_ns)
{
    int64_t now_ns = clock_now_ns();

    return deadline_ns > now_ns ? (double)(deadline_ns - now_ns) / NS_PER_S : 0;
}

int node_entry(struct mount *mount, struct node *parent, const char *name,
               const struct store_found *found, struct fuse_entry_param *out)
{
    struct store_attr attr;
    struct node *node = node_attach(mount, parent, name, found);
    int result;

    if (!node)
        return -ENOMEM;
    /* Asked again, because a buffered write may have finished since the store answered. */
    result = node_attr(mount, node, STORE_AGE_ANY, &attr);
    if (result < 0) {
        node_release(mount, node, 1);
        return result;
    }
    *out = (struct fuse_entry_param){
        .ino = node_id(mount, node),
        .attr = attr.stat,
        .attr_timeout = seconds_until(attr.expires_ns),
        .entry_timeout = seconds_until(found->name_expires_ns),
    };
    return 0;
}

int node_stand_in(struct mount *mount, struct node *parent, const char *name, mode_t type,
                  struct fuse_entry_param *out)
{
    struct store_found found = {
        .object = parent->object->store->ops->stand_in(parent->object->store, S_ISDIR(type)),
        /* The kernel would open a FIFO or a device by itself. */
        .attr.stat = {.st_mode = S_ISDIR(type) ? S_IFDIR : S_IFREG,
                      .st_nlink = 1,
                      .st_uid = mount->uid,
                      .st_gid = mount->gid},
    };
    struct node *node = found.object ? node_attach(mount, parent, name, &found) : NULL;

    if (!node)
        return -ENOMEM;
    *out = (struct fuse_entry_param){.ino = node_id(mount, node), .attr = found.attr.stat};
    return 0;
}

static struct file *hold_file(struct node *node)
{
    if (node->file)
        node->file->references++;
    return node->file;
}

struct file *file_get(struct mount *mount, struct node *node, bool make)
{
    WITH_LOCK(&mount->nodes->lock);

    if (make && !node->file) {
        node->file = malloc(sizeof *node->file);
        if (!node->file)
            return NULL;
        *node->file = (struct file){
            .mount = mount,
            .node = node,
            .mapping_mutex = PTHREAD_MUTEX_INITIALIZER,
            .lock = PTHREAD_MUTEX_INITIALIZER,
            .error_lock = PTHREAD_MUTEX_INITIALIZER,
            .changed = PTHREAD_COND_INITIALIZER,
            .baseline.mount_copies = &mount->nodes->baseline_copies,
        };
        writeback_init_file(node->file);
        node->references++;
        DL_APPEND(mount->nodes->files, node->file);
    }
    return hold_file(node);
}

void file_release(struct file *file)
{
    struct mount *mount = file->mount;
    struct node *node = file->node;

    {
        WITH_LOCK(&mount->nodes->lock);

        if (--file->references)
            return;
        DL_DELETE(mount->nodes->files, file);
        node->file = NULL;
    }
    pthread_mutex_destroy(&file->mapping_mutex);
    pthread_mutex_destroy(&file->lock);
    pthread_mutex_destroy(&file->error_lock);
    pthread_cond_destroy(&file->changed);
    free(file);
    node_release(mount, node, 1);
}

bool file_is_cached_for(struct file *file, int access)
{
    WITH_LOCK(&file->lock);

    for (const struct handle *handle = file->handles; handle; handle = handle->next)
        if (!handle->direct && (handle->access & access) == access)
            return true;
    return false;
}

static struct file *hold_next_file(struct mount *mount, const struct file *after)
{
    WITH_LOCK(&mount->nodes->lock);
    struct file *next = after ? after->next : mount->nodes->files;

    return next ? hold_file(next->node) : NULL;
}

void file_each(struct mount *mount, void (*visit)(struct file *, void *), void *context)
{
    for (struct file *file = hold_next_file(mount, NULL); file;) {
        struct file *next;

        visit(file, context);
        next = hold_next_file(mount, file);
        file_release(file);
        file = next;
    }
}
