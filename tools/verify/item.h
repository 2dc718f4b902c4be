/* One object that the walk has under way, with the directories above it. */
#pragma once

#include "client-module/store/store.h"
#include "tools/verify/stretches.h"

#include <stdatomic.h>

struct item {
    struct item *parent;
    struct item *next; /* on the stack */
    atomic_uint references;
    atomic_bool failed;
    struct store_object *object; /* NULL if its lookup failed */
    struct store_attr attr;

    /* Under the walk's lock: the bytes that were closed to the caller. */
    struct stretches denied;
    struct stretches sealed;

    /* The cursor. */
    uint64_t position; /* an offset or a cookie */
    struct store_listing listing;
    size_t taken;
    nlink_t subdirectories;

    char name[];
};

/* It has one reference, and takes one to its parent. NULL if out of memory. */
struct item *item_new(struct item *parent, const char *name);
/* For one with no reference left. The one to its parent is then the caller's. */
void item_free(struct store *store, struct item *item);
/* The caller frees it. NULL if out of memory. */
char *item_path(const struct item *item);
