/*
 * A file held open on the server, and its locks. Each has an open-owner of its own. The server
 * keeps an unlinked file for as long as anyone holds it open. Thread-safe.
 */
#pragma once

#include "client-module/nfs/call.h"

/* access is R_OK, W_OK or both. Nothing is held until a call opens it. NULL if out of memory. */
struct nfs_open *nfs_open_new(struct nfs_client *client, int access);
/* Drops the locks that were taken through it, and closes it without waiting for the reply. */
void nfs_open_free(struct nfs_open *open);
DEFINE_AUTO(struct nfs_open, nfs_open_free)

/* Adds an OPEN of the current object, whose handle is fh. */
void nfs_open_current(struct nfs_call *call, struct nfs_open *open, const struct nfs_fh *fh);
/* After nfs_create: a GETFH that also tells the open which file it holds. */
void nfs_open_getfh(struct nfs_call *call, struct nfs_open *open, struct nfs_fh *out);
/* After nfs_create with no open: adds a CLOSE of what was just opened. */
void nfs_close_current(struct nfs_call *call);

struct nfs_lock {
    uint64_t owner; /* the same owner never conflicts with itself, through any open of a file */
    int type;       /* F_RDLCK, F_WRLCK or F_UNLCK */
    uint64_t first;
    uint64_t last; /* inclusive, and under INT64_MAX */
};

/* Blocks for the reply, never for the lock: -EAGAIN if another owner is in the way. */
MUST_CHECK int nfs_lock_set(struct nfs_open *open, const struct nfs_lock *lock);
/*
 * The same for a lock of the daemon's own, which outlives the open. It lasts until *holder is
 * freed, or until it is lost, which fails nothing.
 */
MUST_CHECK int nfs_lock_keep(struct nfs_open *open, const struct nfs_lock *lock,
                             struct nfs_open **holder);
/* Replaces *lock with one that is in its way, or sets its type to F_UNLCK. */
MUST_CHECK int nfs_lock_test(struct nfs_open *open, struct nfs_lock *lock);
/* Whether the owner may hold any lock on that file, or with NULL the open's. Never waits. */
bool nfs_lock_held(struct nfs_open *open, const struct nfs_fh *fh, uint64_t owner);
/*
 * Whether a lock that was taken through this open went with the lease, or in a server restart. It
 * is never taken again, and lock calls on the open give -EIO from then on. An unlock still takes
 * effect. Never waits for the network.
 */
bool nfs_lock_lost(struct nfs_open *open);
