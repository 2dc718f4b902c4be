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
};

void *sender_run(void *argument);
