/*
 * Makes the live volume what one of its snapshots is. It saves what it replaces, as any update
 * does, so all snapshots stay as they are, and it can start again from any point. These need the
 * history's `managing`, and no other lock.
 */
#pragma once

#include "ganesha-fsal/snapshot/history.h"

/*
 * Takes a snapshot of the present, or else discards all later ones. From then on, and after a
 * restart, clients' updates wait.
 */
MUST_CHECK int rollback_begin(struct history *history, int64_t number, bool discards);
/* Does the rest. After a failure it is still to be done. */
MUST_CHECK int rollback_finish(struct history *history);
