#include "client-module/fuse/workers.h"

#include "client-module/fuse/admission.h"
#include "common/clock.h"
#include "common/demand.h"
#include "common/pool.h"

#include <linux/fuse.h>
#include <string.h>
#include <sys/param.h>
#include <utlist.h>

enum {
    NUDGE_MS = 10
};

struct worker {
    pthread_t thread;
    bool known;
    _Atomic bool reading;
    _Atomic bool is_exempt; /* from wipes, for its present request */
    _Atomic uint64_t wipes; /* how many of those asked for it has made */
    size_t used_bytes;      /* of its buffer, since that was last wiped */
    struct worker *prev, *next;
};

/* These are not the mount's, because libfuse lets a worker outlive it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wiped = PTHREAD_COND_INITIALIZER;
static struct worker *workers; /* lock */
static _Atomic uint64_t wipes_asked;
static pthread_key_t leaving;
static _Thread_local struct worker self;

/* libfuse has freed the buffer by now, which wipes it. */
static void leave(void *argument)
{
    struct worker *worker = argument;

    thread_wipe_stack();
    WITH_LOCK(&lock);

    DL_DELETE(workers, worker);
    pthread_cond_broadcast(&wiped);
}

static void make_key(void)
{
    pthread_key_create(&leaving, leave);
}

static void join(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    WITH_LOCK(&lock);

    pthread_once(&once, make_key);
    demand_set((struct demand){.kind = DEMAND_AWAITED});
    self.thread = pthread_self();
    self.wipes = wipes_asked;
    self.known = pthread_setspecific(leaving, &self) == 0;
    if (self.known)
        DL_APPEND(workers, &self);
}

static void wipe(void *buffer)
{
    uint64_t current = wipes_asked;

    explicit_bzero(buffer, self.used_bytes);
    self.used_bytes = 0;
    thread_wipe_stack();
    WITH_LOCK(&lock);

    self.wipes = current;
    pthread_cond_broadcast(&wiped);
}

/* Desktops send STATFS unasked. It handles nothing secret, so in an outage it holds no lock up. */
static void exempt_from_wipes(uint8_t *buffer, size_t size)
{
    explicit_bzero(buffer + size, self.used_bytes - size);
    self.used_bytes = size;
    thread_wipe_stack();
    self.is_exempt = true;
}

ssize_t workers_read(struct mount *mount, int fd, void *buffer, size_t capacity)
{
    const struct fuse_in_header *header = buffer;
    struct fuse_out_header reply = {.len = sizeof reply};
    ssize_t size;

    if (!self.known)
        join();
    self.is_exempt = false;
    if (self.wipes != wipes_asked)
        wipe(buffer);
    self.reading = true;
    size = read(fd, buffer, capacity);
    self.reading = false;
    if (size < 0)
        return size;
    self.used_bytes = MAX(self.used_bytes, (size_t)size);
    reply.error = admission_judge(mount, header, size);
    if ((size_t)size >= sizeof *header && header->opcode == FUSE_STATFS)
        exempt_from_wipes(buffer, size);
    if (!reply.error)
        return size;
    reply.unique = header->unique;
    counters_add_request(&mount->counters, header->opcode, reply.error, 0);
    counters_add_denial(&mount->counters, reply.error);
    explicit_bzero(buffer, size);
    (void)!write(fd, &reply, sizeof reply);
    errno = EINTR; /* which has libfuse read again */
    return -1;
}

void workers_await_wipe(void)
{
    WITH_LOCK(&lock);
    uint64_t awaited = ++wipes_asked;

    for (bool waiting = true; waiting;) {
        waiting = false;
        for (const struct worker *worker = workers; worker; worker = worker->next) {
            waiting |= worker->wipes < awaited && !worker->is_exempt;
            if (worker->wipes < awaited && worker->reading)
                pthread_kill(worker->thread, SIGNAL_WAKE);
        }
        if (waiting)
            cond_wait_until(&wiped, &lock, clock_now_ns() + NUDGE_MS * NS_PER_MS);
    }
}
