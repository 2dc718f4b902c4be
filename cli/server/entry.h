/* How each `rtnfs server` command begins and ends. */
#pragma once

#include "cli/options.h"
#include "cli/server/folder.h"

/* Parses the command line, and undoes what the caller's environment could do to the daemons. */
MUST_CHECK int server_begin(const struct usage *usage, int argc, char **argv,
                            const char **arguments, struct fault *fault);

/* Enters and locks the folder and loads its settings. On Ceph it also takes the lease. */
MUST_CHECK int server_open(struct folder *folder, const char *path, struct fault *fault);
/* Needed even if opening failed. */
void server_close(struct folder *folder);

/* For a path that the user gave, before the folder is entered. */
MUST_CHECK int path_make_absolute(const char *path, char out[PATH_MAX], struct fault *fault);
