/*
 * Locking the mount, on request or when it has been idle. mount.h has the calls. A thread of its
 * own does it, since it can wait for the kernel, which can wait for a worker.
 */
#pragma once

#include "client-module/fuse/state.h"

MUST_CHECK int key_lock_new(struct mount *mount, const struct mount_settings *settings);
MUST_CHECK int key_lock_start(struct mount *mount);
void key_lock_stop(struct mount *mount);
void key_lock_free(struct mount *mount);

enum mount_state key_lock_state(struct mount *mount);
