/* What behind.c, which accepts updates, shares with sender.c, which delivers them. */
#pragma once

#include "client-module/volume/behind/behind.h"

struct behind {
    struct volume *volume;           /* constant */
    struct behind_settings settings; /* constant */
    _Atomic bool is_leaving;

    /* Guards the rest, and comes before the volume's lock. It is held across writes to the spool.
     */
    pthread_mutex_t lock;
    pthread_cond_t changed; /* a batch has been taken, has been delivered, or has failed */
    struct loop_thread sender;
    struct batch *filling, *sending;
    size_t bytes_max; /* in a batch: what the link carries in about a second */
    struct spool *spool;

    _Atomic uint64_t accepted; /* the serial of the last operation */
    _Atomic uint64_t delivered;
    uint64_t wanted; /* somebody waits for all up to this */
    uint64_t failures;
    int failure;      /* the last of those */
    bool is_closed;   /* to updates, until the spool has been sorted out */
    bool has_kept;    /* writes that are in the spool and in no batch */
    bool has_strayed; /* and no fsync has said so yet */
    bool has_ended;   /* the sender */

    /* For backlog.c. */
    struct object *drafted; /* held */
    uint64_t kept_slots;    /* whose last numbers the spool has */
    bool is_shelved;        /* it has no drafts, and is not to be delivered yet */
    bool has_taken_batches; /* whose programs may still call fsync */
    bool is_replaying;
    uint64_t round_accepted, round_replayed; /* when that began */
};

/* Sets bytes_max, within what bwlimit lets through in a second. */
void sender_size_batches(struct behind *behind, size_t bytes);
void *sender_run(void *argument);

/* For backlog.c. The first two need the lock held, and the others the volume's. */
MUST_CHECK int behind_need_spool(struct behind *behind);
void behind_show(struct offer *offer);
bool behind_may_set_mode(const struct object *object, mode_t before, mode_t after);
bool behind_may_take_name(struct txn *txn, const struct name_step *step);
