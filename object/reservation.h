/*
 * The blocks that fallocate has reserved on the server (docs/reference/format.md). Only st_blocks
 * depends on this, so a list that is malformed, or lies in the spill, counts as empty.
 */
#pragma once

#include "common/buffer.h"
#include "object/verdict.h"

enum {
    RESERVED_RANGES_MAX = 16,
    RESERVATION_BYTES_MAX = 8 + 16 * RESERVED_RANGES_MAX,
};

struct reserved_range {
    uint64_t first;
    uint64_t end;
};

struct reservation {
    uint64_t unwritten; /* the holes within the ranges */
    unsigned count;
    struct reserved_range ranges[RESERVED_RANGES_MAX]; /* in order, and apart */
};

void reservation_decode(struct span value, struct reservation *out);
/* Writes nothing once no hole is left. */
void reservation_encode(struct writer *out, const struct reservation *reservation);

bool reservation_covers(const struct reservation *reservation, uint64_t block);
/* Adds or removes a range. If that makes too many, the two that are closest become one. */
void reservation_set(struct reservation *reservation, struct reserved_range range,
                     bool is_reserved);
