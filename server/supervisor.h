/* What `rtnfs server run` hears from whoever started it, and what it tells them. */
#pragma once

#include <signal.h>
#include <stdbool.h>

/* Blocks SIGCHLD and the signals that ask us to stop, so that they can be waited for. */
sigset_t supervisor_block_signals(void);
/* Whether we are asked to stop within this time. */
bool supervisor_await_signal(int timeout_ms);

/* Tells systemd, if it listens, that starting is over, and what `systemctl status` should show. */
void supervisor_notify(const char *status);
