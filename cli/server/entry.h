/* How each `rtnfs server` command begins. */
#pragma once

#include "cli/options.h"
#include "server/server.h"

/* Parses the command line, and undoes what the caller's environment could do to the daemons. */
MUST_CHECK int server_begin(const struct usage *usage, int argc, char **argv,
                            const char **arguments, struct fault *fault);

/* Has the volume's name typed back. The folder must be unlocked, so that others need not wait. */
MUST_CHECK int server_confirm(const char *name, const char *warning, struct fault *fault);

/* For a path that the user gave, before the folder is entered. */
MUST_CHECK int path_make_absolute(const char *path, char out[PATH_MAX], struct fault *fault);
