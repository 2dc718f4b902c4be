#include "exporter/exporter.h"

#include "common/files.h"
#include "common/log.h"
#include "common/program.h"
#include "common/text.h"
#include "exporter/exposition.h"
#include "exporter/http.h"

#include <netdb.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

enum {
    SEND_TIMEOUT_S = 10
};

DEFINE_AUTO(struct addrinfo, freeaddrinfo)

struct watched {
    exporter_gather *gather;
    void *context;
};

void exporter_note(bool *is_down, const struct fault *why)
{
    if (why && !*is_down)
        log_warning("%s", why->text);
    *is_down = why != NULL;
}

static char *gather_text(struct watched watched)
{
    SCOPED(exposition_clear) struct exposition exposition = {0};

    return watched.gather(watched.context, &exposition) < 0 ? NULL : exposition_text(&exposition);
}

static int parse_address(const char *text, struct addrinfo **out)
{
    const struct addrinfo hints = {.ai_family = *text == '[' ? AF_INET6 : AF_INET,
                                   .ai_socktype = SOCK_STREAM,
                                   .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV};
    const char *colon = strrchr(text, ':');
    const int bracket = *text == '[';
    char host[NI_MAXHOST];
    uint64_t port;

    if (!colon || (bracket && colon[-1] != ']'))
        return -EINVAL;
    TRY(text_number(colon + 1, 1, UINT16_MAX, &port));
    TRY(text_format(host, sizeof host, "%.*s", (int)(colon - text) - 2 * bracket, text + bracket));
    return getaddrinfo(host, colon + 1, &hints, out) ? -EINVAL : 0;
}

static int listen_on(const char *text, int *out, struct fault *fault)
{
    AUTO(freeaddrinfo) struct addrinfo *address = NULL;

    if (parse_address(text, &address) < 0)
        return FAIL(fault, FAULT_USAGE,
                    "cannot listen on '%.200s'; give a numeric address and a port, such as "
                    "127.0.0.1:9749, [::1]:9749, or 0.0.0.0:9749 for all",
                    text);
    *out = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (*out < 0 || setsockopt(*out, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
        bind(*out, address->ai_addr, address->ai_addrlen) || listen(*out, SOMAXCONN))
        return FAIL(fault, FAULT_OTHER,
                    "cannot listen on %.200s: %s; choose another address or port", text,
                    strerror(errno));
    return 0;
}

static int spawn(char *program, int listener, int channel, pid_t *out)
{
    posix_spawn_file_actions_t actions;
    int error;

    TRY(-posix_spawn_file_actions_init(&actions));
    if (posix_spawn_file_actions_adddup2(&actions, listener, HTTP_LISTENER_FD) ||
        posix_spawn_file_actions_adddup2(&actions, channel, HTTP_CHANNEL_FD) ||
        posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1))
        error = ENOMEM;
    else
        error = posix_spawn(out, program, &actions, NULL, (char *[]){program, NULL}, environ);
    posix_spawn_file_actions_destroy(&actions);
    return -error;
}

/* Only the child keeps the port. */
static int start_http(const char *address, int *channel, pid_t *child, struct fault *fault)
{
    const struct timeval patience = {.tv_sec = SEND_TIMEOUT_S};
    AUTO_CLOSE int listener = -1;
    char program[PATH_MAX];
    int ends[2] = {-1, -1};

    TRY(listen_on(address, &listener, fault));
    TRY(installed_find("rtnfs-http", "../exporter", program, fault));
    int result = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) ? -errno : 0;
    *channel = ends[0];
    if (result == 0) {
        setsockopt(*channel, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
        result = spawn(program, listener, ends[1], child);
        close(ends[1]);
    }
    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "cannot run %.500s: %s; install rtnfs again", program,
                    strerror(-result));
    return 0;
}

static int answer(int channel, struct watched watched)
{
    char request;

    if (read(channel, &request, 1) != 1)
        return -EPIPE;

    AUTO_FREE char *text = gather_text(watched);
    const uint64_t size = text ? strlen(text) : 0;
    TRY(fd_write_all(channel, span_of(&size, sizeof size)));
    return fd_write_all(channel, span_of(text, size));
}

/* Returns zero on a signal. */
static int answer_all(int signals, int channel, struct watched watched)
{
    for (;;) {
        struct pollfd watches[] = {{signals, POLLIN, 0}, {channel, POLLIN, 0}};

        if (TEMP_FAILURE_RETRY(poll(watches, COUNT_OF(watches), -1)) < 0)
            return -errno;
        if (watches[0].revents)
            return 0;
        TRY(answer(channel, watched));
    }
}

/* The child inherits the mask, so a signal to both ends them in order. */
static int hold_endings(void)
{
    sigset_t endings;

    sigemptyset(&endings);
    sigaddset(&endings, SIGINT);
    sigaddset(&endings, SIGHUP);
    sigaddset(&endings, SIGTERM);
    sigprocmask(SIG_BLOCK, &endings, NULL);
    (void)signal(SIGPIPE, SIG_IGN);
    return signalfd(-1, &endings, SFD_CLOEXEC);
}

static int serve(const char *address, struct watched watched, struct fault *fault)
{
    AUTO_CLOSE int signals = hold_endings();
    AUTO_CLOSE int channel = -1;
    pid_t child = 0;

    if (signals < 0)
        return -errno;
    TRY(start_http(address, &channel, &child, fault));
    log_info("serving http://%s/metrics", address);

    const int result = answer_all(signals, channel, watched);
    shutdown(channel, SHUT_RDWR);
    if (result < 0)
        kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "the process that serves HTTP has ended; start this again");
    return 0;
}

int exporter_run(const char *address, exporter_gather *gather, void *context, struct fault *fault)
{
    const struct watched watched = {gather, context};

    if (address)
        return serve(address, watched, fault);

    AUTO_FREE char *text = gather_text(watched);
    if (!text)
        return FAIL(fault, FAULT_OTHER, "cannot gather the metrics; free some memory");
    (void)fputs(text, stdout);
    return 0;
}
