/* The threads that re-encipher a volume's data, and what they have done. Thread-safe. */
#pragma once

#include "common/pool.h"

#include <stdbool.h>
#include <stdint.h>

struct crew {
    /* Called often, from any thread. Once it says no, the work ends with -EINTR. */
    bool (*proceed)(const struct crew *crew);
    void *context;

    _Atomic uint64_t objects_seen;
    _Atomic uint64_t objects_converted;
    _Atomic uint64_t blocks_converted;
    struct pool *slices;
};

/* The caller has set proceed and context, and zeroed the rest. */
MUST_CHECK int crew_start(struct crew *crew);
void crew_stop(struct crew *crew);

/* A bounded number of jobs in flight, and the first of their failures. */
struct shift {
    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    unsigned running;
    int result;
};

#define SHIFT_START                                                                                \
    {                                                                                              \
        PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0, 0                                  \
    }

/* Waits until fewer than limit run, and counts one more, unless one has failed. */
MUST_CHECK int shift_enter(struct shift *shift, unsigned limit);
void shift_leave(struct shift *shift, int result);
/* Waits for all. Gives the caller's own result if that is a failure, and otherwise theirs. */
MUST_CHECK int shift_end(struct shift *shift, int result);
