/* Mending a directory in place, so that the names that can still be read stay where they are. */
#pragma once

#include "tools/repair/children.h"

/* Makes the children's version the newest for every ledger, and loads it again. For its owner. */
MUST_CHECK int mend_rollback(struct children *children, struct object *directory);
/*
 * Puts empty buckets in place of lost ones, drops a lost spill and the group's bits, sets the
 * counts right, and loads it again. The children whose names were lost become strays.
 */
MUST_CHECK int mend_folder(struct children *children, struct object *directory);
