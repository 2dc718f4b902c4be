/*
 * Finds the files and directories in a copy by the ids that its catalog of snapshots has for them.
 * The first search walks the whole copy, and keeps the way to each object that has an id.
 */
#pragma once

#include "client-module/source/copy.h"
#include "ganesha-fsal/snapshot/catalog.h"
#include "tools/walker/walker.h"

/* Starts zeroed, apart from the root, which is borrowed. It must not move. */
struct moved {
    int root;
    struct walker walker;
    struct descent descent;
    struct way *by_id;
    int absence; /* -ENOENT after the walk, or else why that may have missed something */
};

/* Without a descriptor if the copy has none such. */
struct copy_node moved_find(struct moved *moved, int64_t id);
void moved_close(struct moved *moved);

/* Finds what has the name now, with its id. *born is from its note too. */
MUST_CHECK int moved_find_live(struct copy_node directory, const char *name, struct copy_node *out,
                               int64_t *born);
