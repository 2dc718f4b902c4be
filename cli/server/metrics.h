/* `rtnfs server metrics` (docs/monitoring.md). */
#pragma once

#include "common/cleanup.h"
#include "common/fault.h"

/* For the environments of the daemons, which start in the server's folder. */
#define METRICS_SOCKET(daemon) "run/" daemon ".metrics"
#define METRICS_ENVIRONMENT(daemon) ("RTNFS_METRICS=" METRICS_SOCKET(daemon))

MUST_CHECK int server_metrics(int argc, char **argv, struct fault *fault);
