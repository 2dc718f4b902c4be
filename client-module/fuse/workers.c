#include "client-module/fuse/workers.h"

#include "common/clock.h"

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
    _Atomic bool aside;
    _Atomic uint64_t pass;
    size_t used_bytes; /* of its buffer, since that was last wiped */
    struct worker *prev, *next;
};

/* These are not the mount's, because libfuse lets a worker outlive it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t passed = PTHREAD_COND_INITIALIZER;
static struct worker *workers; /* lock */
static _Atomic uint64_t pass;
static pthread_key_t leaving;
static _Thread_local struct worker self;

/* libfuse has freed the buffer by now, which wipes it. */
static void leave(void *argument)
{
    struct worker *worker = argument;

    thread_wipe_stack();
    WITH_LOCK(&lock);

    DL_DELETE(workers, worker);
    pthread_cond_broadcast(&passed);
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
    self.thread = pthread_self();
    self.pass = pass;
    self.known = pthread_setspecific(leaving, &self) == 0;
    if (self.known)
        DL_APPEND(workers, &self);
}

static void wipe(void *buffer)
{
    uint64_t current = pass;

    explicit_bzero(buffer, self.used_bytes);
    self.used_bytes = 0;
    thread_wipe_stack();
    WITH_LOCK(&lock);

    self.pass = current;
    pthread_cond_broadcast(&passed);
}

/* These need no key. Refusing one would leak something, or fail a close that has nothing to do. */
static bool is_harmless(uint32_t opcode)
{
    static const uint32_t opcodes[] = {
        FUSE_INIT,  FUSE_DESTROY, FUSE_FORGET,     FUSE_BATCH_FORGET, FUSE_INTERRUPT,
        FUSE_FLUSH, FUSE_RELEASE, FUSE_RELEASEDIR, FUSE_STATFS,
    };

    for (size_t i = 0; i < COUNT_OF(opcodes); i++)
        if (opcodes[i] == opcode)
            return true;
    return false;
}

static bool is_mapped_page(const struct fuse_in_header *header, size_t size)
{
    const struct fuse_write_in *write = (const void *)(header + 1);

    return header->opcode == FUSE_WRITE && size >= sizeof *header + sizeof *write &&
           (write->write_flags & FUSE_WRITE_CACHE);
}

static int judge(struct mount *mount, const struct fuse_in_header *header, size_t size)
{
    int refusal = mount->refusal;

    if (size < sizeof *header || is_harmless(header->opcode))
        return 0;
    /* After a night asleep, a request can come before the sentry has woken. */
    if (!refusal && (!mount->idle_ns || clock_boot_ns() - mount->used_ns < mount->idle_ns))
        mount->used_ns = clock_boot_ns();
    if (!refusal || !mount->takes_mapped_pages || !is_mapped_page(header, size))
        return refusal;
    mount->mapped_writes++;
    return 0;
}

/* Desktops send STATFS unasked. It handles nothing secret, so in an outage it holds no lock up. */
static void stand_aside(uint8_t *buffer, size_t size)
{
    explicit_bzero(buffer + size, self.used_bytes - size);
    self.used_bytes = size;
    thread_wipe_stack();
    self.aside = true;
}

ssize_t workers_read(struct mount *mount, int fd, void *buffer, size_t capacity)
{
    const struct fuse_in_header *header = buffer;
    struct fuse_out_header reply = {.len = sizeof reply};
    ssize_t size;

    if (!self.known)
        join();
    self.aside = false;
    if (self.pass != pass)
        wipe(buffer);
    self.reading = true;
    size = read(fd, buffer, capacity);
    self.reading = false;
    if (size < 0)
        return size;
    self.used_bytes = MAX(self.used_bytes, (size_t)size);
    reply.error = judge(mount, header, size);
    if ((size_t)size >= sizeof *header && header->opcode == FUSE_STATFS)
        stand_aside(buffer, size);
    if (!reply.error)
        return size;
    reply.unique = header->unique;
    tally_request(&mount->tally, header->opcode, reply.error, 0);
    tally_denial(&mount->tally, reply.error);
    explicit_bzero(buffer, size);
    (void)!write(fd, &reply, sizeof reply);
    errno = EINTR; /* which has libfuse read again */
    return -1;
}

void workers_pass(void)
{
    WITH_LOCK(&lock);
    uint64_t awaited = ++pass;

    for (bool waiting = true; waiting;) {
        waiting = false;
        for (const struct worker *worker = workers; worker; worker = worker->next) {
            waiting |= worker->pass < awaited && !worker->aside;
            if (worker->pass < awaited && worker->reading)
                pthread_kill(worker->thread, SIGNAL_WAKE);
        }
        if (waiting)
            cond_wait_until(&passed, &lock, clock_now_ns() + NUDGE_MS * NS_PER_MS);
    }
}
