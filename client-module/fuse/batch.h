/* Exact dirty byte ranges of one file, gathered into one write to the store. Not thread-safe. */
#pragma once

#include "client-module/store/store.h"
#include "common/pool.h"

struct batch {
    struct job job;
    struct file *file;
    enum {
        BATCH_OPEN,
        BATCH_CLOSED,
        BATCH_RUNNING
    } state;
    uint64_t serial;
    int64_t opened_ns;
    /* The extents' bytes lie one after another in the buffer. */
    struct store_write write;
    struct store_write sent; /* the store's own copy */
    uint8_t *buffer;
    uint8_t *flags; /* beside the buffer, if the extents have them */
    size_t limit;   /* set by the caller, to no less than any one addition */
    size_t used;
    size_t capacity;
    struct batch *prev, *next;
};

/* -E2BIG if the bytes need a new batch: this one is full, or has others in their way. */
MUST_CHECK int batch_add(struct batch *batch, struct store_extent bytes, bool append);
/* The write to hand to the store, which may alter it. The buffer must stay. */
struct store_write batch_write(const struct batch *batch);

bool batch_overlaps(const struct batch *batch, uint64_t offset, uint64_t size);
/* Just past the last byte. */
uint64_t batch_end(const struct batch *batch);

void change_merge(struct store_change *into, const struct store_change *later);
