/* The threads that re-encipher a volume's data, and what they have done. Thread-safe. */
#pragma once

#include "common/pool.h"

#include <stdbool.h>
#include <stdint.h>

struct workers {
    /* Called often, from any thread. Once it says no, the work ends with -EINTR. */
    bool (*proceed)(const struct workers *workers);
    void *context;

    _Atomic uint64_t objects_seen;
    _Atomic uint64_t objects_converted;
    _Atomic uint64_t blocks_converted;
    struct pool *slices;
};

/* The caller has set proceed and context, and zeroed the rest. */
MUST_CHECK int workers_start(struct workers *workers);
void workers_stop(struct workers *workers);

/* A bounded number of jobs in flight, and the first of their failures. */
struct job_group {
    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    unsigned running;
    int result;
};

#define JOB_GROUP_EMPTY                                                                            \
    {                                                                                              \
        PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0, 0                                  \
    }

/* Waits until fewer than limit run, and counts one more, unless one has failed. */
MUST_CHECK int job_group_add(struct job_group *group, unsigned limit);
void job_group_done(struct job_group *group, int result);
/* Waits for all. Gives the caller's own result if that is a failure, and otherwise theirs. */
MUST_CHECK int job_group_wait(struct job_group *group, int result);
