/*
 * Permission checks for a mount that only its own user can reach. The server keeps the owner's
 * bits open, so they are checked here. What others may do is left to the server.
 */
#pragma once

#include "client-module/fuse/state.h"

/* Whether these checks apply: not if the kernel makes them, and not for root. */
bool permissions_apply(const struct mount *mount);

/* -EROFS for what lies in a snapshot. permissions_check makes this one too, for W_OK. */
MUST_CHECK int permissions_check_writable(const struct store_object *object);
/* wanted is any of R_OK, W_OK and X_OK. Zero or -EACCES. */
MUST_CHECK int permissions_check_attr(const struct mount *mount, const struct store_attr *attr,
                                      int wanted);
MUST_CHECK int permissions_check(struct mount *mount, struct node *node, int wanted);

/* Whether programs may treat it as their own. */
bool permissions_like_owner(const struct store_attr *attr);
/* -EPERM unless they may, after a look at the latest role. It may replace the attributes. */
MUST_CHECK int permissions_require_owner(struct mount *mount, struct node *node,
                                         struct store_attr *attr);
/* -EACCES if the latest role lets the mount change nothing that exists. Also for root. */
MUST_CHECK int permissions_check_role(struct mount *mount);

bool caller_is_root(fuse_req_t request);
bool caller_in_group(fuse_req_t request, gid_t gid);
/* The mode without the set-id bits that this caller's change of the contents takes away. */
mode_t mode_after_write(fuse_req_t request, mode_t mode, gid_t group);
