/*
 * The volume in a copy as one of its snapshots has it. It takes each thing from the catalog's rows
 * as the server does (ganesha-fsal/snapshot/catalog.h), and all that it gives is still unverified.
 */
#pragma once

#include "tools/decrypt/moved.h"

/* Starts as PAST_TREE_CLOSED, and must not move. */
struct past_tree {
    struct copy_tree tree;
    struct database *catalog;
    int history; /* the folder that the catalog lies in */
    struct snapshot snapshot;
    struct moved moved;

    struct {
        int64_t id;
        uint64_t first;
        int64_t slots[CHUNK_PLACES];
    } chunk; /* the last that was looked up */
};

#define PAST_TREE_CLOSED                                                                           \
    {                                                                                              \
        .history = -1                                                                              \
    }

/* Borrows the volume's directory. Returns 1 if it has that snapshot. */
MUST_CHECK int past_tree_open(int root, const char *name, struct past_tree *out);
/* For a tree whose opening has not failed. */
MUST_CHECK int past_tree_list_snapshots(struct past_tree *past, struct snapshot_list *out);
void past_tree_close(struct past_tree *past);
