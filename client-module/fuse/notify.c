#include "client-module/fuse/notify.h"

#include "client-module/fuse/node.h"
#include "common/loop_thread.h"

#include <linux/fuse.h>
#include <string.h>
#include <sys/param.h>
#include <sys/uio.h>
#include <utlist.h>

enum {
    NOTIFY_PRUNE = 9 /* of FUSE 7.45, which libfuse 3.14 does not know */
};

enum {
    NODE_BYTES = 1024, /* roughly, with the store's object */
    NODES_MIN = 1024,
};

/* Under the node table's lock, since its lists run through the nodes. */
struct notifier {
    size_t node_limit;
    struct node *prunable; /* not directories; least recently looked up first */
    size_t prunable_count;
    struct node *outdated; /* whose cached pages the kernel must drop */
    struct loop_thread thread;
};

static void unlist_prunable(struct mount *mount, struct node *node)
{
    if (!node->prune_prev)
        return;
    DL_DELETE2(mount->notifier->prunable, node, prune_prev, prune_next);
    node->prune_prev = NULL;
    mount->notifier->prunable_count--;
}

static void unlist_outdated(struct mount *mount, struct node *node)
{
    if (!node->outdated_prev)
        return;
    DL_DELETE2(mount->notifier->outdated, node, outdated_prev, outdated_next);
    node->outdated_prev = NULL;
}

static void list_outdated(struct mount *mount, struct node *node)
{
    if (node->outdated_prev)
        return;
    DL_APPEND2(mount->notifier->outdated, node, outdated_prev, outdated_next);
    pthread_cond_signal(&mount->notifier->thread.wake);
}

void notify_looked_up(struct mount *mount, struct node *node)
{
    struct notifier *notifier = mount->notifier;

    unlist_prunable(mount, node);
    DL_APPEND2(notifier->prunable, node, prune_prev, prune_next);
    /* The slack lets the thread prune many at a time. */
    if (++notifier->prunable_count > notifier->node_limit + notifier->node_limit / 16)
        pthread_cond_signal(&notifier->thread.wake);
}

void notify_forget(struct mount *mount, struct node *node)
{
    unlist_prunable(mount, node);
    unlist_outdated(mount, node);
}

void notify_if_edited(struct mount *mount, struct node *node, uint64_t outside_edits)
{
    WITH_LOCK(&mount->nodes->lock);

    if (node->cached_edits != outside_edits)
        list_outdated(mount, node);
}

static void doubt_pages(struct node *node)
{
    node->cached_edits = EDITS_UNKNOWN;
    node->cache_doubts++;
}

void notify_pages_wrong(struct mount *mount, struct node *node)
{
    WITH_LOCK(&mount->nodes->lock);

    doubt_pages(node);
    list_outdated(mount, node);
}

void notify_written_directly(struct file *file, uint64_t offset, size_t size)
{
    struct mount *mount = file->mount;

    if (!file_is_cached_for(file, R_OK)) {
        WITH_LOCK(&mount->nodes->lock);

        doubt_pages(file->node);
    }
    if (file_is_cached_for(file, R_OK)) /* asked again, for an open that came in between */
        fuse_lowlevel_notify_inval_inode(mount->session, node_id(mount, file->node), (off_t)offset,
                                         (off_t)size);
}

/*
 * The kernel does not ask for the size before sendfile, splice, copy_file_range or a page fault.
 * A short READ teaches it a smaller one. Only a store teaches it a larger one, which it adopts
 * before it copies the bytes. So this stores a last byte that cannot be copied, and no page
 * changes.
 */
static void raise_size(struct mount *mount, struct node *node)
{
    struct store_attr attr;

    if (STORE_CALL(getattr, node->object, STORE_AGE_ANY, &attr) < 0 || attr.stat.st_size == 0)
        return;
    struct fuse_notify_store_out store = {node_id(mount, node), attr.stat.st_size - 1, .size = 1};
    struct fuse_out_header header = {sizeof header + sizeof store + 1, FUSE_NOTIFY_STORE, 0};
    const struct iovec pieces[] = {{&header, sizeof header}, {&store, sizeof store}, {NULL, 1}};

    (void)!writev(fuse_session_fd(mount->session), pieces, COUNT_OF(pieces));
    /* The store leaves an unread page, which would split the next read in two. */
    fuse_lowlevel_notify_inval_inode(mount->session, node_id(mount, node), 0, 0);
}

