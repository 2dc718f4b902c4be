#include "ganesha-fsal/hook/transport/connections.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/pool.h"
#include "ganesha-fsal/hook/counters.h"
#include "ganesha-fsal/hook/fd_table.h"

#include <inttypes.h>
#include <malloc.h>
#include <poll.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <utlist.h>

#define STRANGER_LIFETIME_NS (30 * NS_PER_S)
#define USER_SILENCE_NS (300 * NS_PER_S)
#define LOG_INTERVAL_NS (60 * NS_PER_S)

enum {
    STRANGERS_MAX = 1024,
    STRANGERS_PER_ADDRESS = 256,
    CONNECTIONS_PER_PRINCIPAL = 256,
    STRANGERS_BYTES_MAX = 32 << 20, /* for all of them together */
    USER_BYTES_MAX = 256 << 20,     /* for one connection; twice what a full session can hold */
    STRANGER_ANSWERS_BYTES_MAX = 256 << 10, /* or they could fill the kernel's buffers */
    TRIM_AFTER_BYTES = 32 << 20,
    SWEEP_MS = 1000,
};

struct connection {
    int fd;
    bool trusted;
    atomic_bool dropped; /* and then in no group */
    int64_t deadline_ns;
    size_t unanswered;  /* calls, with the one that is arriving */
    size_t call_bytes;  /* of those */
    size_t reply_bytes; /* unsent */
    uint64_t answered_bytes;
    struct connection *prev, *next;
    size_t owner_size;
    uint8_t owner[256]; /* a stranger's address, or a user's principal */
};

struct group {
    struct connection *members; /* the oldest first */
    unsigned count;
    size_t bytes;
};

typedef struct connection *_Atomic connection_slot;

static struct fd_table by_fd;

/* Guards the groups, the connections and changes to by_fd. Nothing waits while holding it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct group strangers, users;
static atomic_size_t dropped_bytes; /* since the last trim */

static connection_slot *slot_of(int fd)
{
    return fd_table_get(&by_fd, fd, sizeof(connection_slot));
}

static struct connection *find(int fd)
{
    connection_slot *slot = fd_table_find(&by_fd, fd, sizeof *slot);

    return slot ? *slot : NULL;
}

static struct connection *find_live(int fd)
{
    struct connection *connection = find(fd);

    return connection && !connection->dropped ? connection : NULL;
}

static struct group *group_of(const struct connection *connection)
{
    return connection->trusted ? &users : &strangers;
}

static size_t bytes_of(const struct connection *connection)
{
    return connection->call_bytes + connection->reply_bytes;
}

static void join(struct connection *connection, struct span owner)
{
    struct group *group = group_of(connection);

    connection->owner_size = MIN(owner.size, sizeof connection->owner);
    memcpy(connection->owner, owner.data, connection->owner_size);
    DL_APPEND(group->members, connection);
    group->count++;
    group->bytes += bytes_of(connection);
}

static void leave(struct connection *connection)
{
    struct group *group = group_of(connection);

    DL_DELETE(group->members, connection);
    group->count--;
    group->bytes -= bytes_of(connection);
}

static void drop(struct connection *connection)
{
    leave(connection);
    connection->dropped = true;
    counters_add(COUNTER_CONNECTIONS_DROPPED, 1);
    dropped_bytes += bytes_of(connection);
    /* So that closing it also frees what the kernel has queued. */
    setsockopt(connection->fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
               sizeof(struct linger));
    shutdown(connection->fd, SHUT_RDWR);
}

static void limit_owner(struct group *group, struct span owner, unsigned max)
{
    struct connection *oldest = NULL;
    struct connection *member;
    unsigned count = 0;

    DL_FOREACH (group->members, member)
        if (span_equal(span_of(member->owner, member->owner_size), owner) && !count++)
            oldest = member;
    if (oldest && count > max)
        drop(oldest);
}

/* The largest go first, so a handshake, which is small, survives a flood. */
static void limit_strangers_bytes(void)
{
    while (strangers.members && strangers.bytes > STRANGERS_BYTES_MAX) {
        struct connection *largest = strangers.members;
        struct connection *member;

        DL_FOREACH (strangers.members, member)
            if (bytes_of(member) > bytes_of(largest))
                largest = member;
        drop(largest);
    }
}

static void set_bytes(struct connection *connection, size_t call_bytes, size_t reply_bytes)
{
    group_of(connection)->bytes += call_bytes + reply_bytes - bytes_of(connection);
    connection->call_bytes = call_bytes;
    connection->reply_bytes = reply_bytes;
    if (!connection->trusted)
        limit_strangers_bytes();
    else if (bytes_of(connection) > USER_BYTES_MAX)
        drop(connection);
}

static void drop_overdue(struct group *group)
{
    int64_t now = clock_now_ns();
    struct connection *member;
    struct connection *following;

    DL_FOREACH_SAFE (group->members, member, following)
        if (member->deadline_ns < now)
            drop(member);
}

