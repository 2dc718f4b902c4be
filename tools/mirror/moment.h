/* The temporary snapshot that a run copies. These block. */
#pragma once

#include "format/snapshot.h"
#include "tools/mirror/work.h"

/* Starts zeroed. */
struct moment {
    struct remote live;
    struct snapshot snapshot;
    struct snapshot base; /* the copy's; with no number if it has gone */
    char root[sizeof SNAPSHOT_ROOT + SNAPSHOT_DIGITS];
    char schedule[SCHEDULE_TEXT_BYTES];
    int64_t renewed_ns;
};

/* Deletes what earlier runs have left, takes one, and sets the work's root. */
MUST_CHECK int moment_take(struct work *work, struct moment *out, struct fault *fault);
struct remote moment_remote(const struct moment *moment);
/* Keeps it from ending. It may be called often. */
void moment_renew(struct moment *moment);
/* Leaves the one that the copy now has, for the next run to compare with. */
void moment_end(const struct work *work, struct moment *moment);
