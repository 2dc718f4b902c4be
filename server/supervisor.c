#include "server/supervisor.h"

#include "common/clock.h"
#include "common/text.h"

#include <stddef.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

static sigset_t endings(void)
{
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGHUP);
    return signals;
}

sigset_t supervisor_block_signals(void)
{
    sigset_t signals = endings();

    sigaddset(&signals, SIGCHLD);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    return signals;
}

bool supervisor_await_signal(int timeout_ms)
{
    const struct timespec timeout = {timeout_ms / 1000, timeout_ms % 1000 * NS_PER_MS};
    const sigset_t signals = endings();

    return sigtimedwait(&signals, NULL, &timeout) > 0;
}

/* One datagram, as in sd_notify(3). libsystemd would be loaded by every command and mount. */
void supervisor_notify(const char *status)
{
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    AUTO_CLOSE int fd = path ? socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0) : -1;
    char message[128];

    if (fd < 0 || text_format(address.sun_path, sizeof address.sun_path, "%s", path) < 0 ||
        text_format(message, sizeof message, "READY=1\nSTATUS=%s", status) < 0)
        return;
    if (*path == '@')
        address.sun_path[0] = '\0';
    sendto(fd, message, strlen(message), MSG_NOSIGNAL, (const struct sockaddr *)&address,
           offsetof(struct sockaddr_un, sun_path) + strlen(path));
}
