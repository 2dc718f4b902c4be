/* Going on from a volume that was restored, and from a published ledger that is spoilt. These
 * block. */
#pragma once

#include "tools/ledger/differences.h"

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
 * For an admin: starts an era without the author's entries, or with none if the published ledger is
 * damaged, and counts those. The author may be zero. It then publishes all that the ledger knows.
 */
MUST_CHECK int acceptance_void(struct published *published, uint32_t author, uint64_t *count,
                               struct fault *fault);
