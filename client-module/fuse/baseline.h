/*
 * What each page of a file held when the kernel and the daemon last agreed on it. The kernel writes
 * a mapped page back whole, and only this tells the bytes that a program changed from those that
 * are merely out of date. Not thread-safe.
 *
 * Memory is bounded, so a page may have only a digest, or nothing. Neither is an error.
 */
#pragma once

#include "common/buffer.h"

enum {
    BASELINE_PAGE_BYTES = 4096,
    BASELINE_COPIES_PER_FILE = 2048,
    BASELINE_COPIES_PER_MOUNT = 8192,
};

/* Starts zeroed, but for mount_copies. */
struct baseline {
    _Atomic size_t *mount_copies;
    size_t copies;
    struct baseline_region *regions; /* the oldest first */
};

void baseline_clear(struct baseline *baseline);

/* The kernel's pages now have these bytes here. Data at NULL stands for zeros. */
void baseline_set(struct baseline *baseline, uint64_t offset, struct span data);

/* Whether it knows the page at this offset in any way. */
bool baseline_knows(const struct baseline *baseline, uint64_t offset);
/* The page's bytes, valid until the next change, or NULL if it has no more than their digest. */
const uint8_t *baseline_page(const struct baseline *baseline, uint64_t offset);
/* For a page that has only a digest: whether it held these bytes. */
bool baseline_matches(const struct baseline *baseline, uint64_t offset,
                      const uint8_t page[BASELINE_PAGE_BYTES]);
