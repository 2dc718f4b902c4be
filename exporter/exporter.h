/* What `rtnfs metrics` and `rtnfs server metrics` share: printing once, or serving over HTTP. */
#pragma once

#include "common/fault.h"
#include "common/metrics.h"

#include <stdbool.h>

struct exposition;

/* Adds all that is watched. What is down is reported as such, and is no failure. */
typedef int exporter_gather(void *context, struct exposition *out);

/* address is ADDR:PORT, or NULL to print once. Call before any thread exists. */
MUST_CHECK int exporter_run(const char *address, exporter_gather *gather, void *context,
                            struct fault *fault);

/* Logs why something is down, once an outage. *is_down starts false; why is NULL if it is up. */
void exporter_note(bool *is_down, const struct fault *why);
