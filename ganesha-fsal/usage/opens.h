/*
 * Clients' opens: whose each is, and of which file. A file that has lost its last name counts
 * against its volume's quota for as long as it has any. Thread-safe, and comes after all other
 * locks.
 */
#pragma once

#include "ganesha-fsal/below.h"

/* Before a new state is opened. -ENODESCRIPTOR past the caller's limit, unless it is a reclaim. */
MUST_CHECK int opens_add(const struct state_t *state, fsal_openflags_t flags);
/* Says which file that is of. -ESTALE or -EAGAIN if the file has gone, or is going. */
MUST_CHECK int opens_attach(const struct state_t *state, struct handle *file);
/* When it is closed, or has failed. Does nothing for a state that is no open. */
void opens_remove(const struct state_t *state);

/*
 * For an update of a file with no name, or that takes its last. Returns whether the file is open.
 * While it is not, nobody can open it until opens_unpin, which must follow.
 */
bool opens_pin(struct inode_key file);
void opens_unpin(struct inode_key file);
/* Has a pinned file count so much in *total, in place of what it did, until its last close. */
void opens_charge(struct inode_key file, int64_t bytes, _Atomic int64_t *total);
