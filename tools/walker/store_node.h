/* A store's objects as the nodes of a walk. A directory is listed one window at a time. */
#pragma once

#include "client-module/store/store.h"
#include "tools/walker/walker.h"

/* The first member of the caller's own record, if it has one. */
struct store_node {
    struct walker_node base;
    struct store *store;
    mode_t listed_type;
    struct store_object *object; /* NULL until it has been looked up */
    struct store_attr attr;      /* from the lookup; the root has only its type */

    struct store_listing listing;
    size_t taken;
};

/* NULL if out of memory. */
struct walker_node *store_node_root(struct walker *walker, struct store *store);
/* As walker_ops.next. It preloads so many entries at once, or with SIZE_MAX all of a window. */
MUST_CHECK int store_node_next(struct store_node *directory, size_t preload_entries,
                               struct walker_node **child);
MUST_CHECK int store_node_look_up(struct store_node *child, enum store_age age);
/* A walker_ops.clear. */
void store_node_clear(void *context, struct walker_node *node);
