/*
 * What a mount counts for its metrics (docs/reference/metrics.md). Thread-safe, and takes no lock.
 */
#pragma once

#include "common/metrics.h"

enum {
    TALLY_OPERATIONS = 27,
    TALLY_ERRORS = 17,
    TALLY_DENIALS = 4,
};

/* Starts zeroed. */
struct tally {
    struct histogram durations[TALLY_OPERATIONS];
    _Atomic uint64_t failures[TALLY_OPERATIONS];
    _Atomic uint64_t errors[TALLY_ERRORS];
    _Atomic uint64_t denials[TALLY_DENIALS];
    _Atomic uint64_t read_bytes;
    _Atomic uint64_t written_bytes;
    _Atomic uint64_t failed_writes;
};

/* The kernel's request has been answered, with zero or a negative errno. */
void tally_request(struct tally *tally, uint32_t opcode, int result, int64_t duration_ns);
/* Takes any result, before it is translated for the kernel, and counts it if it is a denial. */
void tally_denial(struct tally *tally, int result);

void tally_write(const struct tally *tally, struct metrics *metrics);
