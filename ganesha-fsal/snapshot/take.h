/* Taking a snapshot. These need the history's `managing`, and no other lock. */
#pragma once

#include "ganesha-fsal/snapshot/history.h"

/*
 * Takes the name, kind, time and end from the snapshot, and fills in its number. It is durable on
 * return. -EAGAIN to be called again, since updates have kept the volume from standing still.
 */
MUST_CHECK int take_snapshot(struct history *history, struct snapshot *snapshot, const char *maker);
/* Has it end no sooner than this. If that is later and it has no maker, it gets this one. */
MUST_CHECK int take_extend(struct history *history, int64_t number, int64_t ends,
                           const char *maker);
/* Returns 1 if the volume or its record has changed since this snapshot. */
MUST_CHECK int take_is_outdated(struct history *history, int64_t number);

/* A snapshot's own directory has links to the record and the published ledger of its time. */

/* Counts what is in there, and not in that of the next snapshot. Needs a transaction. */
MUST_CHECK int take_weigh(const struct history_use *use, int64_t number);
/* Needs the gate. */
MUST_CHECK int take_remove_folder(struct history *history, int64_t number);
