/*
 * The right to use a server's folder in CephFS, which one machine has at a time. It is a flock on
 * LEASE_FILE, which that machine's daemons and commands share. They hold it through the same Ceph
 * client as writes the redo log and the policy database, and Ceph blocklists a client before it
 * frees its locks. So a machine that has lost the lease can change neither.
 *
 * On a local server these do nothing.
 */
#pragma once

#include "server/folder.h"

/* Mounts shared/ if need be. Hold the folder's lock. Fails if another machine keeps the lease. */
MUST_CHECK int lease_take(struct folder *folder, struct fault *fault);

/* The same, but evicts a machine whose heartbeat (heartbeat.h) has stopped. */
MUST_CHECK int lease_take_over(struct folder *folder, struct fault *fault);

/* Likewise, but waits as a standby. Returns LEASE_GIVEN_UP if it is told to stop meanwhile. */
MUST_CHECK int lease_await(struct folder *folder, struct fault *fault);

enum {
    LEASE_GIVEN_UP = 1
};

/* Locks the folder. If its holder waits for a cluster that does not answer, kills the server. */
MUST_CHECK int lease_break_in(const struct folder *folder, struct fault *fault);

/* Gives up this command's share, and unmounts if that was the last. */
MUST_CHECK int lease_release(struct folder *folder, struct fault *fault);

/* Makes the file, for a new server. It holds the name by which Ceph knows the server's Ganesha. */
MUST_CHECK int lease_create(struct fault *fault);
