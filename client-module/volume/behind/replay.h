/*
 * Delivers a spool by doing its operations again, on whatever the server has now
 * (docs/reference/spool.md). It works in a volume of its own, beside the mount's. These block.
 */
#pragma once

#include "client-module/nfs/call.h"
#include "client-module/spool/spool.h"
#include "client-module/volume/objects.h"

enum {
    REPLAY_CHECKED_MAX = 2
};

/* What the replay's volume needs to know, as it makes each update. */
struct replay {
    bool runs_behind;
    enum nfs_patience patience;
    struct volume *beside;
    struct spool *noted_in; /* gets a mark after each update; or NULL */
    uint64_t serial;        /* of the operation that the update completes, or zero */
    /* The only files that it may touch, at the generations that they were judged at. */
    size_t checked_count;
    struct {
        const struct object *object;
        uint64_t generation;
    } checked[REPLAY_CHECKED_MAX];
};

/* An update that would touch any other is refused with this. */
#define REPLAY_OVERTAKEN (-ECANCELED)

/* Starts zeroed. */
struct replay_outcome {
    struct volume *volume;    /* the last that it used, or NULL */
    uint64_t conflicts;       /* that it has listed */
    struct lease_list copied; /* files whose changes have gone to a copy */
};

/* The spool has been taken and read. Logs a failure, after which the rest is still in the spool. */
MUST_CHECK int replay_spool(struct volume *beside, struct spool *spool, struct replay_outcome *out);
/*
 * Makes the drafts of what is pinned again, in the mount's own volume and with no server. Returns 1
 * if the spool has other operations too.
 */
MUST_CHECK int replay_locally(struct volume *volume, const struct spool *spool);
/* After an update of any volume's has been applied, and is in the disk cache. */
void replay_note_applied(struct volume *volume, const struct update_number *number);
/* Frees what holds names and contents. */
void replay_outcome_rest(struct replay_outcome *outcome);
/* Empty if the replay has not met it. */
struct nfs_fh replay_handle_of(const struct replay_outcome *outcome, const struct object *object);
bool replay_has_copied(const struct replay_outcome *outcome, const struct object *object);
void replay_outcome_clear(struct replay_outcome *outcome);
