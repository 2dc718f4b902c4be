/* Making the next edition of a published ledger, and storing it. For this folder alone. */
#pragma once

#include "client-module/published/state.h"

/* Starts zeroed, apart from the first part. The caller holds `writing`. */
struct ledger_revision {
    struct published *published;
    uint32_t author;
    struct span era; /* to start, or empty */
    uint64_t era_start;
    /* Leaves these out of all that there is. May be NULL. */
    bool (*drops)(const struct published_entry *entry, void *context);
    void *context;
    uint32_t silenced; /* an author whose word on removals goes too, or zero */
    bool is_hurried;   /* so it leaves large merges to others */

    /* From ledger_revision_merge: the newest entries, or else a run that the server has. */
    struct edition *base;
    uint64_t merged_runs;
    uint8_t entries[INDEX_ENTRIES_MAX * PUBLISHED_ENTRY_BYTES];
    size_t entries_size;
    struct segment **run;
    unsigned run_count;
};

/* Leaves it ready for another merge. */
void ledger_revision_clear(struct ledger_revision *revision);

/* Merges stored entries into an edition's, and sends any segments that this makes. */
MUST_CHECK int ledger_revision_merge(struct ledger_revision *revision, struct edition *base,
                                     struct span entries);
/*
 * Stores it in place of `latest`, whose index has that digest, and takes it up. `latest` is the
 * base, or if a run was made, any later edition of the same era. NFS_CONFLICT if it is not the
 * latest, or the record has changed.
 */
MUST_CHECK int ledger_revision_store(struct ledger_revision *revision, const struct edition *latest,
                                     const uint8_t replaces[DIGEST_BYTES], uint64_t *position);
