/*
 * How one operation on something that is pinned is tried (docs/reference/cache.md#offline):
 *
 *   online, until the server is away; then offline; and then, if that lacks something, as mounted.
 *
 * Each of the first two ends in -ETIMEDOUT to move on. Offline, no call leaves this machine, and
 * all that it has counts as current. An operation within another is part of that one's attempt.
 */
#pragma once

#include "client-module/nfs/call.h"
#include "format/batch.h"

struct volume;

#define OFFLINE_MISS (-ETIMEDOUT)
/* The result of an update whose answer was lost, and which the server has all the same. */
#define ATTEMPT_WAS_APPLIED 1

enum attempt_stage {
    ATTEMPT_NEW,
    ATTEMPT_ONLINE,
    ATTEMPT_OFFLINE,
    ATTEMPT_AS_MOUNTED,
};

/* Starts with the first four. */
struct attempt {
    struct volume *volume;
    bool is_pinned;
    bool is_local; /* it is never to be tried online */
    bool may_miss; /* so that is not worth a warning */

    enum attempt_stage stage;
    uint64_t backlogs_ended; /* when it went offline */
    /* The number of an update that was sent and not answered. Its slot stays taken. */
    struct update_number doubt;
    bool is_rebuilding; /* what the spool has already */
};

/* Given the last result, whether to run the operation now. It may change the result. */
bool attempt_again(struct attempt *attempt, int *result);

/* The result of the call, which is made as often as it takes. */
#define ATTEMPT(start, call)                                                                       \
    __extension__({                                                                                \
        struct attempt attempt_ = (start);                                                         \
        int result_ = 0;                                                                           \
        while (attempt_again(&attempt_, &result_))                                                 \
            result_ = (call);                                                                      \
        result_;                                                                                   \
    })

/* Has this thread work offline until attempt_leave. */
void attempt_enter_offline(struct attempt *attempt);
void attempt_leave(struct attempt *attempt);

/* This thread's, while it is online or offline; or NULL. */
struct attempt *attempt_current(void);
bool offline_is_on(void);
/* Whether an operation on something that is pinned would start offline. */
bool offline_is_due(struct volume *volume);
