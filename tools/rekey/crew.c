#include "tools/rekey/crew.h"

enum {
    SLICE_THREADS = 8
};

int crew_start(struct crew *crew)
{
    return pool_new(SLICE_THREADS, &crew->slices);
}

void crew_stop(struct crew *crew)
{
    if (crew->slices)
        pool_free(TAKE(crew->slices));
}

int shift_enter(struct shift *shift, unsigned limit)
{
    WITH_LOCK(&shift->lock);

    while (shift->running >= limit)
        pthread_cond_wait(&shift->changed, &shift->lock);
    shift->running += shift->result == 0;
    return shift->result;
}

void shift_leave(struct shift *shift, int result)
{
    WITH_LOCK(&shift->lock);

    if (shift->result == 0)
        shift->result = result;
    shift->running--;
    pthread_cond_signal(&shift->changed);
}

int shift_end(struct shift *shift, int result)
{
    WITH_LOCK(&shift->lock);

    while (shift->running)
        pthread_cond_wait(&shift->changed, &shift->lock);
    return result < 0 ? result : shift->result;
}
