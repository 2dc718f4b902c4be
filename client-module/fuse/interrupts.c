#include "client-module/fuse/interrupts.h"

#include "client-module/fuse/dialect.h"
#include "client-module/fuse/node.h"
#include "client-module/fuse/signals.h"
#include "client-module/fuse/workers.h"
#include "common/clock.h"
#include "common/loop_thread.h"

#include <linux/fuse.h>
#include <utlist.h>

enum {
    TICK_MS = 200,
    /* Many programs do not expect EINTR from a file, so a slow server alone is given longer. */
    PATIENCE_MS = 5000,
    PATIENCE_IN_OUTAGE_MS = 500,
};

/* A request that has had no reply from its handler. */
struct pending {
    uint64_t unique;
    uint32_t opcode;
    pid_t thread; /* that waits for it, or zero */
    bool committed;
    bool abandoned;
    int64_t started_ns;
    int64_t checked_ns;
    struct pending *prev, *next;
};

struct interrupts {
    pthread_mutex_t lock;    /* guards all below */
    struct pending *pending; /* the newest first */
    unsigned abandoned;      /* of those; each has a pin in the node table */
    pthread_cond_t abandoned_changed;
    struct loop_thread thread;
};

static _Thread_local uint64_t own_unique;

static bool is_repeatable(uint32_t opcode)
{
    static const uint32_t opcodes[] = {
        FUSE_LOOKUP, FUSE_GETATTR,  FUSE_READLINK,  FUSE_OPEN,    FUSE_READ,    FUSE_WRITE,
        FUSE_STATFS, FUSE_FSYNC,    FUSE_FSYNCDIR,  FUSE_OPENDIR, FUSE_READDIR, FUSE_READDIRPLUS,
        FUSE_ACCESS, FUSE_GETXATTR, FUSE_LISTXATTR, FUSE_GETLK,   FUSE_LSEEK,
    };

    for (size_t i = 0; i < COUNT_OF(opcodes); i++)
        if (opcodes[i] == opcode)
            return true;
    return false;
}

static bool gets_reply(uint32_t opcode)
{
    return opcode != FUSE_FORGET && opcode != FUSE_BATCH_FORGET && opcode != FUSE_INTERRUPT;
}

/* Nobody waits for a release, or for what the kernel sends of itself. */
static pid_t waiter_of(const struct fuse_in_header *header)
{
    return header->opcode == FUSE_RELEASE || header->opcode == FUSE_RELEASEDIR ? 0
                                                                               : (pid_t)header->pid;
}

static struct pending *find(const struct interrupts *interrupts, uint64_t unique)
{
    struct pending *pending;

    DL_SEARCH_SCALAR(interrupts->pending, pending, unique, unique);
    return pending;
}

static ssize_t read_request(int fd, void *buffer, size_t capacity, void *argument)
{
    struct mount *mount = argument;
    struct interrupts *interrupts = mount->interrupts;
    const struct fuse_in_header *header = buffer;
    ssize_t size = workers_read(mount, fd, buffer, capacity);
    struct pending *pending;

    if (size < (ssize_t)sizeof *header)
        return size;
    size = (ssize_t)dialect_take_request(buffer, size);
    own_unique = header->unique;
    pending = gets_reply(header->opcode) ? malloc(sizeof *pending) : NULL;
    if (!pending)
        return size;
    *pending = (struct pending){
        .unique = header->unique,
        .opcode = header->opcode,
        .thread = waiter_of(header),
        .started_ns = clock_now_ns(),
    };
    WITH_LOCK(&interrupts->lock);

    DL_PREPEND(interrupts->pending, pending);
    return size;
}

/* The caller frees what it returns, which may be NULL. */
static struct pending *retire(struct mount *mount, uint64_t unique)
{
    struct interrupts *interrupts = mount->interrupts;
    WITH_LOCK(&interrupts->lock);
    struct pending *pending = find(interrupts, unique);

    if (!pending)
        return NULL;
    DL_DELETE(interrupts->pending, pending);
    if (!pending->abandoned)
        return pending;
    interrupts->abandoned--;
    node_table_unpin(mount);
    pthread_cond_broadcast(&interrupts->abandoned_changed);
    return pending;
}

static void count_reply(struct counters *counters, const struct pending *pending,
                        const struct iovec *pieces, int count)
{
    const struct fuse_out_header *header = pieces[0].iov_base;

    counters_add_request(counters, pending->opcode, header->error,
                         clock_now_ns() - pending->started_ns);
    if (pending->opcode == FUSE_READ)
        counter_add(&counters->read_bytes, header->len - sizeof *header);
    if (pending->opcode == FUSE_WRITE && count > 1)
        counter_add(&counters->written_bytes, ((struct fuse_write_out *)pieces[1].iov_base)->size);
}

static ssize_t write_reply(int fd, struct iovec *pieces, int count, void *argument)
{
    struct mount *mount = argument;
    const struct fuse_out_header *header = pieces[0].iov_base;
    struct pending *pending = header->unique ? retire(mount, header->unique) : NULL;
    const bool abandoned = pending && pending->abandoned;

    if (pending && !abandoned)
        count_reply(&mount->counters, pending, pieces, count);
    free(pending);
    if (abandoned) {
        errno = ENOENT; /* as from the kernel, for a request that it no longer waits for */
        return -1;
    }
    dialect_amend_reply(pieces, count);
    return writev(fd, pieces, count);
}

