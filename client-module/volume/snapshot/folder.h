/*
 * The folder that shows a volume's snapshots, as a read-only store. Its root is its only object,
 * and each entry leads to the root of a snapshot's own store (store.h), which lasts while it is
 * used. Looking "." up gives the root itself, or -ENOENT if the volume has no snapshots and no
 * schedule.
 */
#pragma once

#include "client-module/store/store.h"

enum {
    SNAPSHOT_FOLDER_INODE = 2 /* which tells it from a real entry of its name */
};

/*
 * What it is given must outlive it. The name is only for alarms. A private one is for this
 * process's user alone: the kernel would judge other local users by old modes only.
 */
MUST_CHECK int snapshot_folder_new(struct store *live, const char *name, bool is_private,
                                   struct store **out);
/* After this mount has taken or deleted one. */
void snapshot_folder_doubt(struct store *store);
