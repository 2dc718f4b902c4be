/* The acceptor's replay window (RFC 2203 section 5.3.3.1). Starts zeroed. Not thread-safe. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Wide, so that one slow call does not hold up the thousands that may overtake it. */
enum {
    WINDOW_SIZE = 4096
};

struct window {
    uint32_t highest;
    uint64_t seen[WINDOW_SIZE / 64]; /* a ring, indexed by sequence number */
};

/* Records the number. False if it was seen before, or is too old to tell. */
bool window_admit(struct window *window, uint32_t sequence);
