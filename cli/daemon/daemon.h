/* The process that serves one mount, from the passphrase to the last write. */
#pragma once

#include "cli/daemon/background.h"
#include "cli/mount_options.h"
#include "cli/share.h"

/* Returns once the mount has ended. background is NULL in the foreground. */
MUST_CHECK int daemon_run(struct share *share, const struct mount_options *options,
                          struct background *background, struct fault *fault);
