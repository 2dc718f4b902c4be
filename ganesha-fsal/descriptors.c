#include "ganesha-fsal/descriptors.h"

#include "ganesha-fsal/request.h"

#include <fcntl.h>
#include <sys/param.h>
#include <utlist.h>

enum {
    CACHED_MAX = 1024,
    CACHED_SHARE = 16,  /* of the limit, if that is less */
    RESERVE_MAX = 6144, /* for the cache, every connection, and what calls open for a moment */
    RESERVE_SHARE = 4,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards these, and the handles' links */
static struct handle *cached;                            /* least recently used first */
static long cached_count;

static long limit(void)
{
    return sysconf(_SC_OPEN_MAX);
}

/* A new descriptor gets the lowest free number, so none of the reserve's is given away. */
int descriptors_admit(void)
{
    AUTO_CLOSE int lowest = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    const long most = limit();

    if (lowest >= 0 ? lowest < most - MIN(most / RESERVE_SHARE, RESERVE_MAX) : errno != EMFILE)
        return 0;
    request_note_no_descriptor();
    return -ENODESCRIPTOR;
}

static void unlist(struct handle *handle)
{
    if (!handle->cached_in)
        return;
    DL_DELETE(cached, handle);
    handle->cached_in = NULL;
    cached_count--;
}

/* One that is being released closes its file by itself. */
static bool hold_if_alive(struct handle *handle)
{
    unsigned references = handle->references;

    while (references &&
           !atomic_compare_exchange_weak(&handle->references, &references, references + 1))
        continue;
    return references != 0;
}

/* Gives a reference to the handle that must make room, or NULL. */
static struct handle *list(struct handle *handle)
{
    const bool is_new = !handle->cached_in;
    struct handle *oldest;

    unlist(handle);
    handle->cached_in = op_ctx->fsal_export;
    DL_APPEND(cached, handle);
    cached_count++;
    if (!is_new || cached_count <= MIN(limit() / CACHED_SHARE, CACHED_MAX))
        return NULL;
    DL_SEARCH_SCALAR(cached, oldest, cached_in, op_ctx->fsal_export);
    unlist(oldest);
    return hold_if_alive(oldest) ? oldest : NULL;
}

void descriptors_note_cached(struct handle *handle)
{
    if (handle->base.type != REGULAR_FILE)
        return;
    pthread_mutex_lock(&lock);
    AUTO(handle_release) struct handle *oldest = list(handle);
    pthread_mutex_unlock(&lock);

    if (oldest)
        BELOW(fsal_close(oldest->sub));
}

void descriptors_forget(struct handle *handle)
{
    WITH_LOCK(&lock);

    unlist(handle);
}
