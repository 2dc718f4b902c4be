/*
 * Stands between ntirpc and its sockets, for every flavour. ntirpc allocates whatever a record mark
 * announces before it authenticates anything, holds a worker thread until the mark's four bytes
 * have come, and queues replies without end. So the hook reads the marks for it, and counts what
 * comes and goes. ntirpc reads each connection from one thread at a time.
 */
#include "ganesha-fsal/compat.h"

#include "ganesha-fsal/hook/counters.h"
#include "ganesha-fsal/hook/fd_table.h"
#include "ganesha-fsal/hook/interpose.h"
#include "ganesha-fsal/hook/self_test.h"
#include "ganesha-fsal/hook/service/sessions.h"
#include "ganesha-fsal/hook/transport/connections.h"
#include "ganesha-fsal/hook/transport/outbox.h"
#include "ganesha-fsal/hook/transport/records.h"
#include "ganesha-fsal/hook/version.h"
#include "rpcsec_gss/message.h"
#include "rpcsec_gss/payload.h"

#include <poll.h>

enum {
    FRAGMENTS_MAX = 1024,
    FRAGMENT_OVERHEAD_BYTES = 256, /* ntirpc's record of one */
    IPV6_SITE_BYTES = 8,
    ACCEPT_PAUSE_MS = 100,
};

/* The record that is arriving on each connection. */
struct record {
    uint32_t size;
    uint16_t fragments;
    bool last; /* the fragment now arriving ends it */
    uint8_t mark_size;
    uint8_t mark[4];
};

static struct record *record_of(int fd)
{
    static struct fd_table records;

    return fd_table_get(&records, fd, sizeof(struct record));
}

/* ntirpc closes the connection when it reads nothing, and does not log that. */
static ssize_t receive_mark(int fd, struct record *record, void *out)
{
    ssize_t got = NEXT(recv)(fd, record->mark + record->mark_size,
                             sizeof record->mark - record->mark_size, MSG_DONTWAIT);
    uint32_t mark;
    uint32_t size;

    if (got <= 0)
        return got;
    record->mark_size += got;
    if (record->mark_size < sizeof record->mark) {
        errno = EAGAIN;
        return -1;
    }
    record->mark_size = 0;
    memcpy(&mark, record->mark, sizeof mark);
    if (record->last)
        *record = (struct record){0};
    record->last = ntohl(mark) & LAST_FRAGMENT;
    size = ntohl(mark) & ~LAST_FRAGMENT;
    record->size += size;
    if (!size || record->size > RPC_MESSAGE_MAX || ++record->fragments > FRAGMENTS_MAX)
        return 0;
    self_test_note(STAND_IN_RECV);
    connection_receive(fd, FRAGMENT_OVERHEAD_BYTES + size, record->fragments == 1);
    counters_add(COUNTER_BYTES_RECEIVED, sizeof mark);
    memcpy(out, &mark, sizeof mark);
    return sizeof mark;
}

EXPORTED ssize_t recv(int fd, void *buf, size_t n, int flags)
{
    ssize_t got;

    if (!connection_exists(fd))
        return NEXT(recv)(fd, buf, n, flags);
    if (connection_is_dropped(fd))
        return 0;
    if (flags == MSG_WAITALL && n == sizeof(uint32_t))
        return receive_mark(fd, record_of(fd), buf);
    got = NEXT(recv)(fd, buf, n, flags);
    counters_add(COUNTER_BYTES_RECEIVED, MAX(got, 0));
    if (got > 0 && (size_t)got < n)
        sessions_note_arrival(fd);
    return got;
}

/* ntirpc offers one whole reply at a time. */
EXPORTED ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    size_t size = 0;

    if (!connection_exists(fd))
        return NEXT(sendmsg)(fd, message, flags);
    for (size_t i = 0; i < message->msg_iovlen; i++)
        size += message->msg_iov[i].iov_len;
    self_test_note(STAND_IN_SENDMSG);
    connection_answer(fd, size);
    counters_add(COUNTER_BYTES_SENT, size);
    outbox_send(fd, message, size);
    errno = 0; /* ntirpc looks at it even after a success */
    return (ssize_t)size;
}

bool is_on_nfs_port(int fd)
{
    sockaddr_t address = {0};
    socklen_t size = sizeof address;

    /* The port lies at the same offset in both families. */
    return getsockname(fd, (struct sockaddr *)&address, &size) == 0 &&
           (address.ss_family == AF_INET || address.ss_family == AF_INET6) &&
           ntohs(((struct sockaddr_in *)&address)->sin_port) == nfs_param.core_param.port[P_NFS];
}

/* One IPv6 host can use any address of its network. */
static struct span origin_of(const sockaddr_t *peer)
{
    const struct in6_addr *ipv6 = &((const struct sockaddr_in6 *)peer)->sin6_addr;

    if (peer->ss_family != AF_INET6)
        return span_of(&((const struct sockaddr_in *)peer)->sin_addr, sizeof(struct in_addr));
    return span_of(ipv6, IN6_IS_ADDR_V4MAPPED(ipv6) ? sizeof *ipv6 : IPV6_SITE_BYTES);
}

EXPORTED int accept(int fd, __SOCKADDR_ARG addr, socklen_t *addr_len)
{
    int accepted = NEXT(accept)(fd, addr, addr_len);
    sockaddr_t peer = {0};
    socklen_t size = sizeof peer;

    /* After any other error ntirpc would stop listening for good. */
    if (accepted < 0 && (errno == EMFILE || errno == ENFILE) && version_is_ganesha()) {
        counters_note_no_descriptor();
        poll(NULL, 0, ACCEPT_PAUSE_MS);
        errno = EINTR;
    }
    if (accepted < 0 || !version_is_ganesha() || !is_on_nfs_port(accepted))
        return accepted;
    self_test_note(STAND_IN_ACCEPT);
    *record_of(accepted) = (struct record){0};
    sessions_note_connection(accepted);
    getpeername(accepted, (struct sockaddr *)&peer, &size);
    /* ntirpc's own limit would refuse the newcomer, and also counts those it has yet to close. */
    connection_open(accepted, origin_of(&peer), nfs_param.core_param.rpc.max_connections / 4 * 3);
    return accepted;
}

EXPORTED int close(int fd)
{
    if (connection_exists(fd)) {
        self_test_note(STAND_IN_CLOSE);
        outbox_clear(fd);
        connection_close(fd);
    }
    return NEXT(close)(fd);
}
