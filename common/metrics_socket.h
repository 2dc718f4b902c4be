/*
 * How a server's daemon hands out its metrics: whoever connects to its local socket is sent the
 * text, and nothing is read. A mapped file would kill the daemon just when its disk fails.
 */
#pragma once

#include "common/metrics.h"

/* Listens at the path in $RTNFS_METRICS, for this user alone. Negative if it is unset, or logs. */
int metrics_socket_listen(void);
/* Takes what that gave, and answers on a thread of its own until the process ends. Call once. */
void metrics_socket_serve(int listener, metrics_source *source);

/* The caller frees *out. -ETIMEDOUT if the daemon is there but silent. */
MUST_CHECK int metrics_socket_ask(const char *path, int timeout_ms, char **out);
