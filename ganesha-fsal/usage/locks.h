/* Counts each user's locked byte ranges, as Ganesha holds them. Thread-safe. */
#pragma once

#include "ganesha-fsal/request.h"

/* Becomes NFS4ERR_NOSPC, which LOCK and LOCKU have no other use for. */
#define ETOOMANYLOCKS ENOSPC

/* For these two, Ganesha has the file's state locked, and has changed its own list already. */

/* Before a lock. -ETOOMANYLOCKS past the caller's limit, unless it is a reclaim. */
MUST_CHECK int locks_admit(const struct state_t *state, const fsal_lock_param_t *wanted);
void locks_note_unlock(const struct state_t *state);
/* When any state is closed. */
void locks_forget(const struct state_t *state);

/*
 * An unlock can split a range, and Ganesha does that before it tells the FSAL. So far past the
 * limit, a COMPOUND that could is refused with -ETOOMANYLOCKS as it enters a volume.
 */
MUST_CHECK int locks_check_splits(const struct request *request);
