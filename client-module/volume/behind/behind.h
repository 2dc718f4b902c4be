/*
 * Running behind (docs/reference/spool.md). An update is *accepted* once it is in the spool and in
 * the batch that is filling, and programs see its versions as drafts. One batch is in flight at a
 * time. Thread-safe.
 */
#pragma once

#include "client-module/spool/spool.h"
#include "client-module/volume/behind/batch.h"

enum {
    BEHIND_FILE_BYTES_MAX = STORE_IO_BYTES_MAX - 16 * BLOCK_BYTES /* larger ones stream past */
};

struct behind_settings {
    int folder; /* of spools, borrowed; or -1 to keep none, as a replay does */
    const char *share;
    bool takes_backlog;
};

MUST_CHECK int behind_start(struct volume *volume, struct behind_settings settings);
/* Leaves in the spool what the server lacks, and returns whether there is any such. */
bool behind_stop(struct volume *volume);

/* An update, and the operation that it is for. behind_offer fills in that one's spots. */
struct offer {
    struct txn *txn;
    struct operation *operation;
    struct name_step steps[2]; /* for `from` and `to`, or the only one of them */
    size_t step_count;
    struct store_open *open; /* to be left open on a new file, or NULL */
    struct object *made;     /* set to a reference to the new object */
};

/* Returns 1 if it has accepted the update, and 0 if that must wait for the server. Seals it. */
MUST_CHECK int behind_offer(struct offer *offer);

/* All of the rest also take a volume that never runs behind. */

/* Waits until the server has all that was accepted, or until it has gone another way. */
MUST_CHECK int behind_drain(struct volume *volume);
/* That, if the object has a draft, or should have. */
MUST_CHECK int behind_await_object(struct object *object);
/* That, if the object has no handle. -ESTALE if it then still has none, and none is found. */
MUST_CHECK int behind_await_handle(struct object *object);
/* That, and then removes the spool. No update may be accepted meanwhile. */
MUST_CHECK int behind_end_burst(struct volume *volume);
/* For fsync: drains, and gives -EIO once after anything has gone another way than was asked. */
MUST_CHECK int behind_sync(struct volume *volume);

/* From now on, a write that the server does not answer may be left in the spool. */
void behind_note_leaving(struct volume *volume);
/* After a call that has timed out. Returns whether the mount is leaving, and so sends no more. */
bool behind_give_up(struct volume *volume);
/* Leaves the write in the spool, if it may. The number is the one that it was last sent with. */
MUST_CHECK int behind_keep_write(struct object *object, const struct store_write *write,
                                 const struct update_number *number);

/* How many operations this mount has accepted and not delivered. Never waits for the network. */
uint64_t behind_count(struct volume *volume);
