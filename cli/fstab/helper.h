/* rtnfs as the helpers that mount(8) and umount(8) run, which are links to it. */
#pragma once

#include "common/cleanup.h"
#include "common/fault.h"

#include <stdbool.h>

/* Whether argv[0] names one. */
bool helper_is_called(const char *program);
/* Reports its own failure, and returns one of mount(8)'s exit codes. */
int helper_main(int argc, char **argv);

/* Each returns an exit code, or a negative errno with the fault filled. */
MUST_CHECK int helper_mount(int argc, char **argv, struct fault *fault);
MUST_CHECK int helper_umount(int argc, char **argv, struct fault *fault);
