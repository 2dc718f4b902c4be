/* Going on from a restored volume, or from a published ledger that is spoilt. These block. */
#pragma once

#include "tools/ledger/differences.h"

enum reach {
    REACH_UNKNOWN, /* the ledger holds no record */
    REACH_SOME,    /* not those that hold the ledger's record */
    REACH_ALL,
};

/* Returns which machines would follow an era of this admin's. */
MUST_CHECK int acceptance_reach(const struct differences *differences, struct fault *fault);
/*
 * After ledger_claim and the search for differences: takes the volume as it is now. With an era,
 * which is for an admin, every other machine does so too.
 */
MUST_CHECK int acceptance_make(struct differences *differences, bool starts_era,
                               struct fault *fault);
/* Publishes all that the ledger knows, as far as the caller's role may. Counts what was new. */
MUST_CHECK int acceptance_publish_all(struct published *published, uint64_t *count,
                                      struct fault *fault);
/*
 * For an admin: starts an era without the author's entries, and counts those. With the author zero
 * it can replace a damaged published ledger. It then publishes all that the ledger knows.
 */
MUST_CHECK int acceptance_void(struct published *published, uint32_t author, uint64_t *count,
                               struct fault *fault);
