#include "ganesha-fsal/hook/transport/outbox.h"

#include "common/pool.h"
#include "ganesha-fsal/hook/fd_table.h"
#include "ganesha-fsal/hook/interpose.h"
#include "ganesha-fsal/hook/transport/connections.h"

#include <poll.h>
#include <sys/epoll.h>
#include <utlist.h>

enum {
    PATIENCE_MS = 2, /* a fast reader makes room in this time, which saves a copy */
    SEND_FLAGS = MSG_DONTWAIT | MSG_NOSIGNAL,
};

struct parcel {
    struct parcel *prev, *next;
    struct span rest;
    size_t footprint;
    uint8_t data[];
};

/* Each lock comes before that of connections.c. */
struct outbox {
    pthread_mutex_t lock;
    struct parcel *parcels;
    size_t footprint;
};

static struct fd_table outboxes;
static int watcher = -1;

static struct outbox *outbox_of(int fd)
{
    return fd_table_get(&outboxes, fd, sizeof(struct outbox));
}

static void remove_first(struct outbox *outbox)
{
    struct parcel *parcel = outbox->parcels;

    DL_DELETE(outbox->parcels, parcel);
    outbox->footprint -= parcel->footprint;
    free(parcel);
}

static void empty(struct outbox *outbox)
{
    while (outbox->parcels)
        remove_first(outbox);
}

static int watch(int fd)
{
    struct epoll_event event = {.events = EPOLLOUT | EPOLLONESHOT, .data.fd = fd};

    if (epoll_ctl(watcher, EPOLL_CTL_MOD, fd, &event) == 0)
        return 0;
    return epoll_ctl(watcher, EPOLL_CTL_ADD, fd, &event) ? -errno : 0;
}

static int flush(int fd, struct outbox *outbox)
{
    while (outbox->parcels) {
        struct span *rest = &outbox->parcels->rest;
        ssize_t sent = send(fd, rest->data, rest->size, SEND_FLAGS);

        if (sent < 0)
            return errno == EAGAIN ? watch(fd) : -errno;
        *rest = span_of(rest->data + sent, rest->size - sent);
        if (!rest->size)
            remove_first(outbox);
    }
    return 0;
}

static void note_outcome(int fd, struct outbox *outbox, int result)
{
    if (result < 0) {
        empty(outbox);
        shutdown(fd, SHUT_RDWR);
    }
    connection_set_unsent(fd, outbox->footprint);
}

static void *run_sender(void *unused)
{
    struct epoll_event event;

    while (TEMP_FAILURE_RETRY(epoll_wait(watcher, &event, 1, -1)) == 1) {
        struct outbox *outbox = outbox_of(event.data.fd);
        WITH_LOCK(&outbox->lock);

        if (outbox->parcels) /* or else the descriptor may be another's by now */
            note_outcome(event.data.fd, outbox, flush(event.data.fd, outbox));
    }
    return unused;
}

/* If this fails, a connection that is full is shut down. */
static void start_sender(void)
{
    pthread_t thread;

    watcher = epoll_create1(EPOLL_CLOEXEC);
    if (watcher >= 0 && thread_start(&thread, run_sender, NULL) == 0) {
        pthread_detach(thread);
        return;
    }
    close_scoped(&watcher);
    watcher = -1;
}

/* Uses up the pieces, which ntirpc makes anew for each call. */
static void skip(struct msghdr *message, size_t size)
{
    for (; message->msg_iovlen && size >= message->msg_iov->iov_len; message->msg_iovlen--)
        size -= message->msg_iov++->iov_len;
    if (size) {
        message->msg_iov->iov_base = (uint8_t *)message->msg_iov->iov_base + size;
        message->msg_iov->iov_len -= size;
    }
}

static int send_now(int fd, struct msghdr *message, size_t *left)
{
    do {
        ssize_t sent = NEXT(sendmsg)(fd, message, SEND_FLAGS);

        if (sent < 0)
            return errno == EAGAIN ? 0 : -errno;
        skip(message, sent);
        *left -= sent;
    } while (*left && poll(&(struct pollfd){fd, POLLOUT, 0}, 1, PATIENCE_MS) > 0);
    return 0;
}

static int post(int fd, struct outbox *outbox, struct msghdr message, size_t left)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct parcel *parcel;
    struct writer copy;

    if (!outbox->parcels)
        TRY(send_now(fd, &message, &left));
    if (!left)
        return 0;
    pthread_once(&once, start_sender);
    parcel = connection_is_dropped(fd) ? NULL : malloc(sizeof *parcel + left);
    if (!parcel)
        return -ENOMEM;
    copy = writer_of(parcel->data, left);
    for (size_t i = 0; i < message.msg_iovlen; i++)
        writer_copy(&copy, message.msg_iov[i].iov_base, message.msg_iov[i].iov_len);
    parcel->rest = writer_span(&copy);
    parcel->footprint = sizeof *parcel + left;
    outbox->footprint += parcel->footprint;
    DL_APPEND(outbox->parcels, parcel);
    return watch(fd);
}

void outbox_send(int fd, const struct msghdr *message, size_t size)
{
    struct outbox *outbox = outbox_of(fd);
    WITH_LOCK(&outbox->lock);

    note_outcome(fd, outbox, post(fd, outbox, *message, size));
}

void outbox_clear(int fd)
{
    struct outbox *outbox = outbox_of(fd);
    WITH_LOCK(&outbox->lock);

    empty(outbox);
}
