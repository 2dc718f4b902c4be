#include "rpcsec_gss/stream.h"

#include "common/clock.h"

#include <fcntl.h>
#include <limits.h>
#include <netdb.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <rpc/rpc.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>

enum {
    CONNECT_TIMEOUT_S = 10
};

static const struct {
    int level, name, value;
} options[] = {
    {IPPROTO_TCP, TCP_NODELAY, 1},   {SOL_SOCKET, SO_KEEPALIVE, 1},
    {IPPROTO_TCP, TCP_KEEPIDLE, 10}, {IPPROTO_TCP, TCP_KEEPINTVL, 5},
    {IPPROTO_TCP, TCP_KEEPCNT, 3},   {IPPROTO_TCP, TCP_USER_TIMEOUT, 25000},
};

DEFINE_AUTO(struct addrinfo, freeaddrinfo)

static int wait_for(int fd, short events, int64_t deadline_ns)
{
    struct pollfd watch = {.fd = fd, .events = events};

    for (;;) {
        int64_t left_ns = deadline_ns - clock_now_ns();
        int ready;

        if (left_ns <= 0)
            return -ETIMEDOUT;
        ready = poll(&watch, 1, (int)(left_ns / NS_PER_MS) + 1);
        if (ready > 0)
            return 0;
        if (ready < 0 && errno != EINTR)
            return -errno;
    }
}

static int connect_socket(int fd, const struct addrinfo *address, int64_t deadline_ns)
{
    int error = 0;
    socklen_t size = sizeof error;

    for (size_t i = 0; i < COUNT_OF(options); i++)
        if (setsockopt(fd, options[i].level, options[i].name, &options[i].value, sizeof(int)))
            return -errno;
    if (connect(fd, address->ai_addr, address->ai_addrlen) && errno != EINPROGRESS)
        return -errno;
    TRY(wait_for(fd, POLLOUT, deadline_ns));
    if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size) || fcntl(fd, F_SETFL, 0))
        return -errno;
    return -error;
}

static int bind_source(int fd, enum stream_source source)
{
    if (source == STREAM_ANY_PORT || bindresvport_sa(fd, NULL) == 0)
        return 0;
    return errno == EACCES ? 0 : -errno;
}

/* AF21, which RFC 4594 gives to short exchanges that somebody waits for. It is only a hint. */
static void mark_urgent(int fd, int family)
{
    const int class = IPTOS_DSCP_AF21;

    setsockopt(fd, family == AF_INET6 ? IPPROTO_IPV6 : IPPROTO_IP,
               family == AF_INET6 ? IPV6_TCLASS : IP_TOS, &class, sizeof class);
}

static int connect_address(const struct addrinfo *address, enum stream_source source,
                           int64_t deadline_ns)
{
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int result = fd < 0 ? -errno : bind_source(fd, source);

    if (result == 0 && source == STREAM_URGENT)
        mark_urgent(fd, address->ai_family);
    if (result == 0)
        result = connect_socket(fd, address, deadline_ns);
    if (result < 0)
        close_scoped(&fd);
    return result < 0 ? result : fd;
}

int stream_connect(const char *host, uint16_t port, enum stream_source source)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    AUTO(freeaddrinfo) struct addrinfo *addresses = NULL;
    char service[8];
    int count = 0;
    int result = -ENXIO;

    snprintf(service, sizeof service, "%u", port);
    if (getaddrinfo(host, service, &hints, &addresses))
        return -ENXIO;
    for (const struct addrinfo *at = addresses; at; at = at->ai_next)
        count++;
    /* Each gets a share of the time, so that a silent address does not hide a good one. */
    for (const struct addrinfo *at = addresses; at && result < 0; at = at->ai_next)
        result = connect_address(at, source, clock_now_ns() + CONNECT_TIMEOUT_S * NS_PER_S / count);
    return result;
}

/*
 * Safe beside a send or a receive. It goes round the C library because ThreadSanitizer takes every
 * connect() for the making of a descriptor, and so for a race with them.
 */
void stream_discard(int fd)
{
    (void)!syscall(SYS_connect, fd, &(struct sockaddr){.sa_family = AF_UNSPEC},
                   sizeof(struct sockaddr));
}

/* A stopped server's kernel acknowledges too, but not for long while more is on its way. */
bool stream_is_moving(int fd, int64_t within_ns)
{
    struct tcp_info info;
    socklen_t size = sizeof info;

    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) || info.tcpi_state != TCP_ESTABLISHED)
        return false;
    return info.tcpi_last_data_recv * NS_PER_MS < within_ns ||
           (info.tcpi_unacked > 1 && info.tcpi_last_ack_recv * NS_PER_MS < within_ns);
}

const char *stream_error(int error)
{
    if (error == -EADDRINUSE)
        return "every reserved port of this machine is in use";
    return error == -ENXIO ? "the name does not resolve" : strerror(-error);
}

int stream_send(int fd, struct iovec *pieces, size_t count)
{
    while (count) {
        struct msghdr message = {.msg_iov = pieces,
                                 .msg_iovlen = count < IOV_MAX ? count : IOV_MAX};
        ssize_t sent = TEMP_FAILURE_RETRY(sendmsg(fd, &message, MSG_NOSIGNAL));

        if (sent < 0)
            return -errno;
        for (; count && (size_t)sent >= pieces->iov_len; pieces++, count--)
            sent -= (ssize_t)pieces->iov_len;
        if (count && sent) {
            pieces->iov_base = (uint8_t *)pieces->iov_base + sent;
            pieces->iov_len -= sent;
        }
    }
    return 0;
}

int stream_receive(int fd, void *buffer, size_t size, int64_t deadline_ns)
{
    int flags = deadline_ns == NO_DEADLINE ? MSG_WAITALL : 0;

    for (size_t done = 0; done < size;) {
        ssize_t got;

        if (deadline_ns != NO_DEADLINE)
            TRY(wait_for(fd, POLLIN, deadline_ns));
        got = TEMP_FAILURE_RETRY(recv(fd, (uint8_t *)buffer + done, size - done, flags));
        if (got <= 0)
            return got < 0 ? -errno : -ECONNRESET;
        done += got;
    }
    return 0;
}

int stream_receive_record(int fd, int64_t deadline_ns, struct bytes *out)
{
    uint32_t mark;

    do {
        size_t size;
        uint8_t *grown;

        TRY(stream_receive(fd, &mark, sizeof mark, deadline_ns));
        mark = ntohl(mark);
        size = mark & ~LAST_FRAGMENT;
        if (size > RPC_MESSAGE_MAX - out->size)
            return -EMSGSIZE;
        if (!size)
            continue;
        grown = realloc(out->data, out->size + size);
        if (!grown)
            return -ENOMEM;
        out->data = grown;
        TRY(stream_receive(fd, grown + out->size, size, deadline_ns));
        out->size += size;
    } while (!(mark & LAST_FRAGMENT));
    return 0;
}
