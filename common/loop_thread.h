/* A thread that runs one loop until it is stopped, and sleeps on its owner's lock. */
#pragma once

#include "common/cleanup.h"

#include <stdbool.h>

struct loop_thread {
    pthread_mutex_t *lock;
    pthread_cond_t wake;
    bool is_stopping; /* under the lock; the loop ends when it sees this */
    bool is_running;
    pthread_t id;
};

#define LOOP_THREAD_INIT(owner_lock)                                                               \
    {                                                                                              \
        owner_lock, .wake = PTHREAD_COND_INITIALIZER                                               \
    }

/* One thread at a time may call these two, without the lock. */
MUST_CHECK int loop_thread_start(struct loop_thread *thread, void *(*run)(void *), void *argument);
/* Waits for the loop to end, if it is running. */
void loop_thread_stop(struct loop_thread *thread);

/* For the loop, with the lock: sleeps until woken, or for so long. False once it is to end. */
bool loop_thread_sleep(struct loop_thread *thread, int duration_ms);