static void sweep(void)
{
    WITH_LOCK(&lock);

    drop_overdue(&strangers);
    drop_overdue(&users);
}

struct logged_counter {
    enum counter counter;
    uint64_t logged;
    int64_t next_ns;
};

/* How many to log now. One line a minute at most, or a flood could fill the disk. */
static uint64_t take_unlogged(struct logged_counter *each)
{
    const uint64_t more = counters_get(each->counter) - each->logged;

    if (!more || clock_now_ns() < each->next_ns)
        return 0;
    each->logged += more;
    each->next_ns = clock_now_ns() + LOG_INTERVAL_NS;
    return more;
}

static void *run_sweeper(void *unused)
{
    struct logged_counter dropped = {.counter = COUNTER_CONNECTIONS_DROPPED};
    struct logged_counter refused = {.counter = COUNTER_NO_DESCRIPTOR};

    while (poll(NULL, 0, SWEEP_MS) == 0 || errno == EINTR) {
        uint64_t count;

        sweep();
        if ((count = take_unlogged(&dropped)))
            log_warning("closed %" PRIu64 " connections that were idle, slow or over a limit",
                        count);
        if ((count = take_unlogged(&refused)))
            log_warning("refused %" PRIu64 " opens, locks or connections for lack of descriptors; "
                        "raise the server's limit of %ld open files",
                        count, sysconf(_SC_OPEN_MAX));
    }
    return unused;
}

static void start_sweeper(void)
{
    pthread_t thread;

    if (thread_start(&thread, run_sweeper, NULL) < 0)
        log_error("idle connections will not time out, for lack of a thread; restart the server");
    else
        pthread_detach(thread);
}

void connection_open(int fd, struct span address, unsigned connections_max)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct connection *connection = malloc(sizeof *connection);

    pthread_once(&once, start_sweeper);
    if (!connection) {
        counters_add(COUNTER_CONNECTIONS_DROPPED, 1);
        shutdown(fd, SHUT_RDWR);
        return;
    }
    *connection =
        (struct connection){.fd = fd, .deadline_ns = clock_now_ns() + STRANGER_LIFETIME_NS};
    counters_note_connection();

    WITH_LOCK(&lock);
    *slot_of(fd) = connection;
    join(connection, address);
    limit_owner(&strangers, address, STRANGERS_PER_ADDRESS);
    if (strangers.count > STRANGERS_MAX || strangers.count + users.count > connections_max)
        drop(strangers.members);
}

/* Small allocations split the buffers that dropped connections leave, which then stay resident. */
static void trim_if_due(void)
{
    if (dropped_bytes >= TRIM_AFTER_BYTES && atomic_exchange(&dropped_bytes, 0))
        malloc_trim(0);
}

void connection_close(int fd)
{
    trim_if_due();
    counters_add(COUNTER_CONNECTIONS_CLOSED, 1);

    WITH_LOCK(&lock);

    if (find_live(fd))
        leave(find(fd));
    free(atomic_exchange(slot_of(fd), NULL));
}

bool connection_exists(int fd)
{
    return find(fd);
}

bool connection_is_dropped(int fd)
{
    WITH_LOCK(&lock);

    return !find_live(fd);
}

void connection_trust(int fd, struct span principal)
{
    WITH_LOCK(&lock);
    struct connection *connection = find_live(fd);

    if (!connection || connection->trusted)
        return;
    leave(connection);
    connection->trusted = true;
    connection->deadline_ns = clock_now_ns() + USER_SILENCE_NS;
    join(connection, principal);
    if (principal.size)
        limit_owner(&users, principal, CONNECTIONS_PER_PRINCIPAL);
}

void connection_receive(int fd, size_t size, bool starts_call)
{
    WITH_LOCK(&lock);
    struct connection *connection = find_live(fd);

    if (!connection)
        return;
    connection->unanswered += starts_call;
    set_bytes(connection, connection->call_bytes + size, connection->reply_bytes);
}

/* Which call a reply answers is not known here, so each frees an equal share. */
void connection_answer(int fd, size_t size)
{
    WITH_LOCK(&lock);
    struct connection *connection = find_live(fd);
    size_t freed;

    if (!connection)
        return;
    freed = connection->unanswered ? connection->call_bytes / connection->unanswered-- : 0;
    connection->answered_bytes += size;
    if (!connection->trusted && connection->answered_bytes > STRANGER_ANSWERS_BYTES_MAX)
        drop(connection);
    else
        set_bytes(connection, connection->call_bytes - freed, connection->reply_bytes);
}

void connection_set_unsent(int fd, size_t size)
{
    WITH_LOCK(&lock);
    struct connection *connection = find_live(fd);

    if (!connection)
        return;
    if (connection->trusted && size <= connection->reply_bytes)
        connection->deadline_ns = clock_now_ns() + USER_SILENCE_NS;
    set_bytes(connection, connection->call_bytes, size);
}
