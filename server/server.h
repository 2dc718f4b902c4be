/* What is done to a whole server that exists. These change the current directory to its folder. */
#pragma once

#include "server/folder.h"

/* Enters and locks the folder and loads its settings. On Ceph it also takes the lease. */
MUST_CHECK int server_open(struct folder *folder, const char *path, struct fault *fault);
/* Needed even if opening failed. */
void server_close(struct folder *folder);

/* Starts the daemons that are not running, and returns once they answer. */
MUST_CHECK int server_start(const char *path, struct fault *fault);
/* Serves until a signal comes or a daemon dies. On Ceph it first stands by for the lease. */
MUST_CHECK int server_run(const char *path, struct fault *fault);
/* Reads no settings, so that a mistake in them cannot get in the way. */
MUST_CHECK int server_stop(const char *path, struct fault *fault);

/* For an open server in a site's realm. The path is absolute. */
MUST_CHECK int server_replace_keys(const char *keytab, struct fault *fault);
