/*
 * Limits on a record, for every flavour. ntirpc allocates whatever a record mark announces before
 * it authenticates anything, and holds a worker thread until the mark's four bytes have come. So
 * the hook reads the marks for it. ntirpc reads each connection from one thread at a time.
 */
#include "ganesha-fsal/compat.h"

#include "common/clock.h"
#include "ganesha-fsal/hook/interpose.h"
#include "rpcsec_gss/message.h"
#include "rpcsec_gss/payload.h"

enum {
    DESCRIPTORS_MAX = 65536,
    FRAGMENTS_MAX = 1024,
    RECORD_TIMEOUT_S = 300,
};

/* The record that is arriving on each descriptor. */
static struct record {
    int64_t started_ns;
    uint32_t size;
    uint16_t fragments;
    bool last; /* the fragment now arriving ends it */
    uint8_t mark_size;
    uint8_t mark[4];
} records[DESCRIPTORS_MAX];

static bool is_nfs_connection(int fd)
{
    sockaddr_t address = {0};
    socklen_t size = sizeof address;

    /* The port lies at the same offset in both families. */
    return getsockname(fd, (struct sockaddr *)&address, &size) == 0 &&
           (address.ss_family == AF_INET || address.ss_family == AF_INET6) &&
           ntohs(((struct sockaddr_in *)&address)->sin_port) == nfs_param.core_param.port[P_NFS];
}

/* ntirpc closes the connection on any error but EAGAIN. */
static ssize_t fail(int error)
{
    errno = error;
    return -1;
}

static bool is_overdue(const struct record *record)
{
    return record->started_ns && clock_now_ns() - record->started_ns > RECORD_TIMEOUT_S * NS_PER_S;
}

static ssize_t receive_mark(int fd, struct record *record, void *out)
{
    ssize_t got = NEXT(recv)(fd, record->mark + record->mark_size,
                             sizeof record->mark - record->mark_size, MSG_DONTWAIT);
    uint32_t mark;

    if (got <= 0)
        return got;
    record->mark_size += got;
    if (record->mark_size < sizeof record->mark)
        return fail(EAGAIN);
    record->mark_size = 0;
    memcpy(&mark, record->mark, sizeof mark);
    mark = ntohl(mark);
    if (record->last || !record->fragments)
        *record = (struct record){.started_ns = clock_now_ns()};
    record->last = mark & LAST_FRAGMENT;
    record->size += mark & ~LAST_FRAGMENT;
    if (record->size > RPC_MESSAGE_MAX || ++record->fragments > FRAGMENTS_MAX)
        return fail(EMSGSIZE);
    mark = htonl(mark);
    memcpy(out, &mark, sizeof mark);
    return sizeof mark;
}

EXPORTED ssize_t recv(int fd, void *buf, size_t n, int flags)
{
    bool tracked = fd >= 0 && fd < DESCRIPTORS_MAX;

    if (flags == MSG_WAITALL && n == 4 && is_nfs_connection(fd))
        return tracked ? receive_mark(fd, &records[fd], buf) : fail(EMFILE);
    if (flags == MSG_DONTWAIT && tracked && is_overdue(&records[fd]) && is_nfs_connection(fd))
        return fail(ETIMEDOUT);
    return NEXT(recv)(fd, buf, n, flags);
}

EXPORTED int accept(int fd, __SOCKADDR_ARG addr, socklen_t *addr_len)
{
    int accepted = NEXT(accept)(fd, addr, addr_len);

    if (accepted >= 0 && accepted < DESCRIPTORS_MAX)
        records[accepted] = (struct record){0};
    return accepted;
}
