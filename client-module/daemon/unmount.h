/* Ending a mount, from outside its daemon. */
#pragma once

#include "client-module/daemon/mount_table.h"

#define UNMOUNT_REFUSED_TEXT                                                                       \
    "has ended, but the server had refused changes, which stay in this machine's spool; see "      \
    "'rtnfs spool list'"

enum {
    UNMOUNT_EXIT_WAIT_MS = 30000 /* for a daemon whose mount has gone */
};

/*
 * Waits for the answer to CONTROL_SYNC. With force it waits less, and a failure is only a warning.
 * force_option is how the caller's command spells that.
 */
MUST_CHECK int unmount_await_sync(const struct mount_entry *mount, int connection, bool force,
                                  const char *force_option, struct fault *fault);
/* Sends that, and waits without force. */
MUST_CHECK int unmount_sync(const struct mount_entry *mount, struct fault *fault);
/* Whether the server has refused changes of this mount's. False if the daemon does not say. */
bool unmount_has_refused(const struct mount_entry *mount);
/* Writes everything out, unmounts, and waits for the daemon to leave. */
MUST_CHECK int unmount_and_wait(const struct mount_entry *mount, bool force, struct fault *fault);
