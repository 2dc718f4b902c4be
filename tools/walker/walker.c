#include "tools/walker/walker.h"

#include "common/pool.h"

#include <string.h>
#include <sys/param.h>
#include <uthash.h>
#include <utlist.h>

struct entered_id {
    uint8_t bytes[WALKER_ID_BYTES];
    unsigned nodes; /* that were entered with it, and still exist */
    UT_hash_handle hh;
};

static struct walker_node *node_new(struct walker *walker, const char *name)
{
    const size_t length = strlen(name);
    struct walker_node *node = calloc(1, walker->ops->node_bytes + length + 1);

    if (!node)
        return NULL;
    node->name = memcpy((char *)node + walker->ops->node_bytes, name, length + 1);
    node->path_length = length;
    node->walker = walker;
    node->references = 1;
    return node;
}

struct walker_node *walker_root(struct walker *walker, const char *path)
{
    return node_new(walker, path);
}

struct walker_node *walker_child(struct walker_node *parent, const char *name)
{
    struct walker_node *node = node_new(parent->walker, name);

    if (!node)
        return NULL;
    node->parent = walker_hold(parent);
    node->path_length += parent->path_length + (*name != '\0');
    return node;
}

struct walker_node *walker_hold(struct walker_node *node)
{
    node->references++;
    return node;
}

static void drop_id(struct walker *walker, struct entered_id *id)
{
    WITH_LOCK(&walker->lock);

    if (--id->nodes || walker->enters_once)
        return;
    HASH_DEL(walker->ids, id);
    free(id);
}

void walker_release(struct walker_node *node)
{
    while (node && --node->references == 0) {
        struct walker_node *parent = node->parent;
        struct walker *walker = node->walker;

        walker->ops->clear(walker->context, node);
        if (node->id)
            drop_id(walker, node->id);
        free(node);
        node = parent;
    }
}

static bool is_above(const struct walker_node *node, const struct entered_id *id)
{
    while (node && node->id != id)
        node = node->parent;
    return node != NULL;
}

/* An id in the table need not be a cycle: another thread may have met it before it was renamed. */
static int take_id(struct walker *walker, struct walker_node *node, const uint8_t *bytes)
{
    struct entered_id *id;

    HASH_FIND(hh, walker->ids, bytes, WALKER_ID_BYTES, id);
    if (id && (walker->enters_once || is_above(node, id)))
        return -ELOOP;
    if (!id) {
        AUTO_FREE struct entered_id *made = calloc(1, sizeof *made);

        if (!made)
            return -ENOMEM;
        memcpy(made->bytes, bytes, WALKER_ID_BYTES);
        HASH_ADD(hh, walker->ids, bytes, WALKER_ID_BYTES, made);
        if (!made->hh.tbl)
            return -ENOMEM;
        id = TAKE(made);
    }
    id->nodes++;
    node->id = id;
    return 0;
}

static void push(struct walker_node *node, bool at_bottom)
{
    struct walker *walker = node->walker;
    WITH_LOCK(&walker->lock);

    walker_hold(node);
    if (at_bottom)
        DL_APPEND(walker->stack, node);
    else
        DL_PREPEND(walker->stack, node);
    pthread_cond_signal(&walker->changed);
}

int walker_enter(struct walker_node *node, const uint8_t *id)
{
    if (id) {
        WITH_LOCK(&node->walker->lock);

        TRY(take_id(node->walker, node, id));
    }
    push(node, node->walker->breadth_first);
    return 0;
}

static int step(struct walker *walker, struct walker_node *node)
{
    const struct walker_ops *ops = walker->ops;
    AUTO(walker_release) struct walker_node *child = NULL;

    if (node->abandoned)
        return 0;
    TRY(ops->next(walker->context, node, &child));
    if (!child)
        return ops->leave && !node->abandoned ? ops->leave(walker->context, node) : 0;
    push(node, false);
    return ops->visit(walker->context, child);
}

/* Once the walk has stopped, this only empties the stack. */
static void *work(void *argument)
{
    struct walker *walker = argument;
    WITH_LOCK(&walker->lock);

    while (walker->stack || walker->busy) {
        struct walker_node *node = walker->stack;
        const bool stopped = walker->stopped;

        if (!node) {
            pthread_cond_wait(&walker->changed, &walker->lock);
            continue;
        }
        DL_DELETE(walker->stack, node);
        walker->busy++;
        pthread_mutex_unlock(&walker->lock);
        const int result = stopped ? 0 : step(walker, node);

        walker_release(node);
        pthread_mutex_lock(&walker->lock);
        walker->busy--;
        if (result < 0 && !walker->error) {
            walker->error = result;
            walker->stopped = true;
        }
    }
    pthread_cond_broadcast(&walker->changed);
    return NULL;
}

int walker_run(struct walker *walker)
{
    pthread_t threads[WALKER_THREADS_MAX - 1];
    const size_t wanted = MIN(walker->extra_threads, COUNT_OF(threads));
    size_t started = 0;

    while (started < wanted && thread_start(&threads[started], work, walker) == 0)
        started++;
    work(walker);
    while (started)
        pthread_join(threads[--started], NULL);
    return walker->error;
}

void walker_stop(struct walker *walker)
{
    WITH_LOCK(&walker->lock);

    walker->stopped = true;
}

void walker_close(struct walker *walker)
{
    walker_stop(walker);
    work(walker);
    struct entered_id *id = walker->ids;

    HASH_CLEAR(hh, walker->ids);
    for (struct entered_id *next; id; id = next) {
        next = id->hh.next;
        free(id);
    }
}

void walker_path_end(const struct walker_node *node, char *out, size_t size)
{
    size_t left = MIN(node->path_length, size - 1);

    out[0] = '/';
    out[MAX(left, 1)] = '\0';
    for (; left; node = node->parent) {
        const size_t length = strlen(node->name);
        const size_t part = MIN(length, left);

        left -= part;
        memcpy(out + left, node->name + length - part, part);
        if (left && length)
            out[--left] = '/';
    }
}

char *walker_path(const struct walker_node *node)
{
    const size_t size = node->path_length + sizeof "/";
    char *path = malloc(size);

    if (path)
        walker_path_end(node, path, size);
    return path;
}
