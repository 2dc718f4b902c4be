#include "common/pool.h"

#include <signal.h>
#include <stdbool.h>
#include <utlist.h>

struct pool {
    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t work;
    struct job *queue;
    unsigned unfinished; /* jobs queued or running */
    bool stopping;
    unsigned started;
    unsigned max_threads;
    pthread_t threads[];
};

int thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
    sigset_t all;
    sigset_t before;
    int error;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return -error;
}

static void *work(void *argument)
{
    struct pool *pool = argument;
    WITH_LOCK(&pool->lock);

    while (pool->queue || !pool->stopping) {
        struct job *job = pool->queue;

        if (!job) {
            pthread_cond_wait(&pool->work, &pool->lock);
            continue;
        }
        DL_DELETE(pool->queue, job);
        pthread_mutex_unlock(&pool->lock);
        job->run(job);
        pthread_mutex_lock(&pool->lock);
        pool->unfinished--;
    }
    return NULL;
}

int pool_new(unsigned max_threads, struct pool **out)
{
    AUTO_FREE struct pool *pool = calloc(1, sizeof *pool + max_threads * sizeof(pthread_t));

    if (!pool)
        return -ENOMEM;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->work, NULL);
    pool->max_threads = max_threads;
    pool->started = 1;
    TRY(thread_start(&pool->threads[0], work, pool));
    *out = TAKE(pool);
    return 0;
}

void pool_free(struct pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->work);
    pthread_mutex_unlock(&pool->lock);
    for (unsigned i = 0; i < pool->started; i++)
        pthread_join(pool->threads[i], NULL);
    free(pool);
}

void pool_submit(struct pool *pool, struct job *job)
{
    WITH_LOCK(&pool->lock);

    DL_APPEND(pool->queue, job);
    pool->unfinished++;
    /* If no thread can be had, the job waits for one of those that exist. */
    if (pool->unfinished > pool->started && pool->started < pool->max_threads && !pool->stopping &&
        thread_start(&pool->threads[pool->started], work, pool) == 0)
        pool->started++;
    pthread_cond_signal(&pool->work);
}
