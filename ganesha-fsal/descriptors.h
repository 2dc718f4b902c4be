/*
 * Ganesha's descriptors, which connections, transactions, clients' opens and locks, and the cache
 * of the FSAL below all draw on. Thread-safe.
 */
#pragma once

#include "ganesha-fsal/handle.h"

/* Becomes NFS4ERR_TOOSMALL, which OPEN and LOCK have no other use for. */
#define ENODESCRIPTOR ENFILE

/* Before an open or a lock, which keep one: -ENODESCRIPTOR if only the reserve is left. */
MUST_CHECK int descriptors_admit(void);

/*
 * After I/O with no state, for which the FSAL below leaves the file open. Closes the file that was
 * used longest ago, if too many are.
 */
void descriptors_note_cached(struct handle *handle);
/* For a handle that has lost its last reference. */
void descriptors_forget(struct handle *handle);
