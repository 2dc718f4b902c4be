#include "common/metrics_socket.h"

#include "common/log.h"
#include "common/pool.h"
#include "common/text.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

enum {
    BACKLOG = 16,
    ACCEPT_RETRY_MS = 100,
};

struct offer {
    int listener;
    metrics_source *source;
};

static int address_of(const char *path, struct sockaddr_un *out)
{
    *out = (struct sockaddr_un){.sun_family = AF_UNIX};
    return text_format(out->sun_path, sizeof out->sun_path, "%s", path);
}

static int listen_at(const char *path)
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

    const int listener = fd;
    fd = -1;
    return listener;
}

int metrics_socket_listen(void)
{
    const char *path = getenv("RTNFS_METRICS");
    int listener = path ? listen_at(path) : -ENOENT;

    if (path && listener < 0)
        log_warning("cannot offer metrics at %s: %s; check that path and its disk, and restart",
                    path, strerror(-listener));
    return listener;
}

static void *serve(void *argument)
{
    const struct offer *offer = argument;

    for (;;) {
        AUTO_CLOSE int connection = accept4(offer->listener, NULL, NULL, SOCK_CLOEXEC);
        AUTO_FREE char *text = connection < 0 ? NULL : metrics_text(offer->source, NULL);

        if (text)
            send(connection, text, strlen(text), MSG_DONTWAIT | MSG_NOSIGNAL);
        else
            poll(NULL, 0, ACCEPT_RETRY_MS);
    }
    return NULL;
}

void metrics_socket_serve(int listener, metrics_source *source)
{
    static struct offer offer;
    pthread_t thread;

    if (listener < 0)
        return;
    offer = (struct offer){listener, source};
    if (thread_start(&thread, serve, &offer) == 0) {
        pthread_detach(thread);
        return;
    }
    close(listener);
    log_warning("cannot offer metrics, for lack of a thread; restart the server");
}

int metrics_socket_ask(const char *path, int timeout_ms, char **out)
{
    AUTO_FREE char *text = malloc(METRICS_BYTES_MAX + 1);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct sockaddr_un address;

    if (!text || fd < 0)
        return text ? -errno : -ENOMEM;
    TRY(address_of(path, &address));
    if (connect(fd, &address, sizeof address))
        return errno == EAGAIN ? -ETIMEDOUT : -errno;
    if (TEMP_FAILURE_RETRY(poll(&(struct pollfd){fd, POLLIN, 0}, 1, timeout_ms)) == 0)
        return -ETIMEDOUT;

    const ssize_t size = recv(fd, text, METRICS_BYTES_MAX, MSG_TRUNC);
    if (size <= 0 || size > METRICS_BYTES_MAX)
        return size <= 0 ? -ECONNRESET : -EMSGSIZE;
    text[size] = '\0';
    *out = TAKE(text);
    return 0;
}
