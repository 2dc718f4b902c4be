/*
 * A file in the temp directory for each mount that may hold write leases. It tells a restarted
 * server whom to wait for, and its space is what that mount has been promised. Thread-safe. Hold
 * no lock, and stay outside the gate.
 */
#pragma once

#include "ganesha-fsal/members.h"

/* Whether this name in the temp directory is such a file's. */
bool writers_is_note(const char *name);
/* Finds the files that an earlier run has left in op_ctx's export. */
MUST_CHECK int writers_load(void);

/* Returns 1 once the caller's is durable, and 0 if there is too little room to promise any. */
MUST_CHECK int writers_add(struct members *volume, uint64_t mount_id);
/* Removes the caller's, and those of mounts that have long gone. */
void writers_remove(const struct members *volume, uint64_t mount_id);

/* Whether the export has room enough for a mount to go on running behind. */
bool writers_have_room(void);
/* Frees the room for one of the caller's batches. May be called with locks, and inside the gate. */
void writers_spend(const struct members *volume, uint64_t mount_id);

/*
 * -EAGAIN while a restarted server waits for the volume's writers to deliver what they have. May be
 * called with locks.
 */
MUST_CHECK int writers_check_awaited(const struct members *volume);
/*
 * Whether an earlier run has left a file for the caller's mount, and so had promised it bytes_max
 * of the quota, of which this much is left. If so, takes it. May be called with locks.
 */
bool writers_overdraw(const uint8_t *volume_id, uint64_t mount_id, int64_t bytes,
                      int64_t bytes_max);
/* For a call that Ganesha lets through only after its grace period. */
void writers_note_grace_end(void);
