#include "tools/rekey/workers.h"

enum {
    SLICE_THREADS = 8
};

int workers_start(struct workers *workers)
{
    return pool_new(SLICE_THREADS, &workers->slices);
}

void workers_stop(struct workers *workers)
{
    if (workers->slices)
        pool_free(TAKE(workers->slices));
}

int job_group_add(struct job_group *group, unsigned limit)
{
    WITH_LOCK(&group->lock);

    while (group->running >= limit)
        pthread_cond_wait(&group->changed, &group->lock);
    group->running += group->result == 0;
    return group->result;
}

void job_group_done(struct job_group *group, int result)
{
    WITH_LOCK(&group->lock);

    if (group->result == 0)
        group->result = result;
    group->running--;
    pthread_cond_signal(&group->changed);
}

int job_group_wait(struct job_group *group, int result)
{
    WITH_LOCK(&group->lock);

    while (group->running)
        pthread_cond_wait(&group->changed, &group->lock);
    return result < 0 ? result : group->result;
}
