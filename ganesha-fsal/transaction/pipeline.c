#include "ganesha-fsal/transaction/pipeline.h"

#include "common/cleanup.h"
#include "common/clock.h"

#include <string.h>
#include <utlist.h>

/* A successor that comes after this many other refusals only has to wait for its deadline. */
enum {
    REFUSALS_KEPT = 1024
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct pipeline_waiter *waiters;        /* under mutex */
static struct version refusals[REFUSALS_KEPT]; /* under mutex; a ring */
static unsigned next_refusal;                  /* under mutex */

static bool version_equal(const struct version *a, const struct version *b)
{
    return a->generation == b->generation && inode_key_equal(a->key, b->key) &&
           memcmp(a->digest, b->digest, DIGEST_BYTES) == 0;
}

void pipeline_join(struct pipeline_waiter *waiter, const struct version *awaited)
{
    WITH_LOCK(&mutex);

    *waiter = (struct pipeline_waiter){.awaited = *awaited, .decided = PTHREAD_COND_INITIALIZER};
    for (unsigned i = 0; i < REFUSALS_KEPT; i++)
        if (version_equal(&refusals[i], awaited))
            waiter->outcome = PIPELINE_REFUSED;
    DL_APPEND(waiters, waiter);
}

bool pipeline_wait(struct pipeline_waiter *waiter, int64_t deadline_ns)
{
    WITH_LOCK(&mutex);

    while (waiter->outcome == PIPELINE_WAITING)
        if (!cond_wait_until(&waiter->decided, &mutex, deadline_ns))
            break;
    DL_DELETE(waiters, waiter);
    pthread_cond_destroy(&waiter->decided);
    return waiter->outcome == PIPELINE_REACHED;
}

void pipeline_reached(const struct version *version)
{
    struct pipeline_waiter *waiter;
    WITH_LOCK(&mutex);

    /* By generation and not by digest: if a rival got there first, the waiter must learn it. */
    DL_FOREACH (waiters, waiter) {
        if (inode_key_equal(waiter->awaited.key, version->key) &&
            waiter->awaited.generation <= version->generation) {
            waiter->outcome = PIPELINE_REACHED;
            pthread_cond_signal(&waiter->decided);
        }
    }
}

void pipeline_refused(const struct version *version)
{
    struct pipeline_waiter *waiter;
    WITH_LOCK(&mutex);

    refusals[next_refusal++ % REFUSALS_KEPT] = *version;
    DL_FOREACH (waiters, waiter) {
        if (waiter->outcome == PIPELINE_WAITING && version_equal(&waiter->awaited, version)) {
            waiter->outcome = PIPELINE_REFUSED;
            pthread_cond_signal(&waiter->decided);
        }
    }
}
