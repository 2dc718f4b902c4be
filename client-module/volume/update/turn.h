/*
 * The queue of this mount's updates to one object. They take effect in the order of the queue.
 * Updates join the queues of all their objects at once, so they cannot deadlock.
 */
#pragma once

#include "client-module/volume/objects.h"

/* Guarded by the volume's lock. */
struct turn {
    struct object *object;
    pthread_cond_t wake;
    struct version *proposed; /* sent, and not known to have failed */
    bool builds_on_proposal;
    bool doomed; /* the proposal that it builds on has failed */
    bool is_write;
    int inherited_error; /* a write ahead of this write has failed for good */
    struct turn *prev, *next;
};

/* The turns start zeroed, but for object and is_write. */
void turns_join(struct turn *turns, size_t count);
/* Waits to be first, then leaves. A failed write passes its error to the writes behind it. */
void turn_leave(struct turn *turn, int result);

/* Waits until nothing is ahead. */
void turn_wait_first(struct turn *turn);
/*
 * Waits until all that is ahead has been sent, and gives a reference to the last of it, or NULL.
 * Fails if a write ahead has failed for good.
 */
MUST_CHECK int turn_wait_sent(struct turn *turn, struct version **ahead);

/* Lets the next turn build on this version. */
void turn_propose(struct turn *turn, struct version *version);
/* After an attempt that was not applied. Waits to be first. */
void turn_withdraw(struct turn *turn);
