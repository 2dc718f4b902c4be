/* Merges sorted entries, and keeps of each object the one that counts. */
#pragma once

#include "client-module/published/edition.h"

struct merge {
    const struct edition *edition; /* whole */
    uint64_t runs;                 /* a bit for each of its runs to take, beside its own entries */
    struct span entries;           /* more, as stored */
    /* May be NULL. It hears of the edition's entries before they meet. */
    bool (*drops)(const struct published_entry *entry, void *context);
    /* Takes the outcome, in pieces of up to SEGMENT_ENTRIES_MAX. */
    int (*emit)(struct span entries, void *context);
    void *context;
};

/* If it takes every run, nothing is left that a deleted object's entry would hide, so that goes. */
MUST_CHECK int merge_run(const struct merge *merge);
