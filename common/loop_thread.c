#include "common/loop_thread.h"

#include "common/clock.h"
#include "common/pool.h"

int loop_thread_start(struct loop_thread *thread, void *(*run)(void *), void *argument)
{
    TRY(thread_start(&thread->id, run, argument));
    thread->is_running = true;
    return 0;
}

void loop_thread_stop(struct loop_thread *thread)
{
    pthread_mutex_lock(thread->lock);
    thread->is_stopping = true;
    pthread_cond_signal(&thread->wake);
    pthread_mutex_unlock(thread->lock);
    if (thread->is_running)
        pthread_join(thread->id, NULL);
    thread->is_running = false;
}

bool loop_thread_sleep(struct loop_thread *thread, int duration_ms)
{
    if (!thread->is_stopping)
        cond_wait_until(&thread->wake, thread->lock, clock_now_ns() + duration_ms * NS_PER_MS);
    return !thread->is_stopping;
}
