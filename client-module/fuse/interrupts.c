#include "client-module/fuse/interrupts.h"

#include "client-module/fuse/node.h"
#include "client-module/fuse/signals.h"
#include "client-module/fuse/workers.h"
#include "common/clock.h"

#include <linux/fuse.h>
#include <utlist.h>

enum {
    TICK_MS = 200,
    /* Many programs do not expect EINTR from a file, so a slow server alone is given longer. */
    PATIENCE_MS = 5000,
    PATIENCE_IN_OUTAGE_MS = 500,
};

/* A request that has had no reply from its handler. */
struct working {
    uint64_t unique;
    uint32_t opcode;
    pid_t thread; /* that waits for it, or zero */
    bool committed;
    bool abandoned;
    int64_t started_ns;
    int64_t checked_ns;
    struct working *prev, *next;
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

static struct working *find(struct mount *mount, uint64_t unique)
{
    struct working *working;

    DL_SEARCH_SCALAR(mount->working, working, unique, unique);
    return working;
}

static ssize_t read_request(int fd, void *buffer, size_t capacity, void *argument)
{
    struct mount *mount = argument;
    const struct fuse_in_header *header = buffer;
    ssize_t size = workers_read(mount, fd, buffer, capacity);
    struct working *working;

    if (size < (ssize_t)sizeof *header)
        return size;
    own_unique = header->unique;
    working = gets_reply(header->opcode) ? malloc(sizeof *working) : NULL;
    if (!working)
        return size;
    *working = (struct working){
        .unique = header->unique,
        .opcode = header->opcode,
        .thread = waiter_of(header),
        .started_ns = clock_now_ns(),
    };
    WITH_LOCK(&mount->lock);

    DL_PREPEND(mount->working, working);
    return size;
}

/* The caller frees what it returns, which may be NULL. */
static struct working *retire(struct mount *mount, uint64_t unique)
{
    WITH_LOCK(&mount->lock);
    struct working *working = find(mount, unique);

    if (!working)
        return NULL;
    DL_DELETE(mount->working, working);
    if (!working->abandoned)
        return working;
    if (--mount->abandoned == 0)
        node_sweep(mount);
    pthread_cond_broadcast(&mount->abandoned_changed);
    return working;
}

static void count_reply(struct tally *tally, const struct working *working,
                        const struct iovec *pieces, int count)
{
    const struct fuse_out_header *header = pieces[0].iov_base;

    tally_request(tally, working->opcode, header->error, clock_now_ns() - working->started_ns);
    if (working->opcode == FUSE_READ)
        counter_add(&tally->read_bytes, header->len - sizeof *header);
    if (working->opcode == FUSE_WRITE && count > 1)
        counter_add(&tally->written_bytes, ((struct fuse_write_out *)pieces[1].iov_base)->size);
}

static ssize_t write_reply(int fd, struct iovec *pieces, int count, void *argument)
{
    struct mount *mount = argument;
    const struct fuse_out_header *header = pieces[0].iov_base;
    struct working *working = header->unique ? retire(mount, header->unique) : NULL;
    const bool abandoned = working && working->abandoned;

    if (working && !abandoned)
        count_reply(&mount->tally, working, pieces, count);
    free(working);
    if (abandoned) {
        errno = ENOENT; /* as from the kernel, for a request that it no longer waits for */
        return -1;
    }
    return writev(fd, pieces, count);
}

int interrupts_attach(struct mount *mount)
{
    const struct fuse_custom_io io = {.read = read_request, .writev = write_reply};

    return fuse_session_custom_io(mount->session, &io, fuse_session_fd(mount->session));
}

void interrupts_clear(struct mount *mount)
{
    for (struct working *each = TAKE(mount->working), *next; each; each = next) {
        next = each->next;
        free(each);
    }
}

int interrupts_commit(struct mount *mount)
{
    WITH_LOCK(&mount->lock);
    struct working *working = find(mount, own_unique);

    if (!working)
        return 0;
    if (working->abandoned)
        return -EINTR;
    working->committed = true;
    return 0;
}

static bool must_await_change(const struct mount *mount)
{
    bool found = false;

    for (const struct working *each = mount->working; each; each = each->next) {
        if (each->abandoned && each->unique == own_unique)
            return false;
        found |= each->abandoned && each->committed;
    }
    return found;
}

void interrupts_await_changes(struct mount *mount)
{
    WITH_LOCK(&mount->lock);

    while (mount->abandoned && must_await_change(mount))
        pthread_cond_wait(&mount->abandoned_changed, &mount->lock);
}

int interrupts_begin_change(struct mount *mount)
{
    interrupts_await_changes(mount);
    return interrupts_commit(mount);
}

void interrupts_await_abandoned(struct mount *mount)
{
    WITH_LOCK(&mount->lock);

    while (mount->abandoned)
        pthread_cond_wait(&mount->abandoned_changed, &mount->lock);
}

/* The oldest request that is slow, and has not been looked at in this tick. */
static struct working *next_to_check(struct mount *mount, int64_t tick_ns)
{
    struct working *oldest = NULL;

    for (struct working *each = mount->working; each; each = each->next)
        if (each->thread && !each->abandoned && each->checked_ns != tick_ns &&
            tick_ns - each->started_ns >= TICK_MS * NS_PER_MS)
            oldest = each;
    return oldest;
}

/* With the lock, which it lets go of meanwhile. */
static void check(struct mount *mount, struct working *working, int64_t tick_ns)
{
    struct fuse_out_header reply = {sizeof reply, -EINTR, working->unique};
    pid_t thread = working->thread;
    struct store_connection connection;
    enum signalled signalled;

    working->checked_ns = tick_ns;
    pthread_mutex_unlock(&mount->lock);
    signalled = signals_of(thread);
    connection = mount->store->ops->connection(mount->store);
    pthread_mutex_lock(&mount->lock);

    working = find(mount, reply.unique);
    if (!working || signalled == SIGNALLED_NOT)
        return;
    if (signalled == SIGNALLED_CAUGHT &&
        (!is_repeatable(working->opcode) || working->committed ||
         tick_ns - working->started_ns <
             (connection.is_up ? PATIENCE_MS : PATIENCE_IN_OUTAGE_MS) * NS_PER_MS))
        return;
    working->abandoned = write(fuse_session_fd(mount->session), &reply, sizeof reply) > 0;
    mount->abandoned += working->abandoned;
    if (working->abandoned)
        tally_request(&mount->tally, working->opcode, -EINTR, tick_ns - working->started_ns);
    pthread_cond_broadcast(&mount->abandoned_changed);
}

void *interrupts_run(void *argument)
{
    struct mount *mount = argument;
    WITH_LOCK(&mount->lock);

    while (!mount->interrupter.stopping) {
        int64_t tick_ns = clock_now_ns();
        struct working *working;

        while ((working = next_to_check(mount, tick_ns)))
            check(mount, working, tick_ns);
        if (!mount->interrupter.stopping)
            cond_wait_until(&mount->interrupter.wake, &mount->lock,
                            clock_now_ns() + TICK_MS * NS_PER_MS);
    }
    return NULL;
}
