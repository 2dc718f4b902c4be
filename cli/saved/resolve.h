/* What a SHARE can be, besides an address: a saved share's name, or a path in a mount. */
#pragma once

#include "cli/mount_options.h"

/* Leaves an address as the share's text, and fills in the options that were not given. */
MUST_CHECK int share_resolve(struct mount_options *options, struct fault *fault);
