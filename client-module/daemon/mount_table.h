/* Finds mounts in the kernel's table. Never sends an rtnfs mount a request, since it may be hung.
 */
#pragma once

#include "common/cleanup.h"
#include "common/fault.h"

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

struct mount_entry {
    char path[PATH_MAX]; /* absolute, with no symbolic link */
    bool mounted;        /* something other than autofs is mounted at path */
    bool is_rtnfs;       /* the rest is set only with this */
    dev_t device;
    uid_t owner;
    char volume_name[NAME_MAX + 1];
    bool shows_part; /* it is a bound folder of the volume, and not its root */
    bool has_twin;   /* it is bound to another path too */
};

/* A path that does not exist is simply not mounted. */
MUST_CHECK int mount_table_look_up(const char *path, struct mount_entry *out, struct fault *fault);
/* Fails if anything is mounted at path. */
MUST_CHECK int mount_table_require_free(const char *path, struct mount_entry *out,
                                        struct fault *fault);
/* Fails unless path is an rtnfs mount of the caller's. Root may have anyone's. */
MUST_CHECK int mount_table_find_own(const char *path, struct mount_entry *out, struct fault *fault);
/* Visits every rtnfs mount, if the table can be read. */
void mount_table_each(void (*visit)(const struct mount_entry *mount, void *context), void *context);
/* Finds the rtnfs mount that a path leads into, by its names alone. Returns 0 if there is none. */
MUST_CHECK int mount_table_find_around(const char *path, struct mount_entry *out,
                                       struct fault *fault);
/* Like mount_table_find_own, for the mount that holds a path, whose st_dev is given. */
MUST_CHECK int mount_table_find_holder(const char *path, dev_t device, struct mount_entry *out,
                                       struct fault *fault);
