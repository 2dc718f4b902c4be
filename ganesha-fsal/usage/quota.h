/* Holds each volume to its quota (docs/reference/quotas.md). Thread-safe. */
#pragma once

#include "ganesha-fsal/journal/redo.h"
#include "ganesha-fsal/lock.h"

/* A file that has no name before an update, or after it. */
struct nameless_change {
    struct inode_key key; /* pinned in opens.c */
    int64_t bytes;        /* what it costs afterwards, if it has none then */
    struct nameless_change *next;
};

/* One update's claim on its volume's quota. Starts zeroed. */
struct usage_pass {
    /* The caller's. */
    struct charge change;   /* of what has a name, as the log records it */
    int64_t growth_bytes;   /* of that, and of open files that have none */
    unsigned grown, shrunk; /* objects */
    struct nameless_change *nameless;
    bool is_unlogged;

    struct account *account; /* once it has begun */
    int64_t reserved_bytes;
    bool is_applied;
};

/*
 * Reserves the growth, before step 1. -EDQUOT if it does not fit. -EAGAIN if it may once some
 * bursts have ended, or while the volume is being counted. The objects are locked.
 */
MUST_CHECK int quota_begin(struct usage_pass *pass, const uint8_t *volume_id,
                           const struct redo_number *number);
/* The same again, for what snapshots save of what it replaces. */
MUST_CHECK int quota_reserve_more(struct usage_pass *pass, int64_t bytes,
                                  const struct redo_number *number);
/*
 * Sets what the volume's snapshots hold. What an update has added to that counts along with the
 * rest of it, so that moving bytes into a snapshot never looks like growth. The pass may be NULL.
 */
void quota_set_held(struct account *account, int64_t bytes, struct usage_pass *pass);
/* The update can no longer be refused. Comes before journal_applied, and before chain_leave. */
void quota_applied(struct usage_pass *pass);
/* Needed whatever has happened, before the objects are unlocked. Leaves the pass zeroed. */
void quota_end(struct usage_pass *pass);
DEFINE_AUTO(struct usage_pass, quota_end)

/* -EDQUOT if the volume has a quota at all, for what cannot be counted against one. */
MUST_CHECK int quota_check_absent(const uint8_t *volume_id);

/*
 * Keeps room for two of the caller's batches, from the start of its burst or again after a batch.
 * False if there is too little, and then what was kept before stays so.
 */
bool quota_promise(const uint8_t *volume_id, uint64_t mount_id);
void quota_end_promise(const uint8_t *volume_id, uint64_t mount_id);
