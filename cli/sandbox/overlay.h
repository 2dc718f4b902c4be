/* A writable view of a snapshot: an overlay whose upper layer is in memory. */
#pragma once

#include "client-module/daemon/mount_table.h"

enum layer {
    LAYER_SNAPSHOT,
    LAYER_MERGED, /* what the program sees */
    LAYER_UPPER,  /* what it has touched */
    LAYERS
};

struct overlay {
    int roots[LAYERS];
    int first_root;  /* an empty directory with the attributes that the merged root began with */
    bool is_trusted; /* overlayfs keeps its marks in trusted. xattrs, and not in user. ones */
};

#define OVERLAY_NONE                                                                               \
    {                                                                                              \
        .roots = {-1, -1, -1}, .first_root = -1                                                    \
    }

/*
 * Moves the caller to namespaces in which the view covers the mount, and its working directory
 * along. `folder` is the one that shows the mount's snapshots.
 */
MUST_CHECK int overlay_enter(const struct mount_entry *mount, const char *folder,
                             const char *snapshot, struct overlay *overlay, struct fault *fault);
void overlay_close(struct overlay *overlay);

/* Whether overlayfs may keep the name for its marks, and hide it from programs. */
bool overlay_is_own_xattr(const char *name);
/* Whether a directory of the upper layer stands for more changes than those of its own names. */
bool overlay_hides_snapshot(const struct overlay *overlay, int upper);
