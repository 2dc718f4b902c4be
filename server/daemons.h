/* The daemons of a server, as one. To start or stop them, hold the folder's lock. */
#pragma once

#include "server/folder.h"

#include <sys/types.h>

/* The name under which `run` waits for the lease. */
#define STANDBY_DAEMON "standby"

/* Starts those that are not running, and waits for all to answer. A failure stops the new ones. */
MUST_CHECK int daemons_start(const struct folder *folder, struct fault *fault);
/* Starts all, unlocks the folder, and stays until a signal comes or one of them dies. */
MUST_CHECK int daemons_run(const struct folder *folder, struct fault *fault);
MUST_CHECK int daemons_stop(struct fault *fault);
/* For when the mount that they depend on is lost. That is aborted too. */
void daemons_kill(void);

enum {
    DAEMON_COUNT = 4
};

struct daemon_status {
    const char *name;
    pid_t pid;      /* 0 if it is not running */
    bool is_wanted; /* by the settings */
    bool has_port;
};

struct server_status {
    struct daemon_status daemons[DAEMON_COUNT];
    bool is_standby;
};

/* These two leave out the calling process. */
bool daemons_any_running(void);
MUST_CHECK int daemons_status(const struct folder *folder, struct server_status *out,
                              struct fault *fault);
