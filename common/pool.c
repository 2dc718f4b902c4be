#include "common/pool.h"

#include <alloca.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <utlist.h>

struct pool {
    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t work;
    struct job *queue;
    unsigned unfinished; /* jobs queued or running */
    unsigned soiled;     /* threads that have run a job since they last wiped their stack */
    unsigned resters;
    pthread_cond_t rested;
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

/* AddressSanitizer would leave gaps around the buffer. */
__attribute__((noinline, no_sanitize("address"))) void thread_wipe_below(const size_t *bytes)
{
    explicit_bzero(alloca(*bytes), *bytes);
}

/* memcpy leaves text in them, which a signal or a lazily bound call would put back on the stack. */
#if __has_attribute(zero_call_used_regs)
__attribute__((zero_call_used_regs("all")))
#endif
__attribute__((noinline)) static void
clear_registers(void)
{
    __asm__ volatile("");
#ifdef __x86_64__
    /* The attribute knows only the registers that every such processor has. */
    if (__builtin_cpu_supports("avx"))
        __asm__ volatile("vzeroall" ::
                             : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7",
                               "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14",
                               "xmm15");
    if (__builtin_cpu_supports("avx512f"))
        __asm__ volatile(".irp n, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31\n"
                         "vpxord %zmm\\n, %zmm\\n, %zmm\\n\n"
                         ".endr");
#endif
}

void thread_wipe_stack(void)
{
    static const size_t most_used_bytes = (size_t)256 * 1024;

    clear_registers();
    thread_wipe_below(&most_used_bytes);
}

static void *work(void *argument)
{
    struct pool *pool = argument;
    bool soiled = false;
    WITH_LOCK(&pool->lock);

    while (pool->queue || !pool->stopping) {
        struct job *job = pool->queue;

        if (!job && soiled && pool->resters) {
            thread_wipe_stack();
            soiled = false;
            pool->soiled--;
            pthread_cond_broadcast(&pool->rested);
        }
        if (!job) {
            pthread_cond_wait(&pool->work, &pool->lock);
            continue;
        }
        pool->soiled += !soiled;
        soiled = true;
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
    pthread_cond_init(&pool->rested, NULL);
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

void pool_rest(struct pool *pool)
{
    WITH_LOCK(&pool->lock);

    pool->resters++;
    pthread_cond_broadcast(&pool->work);
    while (pool->unfinished || pool->soiled)
        pthread_cond_wait(&pool->rested, &pool->lock);
    pool->resters--;
}

struct range {
    void (*run)(void *context, size_t index);
    void *context;
    size_t count;
    _Atomic size_t next;
};

static void *work_through(void *argument)
{
    struct range *range = argument;

    for (size_t index; (index = range->next++) < range->count;)
        range->run(range->context, index);
    return NULL;
}

void pool_each(size_t count, unsigned max_threads, void (*run)(void *context, size_t index),
               void *context)
{
    struct range range = {run, context, count, 0};
    AUTO_FREE pthread_t *threads = calloc(max_threads, sizeof *threads);
    size_t started = 0;

    while (threads && started + 1 < count && started + 1 < max_threads &&
           thread_start(&threads[started], work_through, &range) == 0)
        started++;
    work_through(&range);
    while (started)
        pthread_join(threads[--started], NULL);
}
