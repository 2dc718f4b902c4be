/* The daemons of a server, together. The caller holds the folder's lock, unless noted. */
#pragma once

#include "cli/server/folder.h"

/* Starts whichever are not running, and waits until all answer. A failure stops those again. */
MUST_CHECK int daemons_start(const struct folder *folder, struct fault *fault);
MUST_CHECK int daemons_stop(struct fault *fault);

/* Starts them, lets go of the lock, and stops them on a signal or when one of them ends. */
MUST_CHECK int daemons_run(const struct folder *folder, struct fault *fault);

/* Prints their pids. Without json, fails unless all are running. Needs no lock. */
MUST_CHECK int daemons_report(const struct folder *folder, bool json, struct fault *fault);
