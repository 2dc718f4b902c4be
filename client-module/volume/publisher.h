/* A mount's thread that reads the published ledger, and adds to it what the mount has written. */
#pragma once

#include "client-module/published/published.h"
#include "client-module/store/store.h"
#include "common/loop_thread.h"

struct volume;

/* Starts as PUBLISHER_INIT. */
struct publisher {
    bool may_write; /* constant once it runs */
    int64_t started_ns;

    pthread_mutex_t lock; /* guards the rest; never held across I/O */
    struct loop_thread thread;
    pthread_cond_t done;
    uint64_t turns_asked;
    uint64_t turns_done;
    struct fault trouble;
};

#define PUBLISHER_INIT(own)                                                                        \
    {                                                                                              \
        .lock = PTHREAD_MUTEX_INITIALIZER, .thread = LOOP_THREAD_INIT(&(own).lock),                \
        .done = PTHREAD_COND_INITIALIZER                                                           \
    }

/* These do nothing for a volume with no ledger. */

/* Before a mount's first write, so that every header which it seals names a head. Blocks. */
void publisher_prepare(struct volume *volume);
MUST_CHECK int publisher_start(struct volume *volume);
/* Publishes what is left. End the client's patience first. */
void publisher_stop(struct volume *volume);

/* Waits for a publication, but not for so long, and not for a server that is away. */
void publisher_flush(struct store *store, int64_t patience_ns);
/* Why this machine's ledger or the published one is not being kept; or FAULT_NONE. Never blocks. */
struct fault publisher_trouble(struct store *store);
/* If the published ledger is refused. Never blocks. */
void publisher_raise_alarm(struct volume *volume);