void notify_now_if_edited(struct mount *mount, struct node *node, uint64_t outside_edits)
{
    uint64_t doubts;
    WITH_LOCK(&mount->nodes->lock);

    if (node->cached_edits == outside_edits && outside_edits != EDITS_UNKNOWN)
        return;
    doubts = node->cache_doubts;
    pthread_mutex_unlock(&mount->nodes->lock);
    fuse_lowlevel_notify_inval_inode(mount->session, node_id(mount, node), 0, 0);
    if (outside_edits != EDITS_UNKNOWN) /* only then are the attributes at hand */
        raise_size(mount, node);
    pthread_mutex_lock(&mount->nodes->lock);
    if (node->cache_doubts == doubts)
        node->cached_edits = outside_edits;
}

/* Called with the lock, which it lets go of meanwhile. */
static void drop_pages(struct mount *mount, struct node *node)
{
    struct store_attr attr;

    unlist_outdated(mount, node);
    node->references++;
    pthread_mutex_unlock(&mount->nodes->lock);
    if (STORE_CALL(getattr, node->object, STORE_AGE_CACHED, &attr) < 0)
        attr.outside_edits = EDITS_UNKNOWN;
    notify_now_if_edited(mount, node, attr.outside_edits);
    node_release(mount, node, 1);
    pthread_mutex_lock(&mount->nodes->lock);
}

/*
 * Likewise. Without its name the kernel forgets the inode. Directories are never pruned, because
 * that would cut off whoever has one as a working directory.
 */
static void prune(struct mount *mount, struct node *node)
{
    AUTO_FREE char *name = node->file ? NULL : TAKE(node->name);
    fuse_ino_t parent = node->parent;

    unlist_prunable(mount, node);
    if (!name)
        return;
    pthread_mutex_unlock(&mount->nodes->lock);
    fuse_lowlevel_notify_inval_entry(mount->session, parent, name, strlen(name));
    pthread_mutex_lock(&mount->nodes->lock);
}

/* Visits every node with the lock, which a visit may let go of. Children come before parents. */
static void each_node(struct mount *mount, void (*visit)(struct mount *, struct node *))
{
    struct node *node;

    pthread_mutex_lock(&mount->nodes->lock);
    node = mount->nodes->all->prev;
    node->references++;
    while (node) {
        struct node *earlier;

        visit(mount, node);
        earlier = node == mount->nodes->all ? NULL : node->prev;
        if (earlier)
            earlier->references++;
        pthread_mutex_unlock(&mount->nodes->lock);
        node_release(mount, node, 1);
        pthread_mutex_lock(&mount->nodes->lock);
        node = earlier;
    }
    pthread_mutex_unlock(&mount->nodes->lock);
}

static void drop_pages_now(struct mount *mount, struct node *node)
{
    pthread_mutex_unlock(&mount->nodes->lock);
    fuse_lowlevel_notify_inval_inode(mount->session, node_id(mount, node), 0, 0);
    pthread_mutex_lock(&mount->nodes->lock);
}

void notify_drop_pages(struct mount *mount)
{
    each_node(mount, drop_pages_now);
}

static void drop_name(struct mount *mount, struct node *node)
{
    struct {
        struct fuse_out_header header;
        uint32_t count, padding;
        uint64_t spare;
        uint64_t id;
    } message = {{sizeof message, NOTIFY_PRUNE, 0}, .count = 1, .id = node_id(mount, node)};

    if (!node->is_directory)
        prune(mount, node);
    free(TAKE(node->name));
    pthread_mutex_unlock(&mount->nodes->lock);
    (void)!write(fuse_session_fd(mount->session), &message, sizeof message);
    pthread_mutex_lock(&mount->nodes->lock);
}

void notify_drop_names(struct mount *mount)
{
    each_node(mount, drop_name);
}

static void *run(void *argument)
{
    struct mount *mount = argument;
    struct notifier *notifier = mount->notifier;
    WITH_LOCK(&mount->nodes->lock);

    while (!notifier->thread.is_stopping) {
        if (notifier->outdated)
            drop_pages(mount, notifier->outdated);
        else if (notifier->prunable && notifier->prunable_count > notifier->node_limit)
            prune(mount, notifier->prunable);
        else
            pthread_cond_wait(&notifier->thread.wake, &mount->nodes->lock);
    }
    return NULL;
}

int notify_new(struct mount *mount, size_t cache_bytes)
{
    struct notifier *notifier = mount->notifier = malloc(sizeof *notifier);

    if (!notifier)
        return -ENOMEM;
    *notifier = (struct notifier){
        .node_limit = MAX(cache_bytes / NODE_BYTES, NODES_MIN),
        .thread = LOOP_THREAD_INIT(&mount->nodes->lock),
    };
    return loop_thread_start(&notifier->thread, run, mount);
}

void notify_stop(struct mount *mount)
{
    if (mount->notifier)
        loop_thread_stop(&mount->notifier->thread);
}

void notify_free(struct mount *mount)
{
    free(mount->notifier);
}
