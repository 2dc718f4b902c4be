/* A volume's snapshots, through the daemon of one of the caller's mounts. */
#pragma once

#include "cli/snapshot/keeper.h"
#include "client-module/daemon/mount_table.h"

struct mounted {
    struct keeper keeper;
    struct mount_entry mount;
};

/* For a mount point. */
MUST_CHECK int mounted_find(const char *path, struct mounted *out, struct fault *fault);
/* For a mount that has been found already. */
struct mounted mounted_of(const struct mount_entry *mount);

/* Gives the server's refusal as it is, with the fault left alone. */
MUST_CHECK int mounted_set(const struct mounted *mounted, const char *key, struct span value,
                           struct fault *fault);
/* Puts such a refusal into words. `doing` is such as "take a snapshot". */
MUST_CHECK int mounted_explain(const char *doing, int result, struct fault *fault);
/* It has all that was done in the mount before. To renew a temporary one, take it again. */
MUST_CHECK int mounted_take(const struct mounted *mounted, const struct snapshot_order *order,
                            struct fault *fault);
MUST_CHECK int mounted_delete(const struct mounted *mounted, const char *name, struct fault *fault);
