/* Error propagation and scoped resources. Functions return zero or a negative errno. */
#pragma once

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#define MUST_CHECK __attribute__((warn_unused_result))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Returns from the caller if the call fails. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        int try_result_ = (call);                                                                  \
        if (try_result_ < 0)                                                                       \
            return try_result_;                                                                    \
    } while (0)

/* Moves a pointer out of a scoped variable. */
#define TAKE(pointer)                                                                              \
    ({                                                                                             \
        __typeof__(pointer) taken_ = (pointer);                                                    \
        (pointer) = NULL;                                                                          \
        taken_;                                                                                    \
    })

/* DEFINE_AUTO(struct thing, thing_free) allows `AUTO(thing_free) struct thing *t = ...`. */
#define DEFINE_AUTO(type, release)                                                                 \
    static inline void release##_scoped(__typeof__(type) **pointer)                                \
    {                                                                                              \
        if (*pointer)                                                                              \
            release(*pointer);                                                                     \
    }
#define AUTO(release) __attribute__((cleanup(release##_scoped)))

/* Calls release(&variable) at the end of the scope, for structs held by value. */
#define SCOPED(release) __attribute__((cleanup(release)))

static inline void free_scoped(void *pointer)
{
    free(*(void **)pointer);
}
#define AUTO_FREE AUTO(free)

static inline void close_scoped(const int *fd)
{
    if (*fd >= 0)
        close(*fd);
}
#define AUTO_CLOSE AUTO(close)

static inline pthread_mutex_t *mutex_enter(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    return mutex;
}
DEFINE_AUTO(pthread_mutex_t, pthread_mutex_unlock)

/* Holds the mutex until the end of the scope. One per scope. */
#define WITH_LOCK(mutex)                                                                           \
    AUTO(pthread_mutex_unlock) __attribute__((unused)) pthread_mutex_t *held_ = mutex_enter(mutex)
