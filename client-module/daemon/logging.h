/* Where a mount's log lines go. One per process. Thread-safe once started. */
#pragma once

#include "common/cleanup.h"
#include "common/fault.h"

#include <stddef.h>

/* For the background: opens the log file under $XDG_STATE_HOME/rtnfs. Nothing goes there yet. */
MUST_CHECK int logging_open(const char *mount_point, struct fault *fault);
/* Once started, lines also go to syslog, with no names. The mount point must stay valid. */
void logging_add_syslog(const char *mount_point);
/*
 * From now on errors are remembered, and an open log file takes the place of standard error. If
 * standard error leads to the journal, it gets no names, and a log file is opened for them.
 */
void logging_start(const char *mount_point);

/* Empty if no file is open. */
const char *logging_path(void);
/* Empty if none has been logged. */
void logging_last_error(char *out, size_t capacity);
/* Wipes it, since it may hold a path. */
void logging_forget_error(void);
