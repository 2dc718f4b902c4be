#include "common/local_socket.h"

#include "common/text.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

enum {
    BACKLOG = 16
};

static int address_of(const char *path, struct sockaddr_un *out)
{
    *out = (struct sockaddr_un){.sun_family = AF_UNIX};
    return text_format(out->sun_path, sizeof out->sun_path, "%s", path);
}

static int take_fd(int *scoped)
{
    const int fd = *scoped;

    *scoped = -1;
    return fd;
}

int local_socket_listen(const char *path)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    struct sockaddr_un address;
    struct stat old;

    if (fd < 0)
        return -errno;
    TRY(address_of(path, &address));
    if (lstat(path, &old) == 0 && S_ISSOCK(old.st_mode))
        unlink(path);
    /* The name takes the socket's mode, which matters since Ganesha clears its umask. */
    if (fchmod(fd, 0600) || bind(fd, &address, sizeof address) || listen(fd, BACKLOG))
        return -errno;
    return take_fd(&fd);
}

int local_socket_connect(const char *path)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct sockaddr_un address;

    if (fd < 0)
        return -errno;
    TRY(address_of(path, &address));
    if (connect(fd, &address, sizeof address))
        return errno == EAGAIN ? -ETIMEDOUT : -errno;
    return take_fd(&fd);
}

int local_socket_receive(int fd, void *buffer, size_t capacity, int timeout_ms)
{
    if (TEMP_FAILURE_RETRY(poll(&(struct pollfd){fd, POLLIN, 0}, 1, timeout_ms)) == 0)
        return -ETIMEDOUT;

    const ssize_t size = recv(fd, buffer, capacity, MSG_TRUNC);
    if (size <= 0)
        return -ECONNRESET;
    return (size_t)size > capacity ? -EMSGSIZE : (int)size;
}
