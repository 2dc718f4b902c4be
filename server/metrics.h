/* The metrics of a server's daemons, as one text (docs/reference/metrics.md). */
#pragma once

#include "common/cleanup.h"
#include "common/fault.h"

/* For the environments of the daemons, which start in the server's folder. */
#define METRICS_SOCKET(daemon) "run/" daemon ".metrics"
#define METRICS_ENVIRONMENT(daemon) ("RTNFS_METRICS=" METRICS_SOCKET(daemon))

/* For the server in this folder. The address is as for exporter_run. */
MUST_CHECK int server_metrics(const char *path, const char *address, struct fault *fault);
