/*
 * What programs ask of the mount point itself, such as df and a listing of its parent. Those must
 * not hang in an outage, so another thread asks the server, and the last answer serves meanwhile.
 */
#pragma once

#include "client-module/fuse/state.h"

/* Gets a first answer. */
MUST_CHECK int mount_point_new(struct mount *mount);
void mount_point_free(struct mount *mount);
/* Waits for a question that handles plaintext, and until its thread has wiped its stack. */
void mount_point_wipe(struct mount *mount);

MUST_CHECK int mount_point_statfs(struct mount *mount, struct statvfs *out);
/*
 * For a question about a node's attributes or xattrs. If that is the root, it makes them recent
 * unless the server is away, and lowers *age to what is then at hand.
 */
MUST_CHECK int mount_point_refresh(struct mount *mount, const struct node *node,
                                   enum store_age *age);
