/* Worker threads that start jobs in the order of submission. Thread-safe. */
#pragma once

#include "common/cleanup.h"

/* Embedded in the caller's own record, so the caller bounds the queue. */
struct job {
    void (*run)(struct job *job); /* may free the job */
    struct job *prev, *next;
};

struct pool;

/* One thread starts now, and more, up to max_threads, when all are busy. */
MUST_CHECK int pool_new(unsigned max_threads, struct pool **out);
/* Runs every job that was submitted, then stops the threads. */
void pool_free(struct pool *pool);
void pool_submit(struct pool *pool, struct job *job);
/* Waits until no job is left, and every thread has wiped its stack. */
void pool_rest(struct pool *pool);

/* Calls run for each index below count, on up to max_threads with the caller's. */
void pool_each(size_t count, unsigned max_threads, void (*run)(void *context, size_t index),
               void *context);

/* Starts a thread that takes no signals. */
MUST_CHECK int thread_start(pthread_t *thread, void *(*run)(void *), void *argument);
/* Wipes what the calls that have returned left on this thread's stack and in its registers. */
void thread_wipe_stack(void);
/* Only so many bytes of it. It takes a pointer in order to suit SCOPED. */
void thread_wipe_below(const size_t *bytes);
