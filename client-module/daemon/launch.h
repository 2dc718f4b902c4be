/* Starting a mount's daemon, after checking what can be checked before any passphrase. */
#pragma once

#include "client-module/daemon/daemon.h"

/* Whether this user can use FUSE. */
MUST_CHECK int launch_check_device(struct fault *fault);
/*
 * Returns once the mount answers, or in the foreground once it has ended. The share must be parsed.
 * Call before any thread exists.
 */
MUST_CHECK int launch_mount(struct share *share, const struct daemon_settings *settings,
                            const char *mount_point, bool foreground, struct fault *fault);
