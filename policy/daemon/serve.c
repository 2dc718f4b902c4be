#include "policy/daemon/serve.h"

#include "common/clock.h"
#include "policy/daemon/answer.h"
#include "policy/daemon/users.h"

#include <netinet/in.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

enum {
    /* Users have the first places. A new user displaces the one with the least time left. */
    USERS_MAX = 512,
    QUERIES_MAX = 128,
    CONNECTIONS_MAX = USERS_MAX + QUERIES_MAX,
    RECORD_BYTES_MAX = CONTEXT_TOKEN_MAX + 2 * CALL_HEADER_MAX,
    MARK_BYTES = 4,
    TICK_MS = 1000,
};

#define STRANGER_NS (10 * NS_PER_S) /* from connecting to the first authentic call */
#define IDLE_NS (30 * NS_PER_S)

enum fixed_watch {
    WATCH_SIGNALS,
    WATCH_USERS,
    WATCH_QUERIES,
    WATCH_NOTICES,
    WATCH_COUNT
};

/* It moves one thing at a time: a record mark in, its record in, or the reply out. */
struct connection {
    int fd; /* negative for a free place */
    int64_t deadline_ns;
    uint32_t mark;
    struct bytes message; /* empty while the mark is being read */
    size_t done;
    bool replying;
};

struct server {
    struct policy_service *service;
    struct acceptor *acceptor;
    struct connection connections[CONNECTIONS_MAX];
    uint8_t reply[MARK_BYTES + QUERY_REPLY_BYTES_MAX];
};

static void await_record(struct connection *connection)
{
    free(connection->message.data);
    *connection = (struct connection){connection->fd, .deadline_ns = connection->deadline_ns};
}

static void hang_up(struct connection *connection)
{
    close_scoped(&connection->fd);
    free(connection->message.data);
    *connection = (struct connection){.fd = -1};
}

static int hold(struct connection *connection, size_t size)
{
    await_record(connection);
    connection->message = (struct bytes){malloc(size), size};
    return connection->message.data ? 0 : -ENOMEM;
}

static int answer(struct server *server, struct connection *connection)
{
    const struct span record = span_of(connection->message.data, connection->message.size);
    struct writer out = writer_of(server->reply + MARK_BYTES, QUERY_REPLY_BYTES_MAX);
    struct writer mark = writer_of(server->reply, MARK_BYTES);
    int result = connection < server->connections + USERS_MAX
                     ? answer_call(server->service, server->acceptor, record, &out)
                     : answer_query(server->service, record, &out);

    TRY(result);
    if (result > 0)
        connection->deadline_ns = clock_now_ns() + IDLE_NS;
    if (!out.size) {
        await_record(connection);
        return 0;
    }
    writer_u32(&mark, LAST_FRAGMENT | out.size);
    TRY(hold(connection, MARK_BYTES + out.size));
    memcpy(connection->message.data, server->reply, connection->message.size);
    connection->replying = true;
    return 0;
}

/* Returns 1 once the current thing has been moved whole. */
static int transfer(struct connection *connection)
{
    const struct bytes *message = &connection->message;
    uint8_t *at = (message->size ? message->data : (uint8_t *)&connection->mark) + connection->done;
    const size_t left = (message->size ? message->size : MARK_BYTES) - connection->done;
    const ssize_t moved = connection->replying ? send(connection->fd, at, left, MSG_NOSIGNAL)
                                               : recv(connection->fd, at, left, 0);

    if (moved <= 0)
        return moved < 0 && errno == EAGAIN ? 0 : -ECONNRESET;
    connection->done += moved;
    return (size_t)moved == left;
}

/* Gets as far as the socket allows with one record, so that every peer has its turn. */
static int advance(struct server *server, struct connection *connection)
{
    int whole;

    while ((whole = transfer(connection)) > 0) {
        const uint32_t size = ntohl(connection->mark) ^ LAST_FRAGMENT;

        if (connection->replying) {
            await_record(connection);
            return 0;
        }
        if (!connection->message.size) {
            TRY(size && size <= RECORD_BYTES_MAX ? hold(connection, size) : -EMSGSIZE);
            continue;
        }
        TRY(answer(server, connection));
        if (!connection->replying)
            return 0;
    }
    return whole;
}

/* A free place has no time left at all. */
static struct connection *most_expendable(struct connection *places, size_t count)
{
    struct connection *found = places;

    for (struct connection *place = places; place < places + count; place++)
        if (place->deadline_ns < found->deadline_ns)
            found = place;
    return found;
}

static void admit(int listener, struct connection *place)
{
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

    if (fd < 0)
        return;
    hang_up(place);
    *place = (struct connection){fd, .deadline_ns = clock_now_ns() + STRANGER_NS};
}

/* Returns 1 when it is time to stop. */
static int take_turn(struct server *server, const struct listeners *listeners)
{
    struct connection *connections = server->connections;
    struct connection *for_query = most_expendable(connections + USERS_MAX, QUERIES_MAX);
    struct pollfd watches[WATCH_COUNT + CONNECTIONS_MAX] = {
        [WATCH_SIGNALS] = {listeners->signals, .events = POLLIN},
        [WATCH_USERS] = {listeners->users, .events = POLLIN},
        [WATCH_QUERIES] = {for_query->fd < 0 ? listeners->queries : -1, .events = POLLIN},
        [WATCH_NOTICES] = {server->service->notices.listener, .events = POLLIN},
    };
    struct pollfd *theirs = watches + WATCH_COUNT;

    for (size_t i = 0; i < CONNECTIONS_MAX; i++)
        theirs[i] =
            (struct pollfd){connections[i].fd, connections[i].replying ? POLLOUT : POLLIN, 0};
    if (TEMP_FAILURE_RETRY(poll(watches, COUNT_OF(watches), TICK_MS)) < 0)
        return -errno;

    const int64_t now_ns = clock_now_ns();
    users_begin_turn();
    for (size_t i = CONNECTIONS_MAX; i-- > 0;) {
        struct connection *connection = &connections[i];

        if (connection->fd >= 0 && ((theirs[i].revents && advance(server, connection) < 0) ||
                                    now_ns > connection->deadline_ns))
            hang_up(connection);
    }
    if (watches[WATCH_NOTICES].revents)
        notices_accept(&server->service->notices);
    if (watches[WATCH_QUERIES].revents)
        admit(listeners->queries, for_query);
    if (watches[WATCH_USERS].revents)
        admit(listeners->users, most_expendable(connections, USERS_MAX));
    return watches[WATCH_SIGNALS].revents != 0;
}

int serve(struct policy_service *service, const struct listeners *listeners)
{
    AUTO_FREE struct server *server = calloc(1, sizeof *server);
    int result;

    if (!server)
        return -ENOMEM;
    server->service = service;
    TRY(answer_new_acceptor(&server->acceptor));
    for (size_t i = 0; i < CONNECTIONS_MAX; i++)
        server->connections[i].fd = -1;
    do
        result = take_turn(server, listeners);
    while (result == 0);
    for (size_t i = 0; i < CONNECTIONS_MAX; i++)
        hang_up(&server->connections[i]);
    acceptor_free(server->acceptor);
    return result < 0 ? result : 0;
}
