/*
 * What a mount counts for its metrics (docs/reference/metrics.md). Thread-safe, and takes no lock.
 */
#pragma once

#include "common/metrics.h"

enum {
    COUNTED_OPERATIONS = 27,
    COUNTED_ERRORS = 17,
    COUNTED_DENIALS = 4,
};

/* Starts zeroed. */
struct counters {
    struct histogram durations[COUNTED_OPERATIONS];
    _Atomic uint64_t failures[COUNTED_OPERATIONS];
    _Atomic uint64_t errors[COUNTED_ERRORS];
    _Atomic uint64_t denials[COUNTED_DENIALS];
    _Atomic uint64_t read_bytes;
    _Atomic uint64_t written_bytes;
    _Atomic uint64_t failed_writes;
};

/* The kernel's request has been answered, with zero or a negative errno. */
void counters_add_request(struct counters *counters, uint32_t opcode, int result,
                          int64_t duration_ns);
/* Takes any result, before it is translated for the kernel, and counts it if it is a denial. */
void counters_add_denial(struct counters *counters, int result);

void counters_write(const struct counters *counters, struct metrics *metrics);
