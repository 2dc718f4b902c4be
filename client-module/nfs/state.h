/*
 * The opens and locks that a client holds, so that it can reclaim them.
 *
 * They are recorded as a reply is decoded, while its call still counts as in flight. Recovery
 * starts with no call in flight, so it sees all that the server had granted.
 */
#pragma once

#include "client-module/nfs/compound.h"
#include "client-module/nfs/ranges.h"

#include <stdatomic.h>

/* A stateid, which is good only under the client id that it was given to. */
struct nfs_grant {
    nfs4_stateid stateid;
    uint64_t epoch; /* 0 if there has been none */
};

struct nfs_open {
    struct nfs_client *client;
    uint64_t number; /* names the open-owner */
    /* Under nfs_state.lock. */
    unsigned references; /* its user's, and one for each locker that is anchored to it */
    int access;
    struct nfs_fh fh; /* empty until it is known, and from then the open is listed */
    struct nfs_grant grant;
    bool lock_lost;
    bool only_holds_lock; /* constant: it only stands for a lock, and the server does not know it */
    struct nfs_open *prev, *next;
};

/*
 * One caller's owner in one file. Ganesha ties a lock-owner to a single open-owner for life, and
 * checks each lock against that open's access. So a locker has a lock-owner of its own, and keeps
 * its first open, the anchor, open and wide enough for the locks that come through others.
 */
struct nfs_locker {
    uint64_t owner;
    uint64_t number; /* names the lock-owner */
    struct nfs_open *anchor;
    bool in_doubt;             /* a change was given up, so the server may hold more than ranges */
    struct lock_range doubted; /* that change */
    /* Under nfs_state.lock. */
    struct nfs_grant grant;
    struct lock_ranges ranges;
    size_t claimed;                           /* how many of the ranges a recovery has got to */
    struct nfs_locker *prev, *next;           /* in the client */
    struct nfs_locker *file_prev, *file_next; /* in the file */
};

struct nfs_state {
    atomic_uint_fast64_t last_number;
    uint64_t reclaimed_epoch; /* the state manager's */
    /* The state manager holds this as it walks the lists. Nothing leaves them without it. */
    pthread_mutex_t recovery;
    pthread_mutex_t lock; /* never held across a wait */
    struct nfs_open *opens;
    struct nfs_locker *lockers;
    struct locked_file *files;
};

/* open.c */

nfs4_owner state_owner(uint64_t number);
/* Records a stateid from the call's reply. Needs nfs_state.lock. */
void state_grant(struct nfs_grant *grant, const struct nfs_call *call, nfs4_stateid stateid);
/* Adds an OPEN of the current file, which the open already knows. */
void open_add(struct nfs_call *call, struct nfs_open *open, int access, nfs4_claim_kind claim);
/* The open's stateid, for this call, which finishes unsent if a recovery replaces that first. */
nfs4_stateid open_stateid_for(struct nfs_call *call, const struct nfs_open *open);
int decode_unused_stateid(struct nfs_call *call, const struct nfs_op *op, struct rpc_reply *reply);
/* For nfs_lock_keep: another open of the same file, which is never sent. NULL if out of memory. */
struct nfs_open *open_new_lock_holder(const struct nfs_open *open);
/* Closes it with the last reference. */
void open_release(struct nfs_open *open);

/* lock.c */

/* Adds a LOCK. Needs nfs_state.lock. */
void lock_add_reclaim(struct nfs_call *call, struct nfs_locker *locker,
                      const struct lock_range *range);
void locks_drop(struct nfs_open *open);

/* reclaim.c. For the state manager, before and after RECLAIM_COMPLETE. A refusal is no failure. */

MUST_CHECK int state_reclaim(struct nfs_client *client);
MUST_CHECK int state_reopen(struct nfs_client *client);
