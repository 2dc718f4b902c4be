/* The steps of mounting, which `rtnfs mount` and mount.rtnfs share. */
#pragma once

#include "cli/mount_options.h"
#include "cli/mount_table.h"

/* Start with .options = mount_options_default(&request.share). It points into itself. */
struct mount_request {
    struct share share;
    struct mount_options options;
    struct mount_entry place; /* from mount_check_place */
};

/* Checks the share's text and the options, once all are in. Touches no file. */
MUST_CHECK int mount_check_words(struct mount_request *request, struct fault *fault);
/* Checks the mount point, and calls mount_check_device. */
MUST_CHECK int mount_check_place(struct mount_request *request, const char *mount_point,
                                 struct fault *fault);
/* Whether this user can use FUSE. */
MUST_CHECK int mount_check_device(struct fault *fault);
/* Starts the daemon, and returns once the mount answers. Call before any thread exists. */
MUST_CHECK int mount_in_background(struct mount_request *request, struct fault *fault);
