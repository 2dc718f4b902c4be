/* The record, and a snapshot's published ledger: staging them, and holding the new copy to them. */
#pragma once

#include "tools/mirror/work.h"

/* Starts zeroed. */
struct ledgers {
    struct edition *edition;
    bool *is_new; /* for each of its segments: the copy lacks it */
    bool has_new_era;
};

/* Fails if the folder holds another volume. It needs no snapshot. */
MUST_CHECK int ledgers_check_volume(struct work *work, struct fault *fault);
/* Fails if either is damaged, or has not come from the copy's. Sets the work's record. */
MUST_CHECK int ledgers_stage(struct work *work, struct remote snapshot, struct ledgers *out,
                             struct fault *fault);
/* After the walk: notes what is older than its published state. */
MUST_CHECK int ledgers_judge(struct work *work, const struct ledgers *ledgers);
void ledgers_clear(struct ledgers *ledgers);
