/* The daemons of a server, as one. To start or stop them, hold the folder's lock. */
#pragma once

#include "cli/server/folder.h"

/* The name under which `run` waits for the lease. */
#define STANDBY_DAEMON "standby"
/* The name of a backup on Ceph, which shares the lease for too long to be waited for. */
#define BACKUP_DAEMON "backup"

/* Starts those that are not running, and waits for all to answer. A failure stops the new ones. */
MUST_CHECK int daemons_start(const struct folder *folder, struct fault *fault);
/* Starts all, unlocks the folder, and stays until a signal comes or one of them dies. */
MUST_CHECK int daemons_run(const struct folder *folder, struct fault *fault);
MUST_CHECK int daemons_stop(struct fault *fault);
/* For when the mount that they depend on is lost. That is aborted too. */
void daemons_kill(void);

/* These two leave out the calling process. */
bool daemons_any_running(void);
MUST_CHECK int daemons_report(const struct folder *folder, bool json, struct fault *fault);
