/*
 * Goes through a tree of any depth, with no recursion. The caller says what a node's children are.
 *
 * The nodes that have been entered and may have more children lie on a stack. A thread takes the
 * top one, asks for its next child, puts it back for the other threads, and visits the child. So on
 * one thread the order is strictly depth first, and memory grows with the depth alone.
 */
#pragma once

#include "common/cleanup.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    WALKER_ID_BYTES = 16,
    WALKER_THREADS_MAX = 16,
};

/* The first member of the caller's own record, which starts zeroed. */
struct walker_node {
    struct walker *walker;
    struct walker_node *parent; /* lasts as long as this does */
    const char *name;
    size_t path_length;
    atomic_bool abandoned; /* once the caller sets it, the node gets neither `next` nor `leave` */

    /* The walker's own. */
    atomic_uint references;
    struct entered_id *id;
    struct walker_node *prev, *next;
};

/* A failure ends the walk. No lock is held during these. */
struct walker_ops {
    size_t node_bytes;
    /* Sets *child to a new node, unless there are no more. One call at a time for each node. */
    int (*next)(void *context, struct walker_node *node, struct walker_node **child);
    /* For each child that `next` gives. It may enter it. */
    int (*visit)(void *context, struct walker_node *node);
    /* After the last `next`. Other threads may still be below the node. May be NULL. */
    int (*leave)(void *context, struct walker_node *node);
    /* Before any node is freed, and so after all below it, however the walk ends. */
    void (*clear)(void *context, struct walker_node *node);
};

/* Starts as WALKER(...), and must not move. */
struct walker {
    const struct walker_ops *ops;
    void *context;
    unsigned extra_threads; /* beside the caller's; fewer than WALKER_THREADS_MAX */
    /* With either of these, memory grows with the number of nodes that are entered. */
    bool breadth_first;
    bool enters_once; /* an id is refused wherever it was entered before */

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    struct walker_node *stack;
    struct entered_id *ids;
    unsigned busy;
    bool stopped;
    int error;
};

#define WALKER(...)                                                                                \
    {                                                                                              \
        .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER, __VA_ARGS__        \
    }

/*
 * These give a node with one reference, or NULL if out of memory. The path of a tree's own root is
 * empty. A child with an empty name is a part of its parent, and has the same path.
 */
struct walker_node *walker_root(struct walker *walker, const char *path);
struct walker_node *walker_child(struct walker_node *parent, const char *name);
struct walker_node *walker_hold(struct walker_node *node);
void walker_release(struct walker_node *node);
DEFINE_AUTO(struct walker_node, walker_release)

/*
 * Has the walk go through the node's children. -ELOOP if a node above it was entered with this id,
 * which is NULL where there can be no cycle.
 */
MUST_CHECK int walker_enter(struct walker_node *node, const uint8_t *id);
/* Goes through all that has been entered, and gives the first failure. It may be called again. */
MUST_CHECK int walker_run(struct walker *walker);
/* Ends the walk with no failure. Calls that other threads have begun go on. */
void walker_stop(struct walker *walker);
/* The caller must have released its nodes. */
void walker_close(struct walker *walker);

/* "/" in place of an empty path. The caller frees it. NULL if out of memory. */
char *walker_path(const struct walker_node *node);
/* As much of the end of that as fits in `size` bytes with its NUL. size is at least 2. */
void walker_path_end(const struct walker_node *node, char *out, size_t size);
