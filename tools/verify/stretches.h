/* A list of stretches of a file, in bytes or in blocks. Starts zeroed. Not thread-safe. */
#pragma once

#include "common/cleanup.h"

#include <stdint.h>

struct stretch {
    uint64_t first;
    uint64_t end; /* just past the last */
};

struct stretches {
    struct stretch *all;
    size_t count;
    size_t capacity;
};

/* Joins it to the last one if they touch. */
MUST_CHECK int stretches_add(struct stretches *list, uint64_t first, uint64_t end);
/* Sorts the list, and joins all that touch. */
void stretches_tidy(struct stretches *list);
void stretches_clear(struct stretches *list);
