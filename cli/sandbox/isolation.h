/* The namespaces and capabilities of a sandbox. The caller has only one thread. */
#pragma once

#include "client-module/daemon/mount_table.h"

/*
 * Moves the caller to a mount namespace of its own, in which it may mount, and in which every mount
 * of the volume is read-only. Its uid and gid stay as they are.
 */
MUST_CHECK int isolation_enter(const struct mount_entry *volume, struct fault *fault);
MUST_CHECK int isolation_drop_capability(int number);
/* Root keeps its power over files, so that a program does in the view what it would do outside. */
MUST_CHECK int isolation_forbid_mounting(void);
