/*
 * Who has a lease on which object (docs/reference/leases.md). An object is known by its body.
 * Thread-safe.
 */
#pragma once

#include "common/clock.h"
#include "format/lease.h"
#include "ganesha-fsal/lock.h"

/* How long a call waits for recalls on its thread. After that it gets NFS4ERR_DELAY. */
#define LEASE_PATIENCE_NS NS_PER_S

enum lease_use {
    USE_READ_AHEAD, /* recalls nothing */
    USE_READ,
    USE_WRITE_AHEAD, /* recalls only read leases, which cost their holders nothing to give up */
    USE_WRITE,
};

/* Starts zeroed, and gathers what is in the way of one call. */
struct lease_conflict {
    int64_t free_ns; /* when the first such lease will have run out; zero if there is none */
    uint64_t returns_seen;
    bool is_hidden; /* by a write lease */
};

#define NO_MOUNT UINT64_MAX

/*
 * Recalls the leases of others that this use conflicts with. The body is locked. A mount's tasks
 * share its client id, so unless mount_id is zero, a lease is the caller's own only under that.
 */
void leases_recall(struct inode_key body, enum lease_use use, uint64_t mount_id,
                   struct lease_conflict *conflict);
/* Waits until the conflict may have ended. -EAGAIN at the deadline. Hold no lock. */
MUST_CHECK int leases_await(const struct lease_conflict *conflict, int64_t deadline_ns);

/*
 * Gives the caller as many of the rights as it can have, which may be none. The body is locked, and
 * has been since its header was read. A new object ends the leases that its inode had.
 */
struct lease_grant leases_grant(struct inode_key body, const uint8_t *id, uint8_t rights,
                                bool is_new);
/* Whether a lease could be granted to the caller at all. */
bool leases_may_grant(bool *may_write);
