/* Holds a pipelined transaction until the one before it has been logged or refused. */
#pragma once

#include "format/sizes.h"
#include "ganesha-fsal/lock.h"

#include <pthread.h>

/* One header of one body. */
struct version {
    struct inode_key key;
    uint64_t generation;
    uint8_t digest[DIGEST_BYTES];
};

struct pipeline_waiter {
    struct version awaited;
    enum {
        PIPELINE_WAITING,
        PIPELINE_REACHED,
        PIPELINE_REFUSED
    } outcome;
    pthread_cond_t decided;
    struct pipeline_waiter *prev, *next;
};

/* Call this with the body locked, so that no change is missed, and pipeline_wait once it is not. */
void pipeline_join(struct pipeline_waiter *waiter, const struct version *awaited);
/* True once the body has reached that generation; false if the header was refused or is late. */
bool pipeline_wait(struct pipeline_waiter *waiter, int64_t deadline_ns);

void pipeline_reached(const struct version *version);
void pipeline_refused(const struct version *version);
