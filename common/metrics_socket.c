#include "common/metrics_socket.h"

#include "common/local_socket.h"
#include "common/log.h"
#include "common/pool.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

enum {
    ACCEPT_RETRY_MS = 100
};

struct offer {
    int listener;
    metrics_source *source;
};

int metrics_socket_listen(void)
{
    const char *path = getenv("RTNFS_METRICS");
    int listener = path ? local_socket_listen(path) : -ENOENT;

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
    AUTO_CLOSE int fd = text ? local_socket_connect(path) : -ENOMEM;

    TRY(fd);
    const int size = local_socket_receive(fd, text, METRICS_BYTES_MAX, timeout_ms);

    TRY(size);
    text[size] = '\0';
    *out = TAKE(text);
    return 0;
}
