/* What the service counts for its metrics (docs/reference/metrics.md). Thread-safe. */
#pragma once

#include "common/fault.h"
#include "common/metrics.h"

void counters_note_request(enum fault_kind outcome, int64_t duration_ns);
void counters_note_failed_authentication(void);

metrics_source counters_write;
