/* Reading a whole body in order, through its tree, and carrying on past what fails. */
#pragma once

#include "client-module/offline/copy.h"

/* Embedded in the caller's own record. It hears nothing of holes. An error ends the reading. */
struct block_sink {
    /* Authentic plaintext: whole blocks, numbered from first. */
    int (*take)(struct block_sink *sink, uint64_t first, struct span plain);
    /* The longest runs that fail in one way: -EKEYREJECTED if sealed to others, -EIO if unread. */
    void (*miss)(struct block_sink *sink, uint64_t first, uint64_t end, int why);
};

MUST_CHECK int blocks_read(const struct copy *copy, const struct stored *stored,
                           struct block_sink *sink);