int interrupts_attach(struct mount *mount)
{
    const struct fuse_custom_io io = {.read = read_request, .writev = write_reply};

    return fuse_session_custom_io(mount->session, &io, fuse_session_fd(mount->session));
}

int interrupts_commit(struct mount *mount)
{
    struct interrupts *interrupts = mount->interrupts;
    WITH_LOCK(&interrupts->lock);
    struct pending *pending = find(interrupts, own_unique);

    if (!pending)
        return 0;
    if (pending->abandoned)
        return -EINTR;
    pending->committed = true;
    return 0;
}

static bool must_await_change(const struct interrupts *interrupts)
{
    bool found = false;

    for (const struct pending *each = interrupts->pending; each; each = each->next) {
        if (each->abandoned && each->unique == own_unique)
            return false;
        found |= each->abandoned && each->committed;
    }
    return found;
}

void interrupts_await_changes(struct mount *mount)
{
    struct interrupts *interrupts = mount->interrupts;
    WITH_LOCK(&interrupts->lock);

    while (interrupts->abandoned && must_await_change(interrupts))
        pthread_cond_wait(&interrupts->abandoned_changed, &interrupts->lock);
}

int interrupts_begin_change(struct mount *mount)
{
    interrupts_await_changes(mount);
    return interrupts_commit(mount);
}

void interrupts_await_abandoned(struct mount *mount)
{
    struct interrupts *interrupts = mount->interrupts;
    WITH_LOCK(&interrupts->lock);

    while (interrupts->abandoned)
        pthread_cond_wait(&interrupts->abandoned_changed, &interrupts->lock);
}

/* The oldest request that is slow, and has not been looked at in this tick. */
static struct pending *next_to_check(const struct interrupts *interrupts, int64_t tick_ns)
{
    struct pending *oldest = NULL;

    for (struct pending *each = interrupts->pending; each; each = each->next)
        if (each->thread && !each->abandoned && each->checked_ns != tick_ns &&
            tick_ns - each->started_ns >= TICK_MS * NS_PER_MS)
            oldest = each;
    return oldest;
}

/* With the lock, which it lets go of meanwhile. */
static void check(struct mount *mount, struct pending *pending, int64_t tick_ns)
{
    struct interrupts *interrupts = mount->interrupts;
    struct fuse_out_header reply = {sizeof reply, -EINTR, pending->unique};
    pid_t thread = pending->thread;
    struct store_connection connection;
    enum signalled signalled;

    pending->checked_ns = tick_ns;
    pthread_mutex_unlock(&interrupts->lock);
    signalled = signals_of(thread);
    connection = mount->store->ops->connection(mount->store);
    pthread_mutex_lock(&interrupts->lock);

    pending = find(interrupts, reply.unique);
    if (!pending || signalled == SIGNALLED_NOT)
        return;
    if (signalled == SIGNALLED_CAUGHT &&
        (!is_repeatable(pending->opcode) || pending->committed ||
         tick_ns - pending->started_ns <
             (connection.is_up ? PATIENCE_MS : PATIENCE_IN_OUTAGE_MS) * NS_PER_MS))
        return;
    node_table_pin(mount); /* the kernel may forget the request's nodes as soon as it has a reply */
    pending->abandoned = write(fuse_session_fd(mount->session), &reply, sizeof reply) > 0;
    interrupts->abandoned += pending->abandoned;
    if (pending->abandoned)
        counters_add_request(&mount->counters, pending->opcode, -EINTR,
                             tick_ns - pending->started_ns);
    else
        node_table_unpin(mount);
    pthread_cond_broadcast(&interrupts->abandoned_changed);
}

static void *run(void *argument)
{
    struct mount *mount = argument;
    struct interrupts *interrupts = mount->interrupts;
    WITH_LOCK(&interrupts->lock);

    while (loop_thread_sleep(&interrupts->thread, TICK_MS)) {
        const int64_t tick_ns = clock_now_ns();
        struct pending *pending;

        while ((pending = next_to_check(interrupts, tick_ns)))
            check(mount, pending, tick_ns);
    }
    return NULL;
}

int interrupts_new(struct mount *mount)
{
    struct interrupts *interrupts = mount->interrupts = malloc(sizeof *interrupts);

    if (!interrupts)
        return -ENOMEM;
    *interrupts = (struct interrupts){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .abandoned_changed = PTHREAD_COND_INITIALIZER,
        .thread = LOOP_THREAD_INIT(&interrupts->lock),
    };
    return loop_thread_start(&interrupts->thread, run, mount);
}

void interrupts_stop(struct mount *mount)
{
    if (mount->interrupts)
        loop_thread_stop(&mount->interrupts->thread);
}

void interrupts_free(struct mount *mount)
{
    if (!mount->interrupts)
        return;
    for (struct pending *each = mount->interrupts->pending, *next; each; each = next) {
        next = each->next;
        free(each);
    }
    free(mount->interrupts);
}
