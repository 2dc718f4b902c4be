/* Exact dirty byte ranges of one file, gathered into one write to the store. Not thread-safe. */
#pragma once

#include "client-module/store/store.h"

/* Starts zeroed, but for the limit and the write's object. */
struct write_buffer {
    struct store_write write; /* its extents have no pointers; they lie in bytes, in their order */
    uint8_t *bytes;
    uint8_t *flags; /* one for each of the bytes, if the extents have them */
    size_t limit;   /* no less than any one addition */
    size_t used;
    size_t capacity;
};

void write_buffer_clear(struct write_buffer *buffer);

/* -E2BIG if the bytes need a new buffer: this one is full, or has others in their way. */
MUST_CHECK int write_buffer_add(struct write_buffer *buffer, struct store_extent bytes,
                                bool append);
/* The write to hand to the store, which may alter it. It points into the buffer. */
struct store_write write_buffer_contents(const struct write_buffer *buffer);

bool write_buffer_overlaps(const struct write_buffer *buffer, uint64_t offset, uint64_t size);
/* Just past the last byte. */
uint64_t write_buffer_end(const struct write_buffer *buffer);
