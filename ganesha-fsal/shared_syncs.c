#include "ganesha-fsal/shared_syncs.h"

#define pool_free unused_pool_free /* Ganesha's headers have that name too */
#include "common/pool.h"
#undef pool_free

enum {
    THREADS_MAX = 64
};

struct noted {
    pthread_mutex_t mutex;
    /* Each handle is a reference. What was written stays open, to hear of a dropped write. */
    struct below_file *files; /* under mutex */
    size_t count;             /* under mutex */
};

static _Thread_local struct noted *current;

struct steps {
    shared_step *step;
    void *argument;
    struct noted *noted;
    const struct req_op_context *context;
    _Atomic int result;
};

/* Calls below change the context, so each step has a copy. The original holds the references. */
static void take_step(void *argument, size_t index)
{
    struct steps *steps = argument;
    struct req_op_context *const own = op_ctx;
    struct req_op_context copy = *steps->context;

    if (steps->result < 0)
        return;
    op_ctx = &copy;
    current = steps->noted;
    const int result = steps->step(steps->argument, index);

    op_ctx = own;
    if (result < 0)
        atomic_compare_exchange_strong(&steps->result, &(int){0}, result);
}

int shared_syncs_each(size_t count, shared_step *step, void *argument)
{
    struct steps steps = {step, argument, current, op_ctx, 0};

    if (on_ceph())
        pool_each(count, THREADS_MAX, take_step, &steps);
    else
        for (size_t i = 0; i < count; i++)
            TRY(step(argument, i));
    return steps.result;
}

void shared_syncs_begin(void)
{
    if (!on_ceph())
        return;
    current = gsh_malloc(sizeof *current);
    *current = (struct noted){.mutex = PTHREAD_MUTEX_INITIALIZER};
}

static bool is_noted(const struct handle *handle)
{
    for (size_t i = 0; i < current->count; i++)
        if (handle_same(current->files[i].handle, handle))
            return true;
    return false;
}

bool shared_syncs_note(struct handle *handle, struct below_file *file)
{
    if (!current)
        return false;
    struct state_t *state = file ? TAKE(file->state) : NULL;
    WITH_LOCK(&current->mutex);

    if (state || !is_noted(handle)) {
        current->files = gsh_realloc(current->files, (current->count + 1) * sizeof *current->files);
        current->files[current->count++] =
            (struct below_file){handle_hold(state ? file->handle : handle), state};
    }
    return true;
}

static int sync_one(void *files, size_t index)
{
    struct below_file *file = (struct below_file *)files + index;

    return below_sync(file->handle) ?: below_close_checking(file);
}

int shared_syncs_end(void)
{
    struct noted *noted = TAKE(current);

    if (!noted)
        return 0;
    const int result = shared_syncs_each(noted->count, sync_one, noted->files);

    for (size_t i = 0; i < noted->count; i++) {
        below_close(&noted->files[i]);
        handle_release(noted->files[i].handle);
    }
    gsh_free(noted->files);
    gsh_free(noted);
    return result;
}

void shared_syncs_end_or_exit(void)
{
    const int result = shared_syncs_end();

    if (result < 0)
        LogFatal(COMPONENT_FSAL,
                 "cannot sync a batch: %s; check the Ceph cluster, and start the server again to "
                 "finish it",
                 strerror(-result));
}
