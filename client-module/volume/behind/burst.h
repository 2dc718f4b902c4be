/* Telling a burst of changes from a lone one, and taking the write leases for it. Thread-safe. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct object;
struct txn;
struct volume;

/* Under the volume's lock. */
struct burst {
    bool is_allowed;       /* constant once programs use the volume */
    unsigned changes;      /* in a row */
    unsigned in_progress;  /* of those, and of writes */
    int64_t last_ns;       /* when one last ended */
    int64_t not_before_ns; /* after a burst could not be had */
    unsigned misses;       /* of write leases, in a row */
    int64_t missed_ns;
    unsigned removals;  /* since anything was last made */
    int64_t removed_ns; /* when the last of several in a row began */
};

/*
 * For a transaction that has begun, and that a batch could carry. Counts it unless it is a write.
 * In a burst it takes write leases on its objects, which blocks, and sets may_run_behind.
 */
void burst_join(struct txn *txn, bool is_write);
/* In a contended directory, a lease on the new file would only add a round trip. */
void burst_note_made_alone(struct object *made, const struct object *directory);
void burst_leave(struct volume *volume);
/* Whether a small write to the object is likely to run behind. */
bool burst_is_on(struct volume *volume);
