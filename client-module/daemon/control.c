#include "client-module/daemon/control.h"

#include "common/clock.h"
#include "common/pool.h"
#include "common/text.h"

#include <inttypes.h>
#include <poll.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>
#include <sys/un.h>

/*
 * The name ends in the daemon's start time. So another user cannot claim it in advance, and a
 * daemon that is still leaving does not block the next mount to get its device number.
 */
#define NAME_PREFIX "rtnfs/%u:%u/"

enum {
    SLOW_CALLS_MAX = 128,
    SEARCHES_MAX = 3,
    REPLY_BYTES_MAX = 128 * 1024,
    REQUEST_WAIT_MS = 1000,
    ACCEPT_RETRY_MS = 100,
};

enum slow_call_kind {
    SLOW_CALL_SYNC,
    SLOW_CALL_POLICY,
    SLOW_CALL_TASK,
    SLOW_CALL_LOCK,
    SLOW_CALL_UNLOCK,
    SLOW_CALL_CONFLICTS,
    SLOW_CALL_KINDS
};

/* Requests that wait for the server. Each kind has threads of its own, so none holds up another. */
static const struct {
    const char *prefix;
    unsigned threads;
} kinds[SLOW_CALL_KINDS] = {
    [SLOW_CALL_SYNC] = {CONTROL_SYNC, 1},     [SLOW_CALL_POLICY] = {CONTROL_POLICY, 1},
    [SLOW_CALL_TASK] = {CONTROL_TASK, 4},     [SLOW_CALL_LOCK] = {CONTROL_LOCK, 1},
    [SLOW_CALL_UNLOCK] = {CONTROL_UNLOCK, 1}, [SLOW_CALL_CONFLICTS] = {CONTROL_CONFLICTS, 1},
};

struct control {
    int listener;
    pthread_t thread;
    struct control_handlers handlers;
    struct pool *pools[SLOW_CALL_KINDS]; /* each is made by the thread, when first needed */
    atomic_uint lengths[SLOW_CALL_KINDS];
    atomic_bool closing;
};

struct slow_call {
    struct job job;
    struct control *control;
    enum slow_call_kind kind;
    int connection;
    char argument[];
};

DEFINE_AUTO(FILE, fclose)

static socklen_t address_of(dev_t device, uint64_t started, struct sockaddr_un *out)
{
    *out = (struct sockaddr_un){.sun_family = AF_UNIX};
    return offsetof(struct sockaddr_un, sun_path) + 1 +
           snprintf(out->sun_path + 1, sizeof out->sun_path - 1, NAME_PREFIX "%" PRIu64,
                    major(device), minor(device), started);
}

static struct ucred peer_of(int connection)
{
    struct ucred peer;
    socklen_t size = sizeof peer;

    if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size))
        return (struct ucred){.uid = (uid_t)-1};
    return peer;
}

static bool peer_is_trusted(int connection, uid_t owner)
{
    uid_t uid = peer_of(connection).uid;

    return uid == owner || uid == 0;
}

ssize_t control_read(int connection, int timeout_ms, void *buffer, size_t capacity)
{
    struct pollfd wanted = {.fd = connection, .events = POLLIN};

    if (TEMP_FAILURE_RETRY(poll(&wanted, 1, timeout_ms)) == 0)
        return -ETIMEDOUT;

    ssize_t size = recv(connection, buffer, capacity, MSG_DONTWAIT);
    return size > 0 ? size : -ESRCH;
}

/* Takes the reply. A caller that has left is no fault of the daemon's. */
static void answer(int connection, json_t *reply)
{
    AUTO_FREE char *text = json_dumps(reply, JSON_COMPACT);

    json_decref(reply);
    if (text)
        send(connection, text, strlen(text), MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void answer_errno(int connection, int result)
{
    answer(connection, json_pack("{si}", "errno", -result));
}

static void answer_fault(int connection, int result, const struct fault *fault)
{
    json_t *text = result < 0 && fault->kind != FAULT_NONE ? json_string(fault->text) : NULL;

    if (text)
        answer(connection, json_pack("{so si}", "fault", text, "exit", (int)fault->kind));
    else
        answer_errno(connection, result);
}

static void run_slow_call(struct job *job)
{
    AUTO_FREE struct slow_call *call = (struct slow_call *)job;
    AUTO_CLOSE int connection = call->connection;
    const struct control_handlers *handlers = &call->control->handlers;
    struct span argument = span_of_text(call->argument);
    struct fault fault = {0};

    if (call->kind == SLOW_CALL_SYNC)
        answer_errno(connection, handlers->sync(handlers->context));
    else if (call->kind == SLOW_CALL_POLICY)
        answer(connection, handlers->policy(handlers->context, argument));
    else if (call->kind == SLOW_CALL_CONFLICTS)
        answer(connection, handlers->conflicts(handlers->context, argument));
    else if (call->kind == SLOW_CALL_TASK)
        handlers->task(handlers->context, argument, connection, &call->control->closing);
    else if (call->kind == SLOW_CALL_LOCK)
        answer_fault(connection, handlers->lock(handlers->context, &fault), &fault);
    else
        answer_fault(connection,
                     handlers->unlock(handlers->context, connection,
                                      strcmp(call->argument, CONTROL_AFRESH) == 0, &fault),
                     &fault);
    thread_wipe_stack();
    call->control->lengths[call->kind]--;
}

/* On another thread, so that status still answers while this waits for the server. */
static int start_slow_call(struct control *control, int connection, const char *request)
{
    const struct control_handlers *handlers = &control->handlers;
    const bool offered[SLOW_CALL_KINDS] = {handlers->sync, handlers->policy, handlers->task,
                                           handlers->lock, handlers->unlock, handlers->conflicts};
    enum slow_call_kind kind = 0;
    struct slow_call *call;

    while (kind < SLOW_CALL_KINDS &&
           strncmp(request, kinds[kind].prefix, strlen(kinds[kind].prefix)) != 0)
        kind++;
    if (kind == SLOW_CALL_KINDS || !offered[kind])
        return -EOPNOTSUPP;
    if (!control->pools[kind])
        TRY(pool_new(kinds[kind].threads, &control->pools[kind]));
    request += strlen(kinds[kind].prefix);

    const size_t size = strlen(request) + 1;
    call = control->lengths[kind] < SLOW_CALLS_MAX ? malloc(sizeof *call + size) : NULL;
    if (!call)
        return -EAGAIN;
    *call = (struct slow_call){{.run = run_slow_call}, control, kind, connection};
    memcpy(call->argument, request, size);
    control->lengths[kind]++;
    pool_submit(control->pools[kind], &call->job);
    return 0;
}

static void serve_one(struct control *control, int accepted)
{
    AUTO_CLOSE int connection = accepted;
    char request[CONTROL_REQUEST_BYTES_MAX + 1] = "";
    int result;

    if (!peer_is_trusted(connection, geteuid()) ||
        !control->handlers.is_attached(control->handlers.context) ||
        control_read(connection, REQUEST_WAIT_MS, request, CONTROL_REQUEST_BYTES_MAX) < 0)
        return;
    if (strcmp(request, CONTROL_STATUS) == 0) {
        answer(connection, control->handlers.status(control->handlers.context));
        return;
    }
    if (strcmp(request, CONTROL_METRICS) == 0) {
        answer(connection, control->handlers.metrics(control->handlers.context));
        return;
    }
    if (strcmp(request, CONTROL_SHARE) == 0) {
        answer(connection, control->handlers.share(control->handlers.context));
        return;
    }
    result = start_slow_call(control, connection, request);
    if (result < 0)
        answer_errno(connection, result);
    else
        connection = -1;
}

static void *serve(void *argument)
{
    struct control *control = argument;

    for (;;) {
        int connection = accept4(control->listener, NULL, NULL, SOCK_CLOEXEC);

        if (connection >= 0)
            serve_one(control, connection);
        else if (errno == EINVAL) /* control_free has shut the listener down */
            return NULL;
        else
            poll(NULL, 0, ACCEPT_RETRY_MS);
    }
}

int control_new(dev_t device, struct control_handlers handlers, struct control **out)
{
    AUTO_FREE struct control *control = calloc(1, sizeof *control);
    AUTO_CLOSE int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    struct sockaddr_un address;
    socklen_t size = address_of(device, clock_now_ns(), &address);

    if (!control)
        return -ENOMEM;
    if (listener < 0 || bind(listener, &address, size) || listen(listener, SOMAXCONN))
        return -errno;
    control->listener = listener;
    control->handlers = handlers;
    TRY(thread_start(&control->thread, serve, control));
    listener = -1;
    *out = TAKE(control);
    return 0;
}

void control_free(struct control *control)
{
    control->closing = true;
    shutdown(control->listener, SHUT_RDWR);
    pthread_join(control->thread, NULL);
    close(control->listener);
    for (size_t i = 0; i < SLOW_CALL_KINDS; i++)
        if (control->pools[i])
            pool_free(control->pools[i]);
    free(control);
}

static int connect_to(const struct mount_entry *mount, uint64_t started)
{
    int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct sockaddr_un address;
    socklen_t size = address_of(mount->device, started, &address);

    if (connection >= 0 &&
        (connect(connection, &address, size) || !peer_is_trusted(connection, mount->owner))) {
        close(connection);
        return -ESRCH;
    }
    return connection;
}

/* Connects to the newest socket that has the mount's name and its owner. */
static int find_daemon(const struct mount_entry *mount)
{
    AUTO(fclose) FILE *sockets = fopen("/proc/net/unix", "re");
    char prefix[64];
    char line[512];
    uint64_t newest = 0;
    int found = -ESRCH;

    if (!sockets)
        return -errno;
    TRY(text_format(prefix, sizeof prefix, " @" NAME_PREFIX, major(mount->device),
                    minor(mount->device)));
    while (fgets(line, sizeof line, sockets)) {
        const char *name = strstr(line, prefix);
        uint64_t started = name ? strtoull(name + strlen(prefix), NULL, 10) : 0;
        int connection = started > newest ? connect_to(mount, started) : -1;

        if (connection >= 0) {
            close_scoped(&found);
            found = connection;
            newest = started;
        }
    }
    return found;
}

int control_send(const struct mount_entry *mount, const char *request)
{
    int connection = -ESRCH;

    /* The kernel's list can skip a socket when others close while it is being read. */
    for (int i = 0; i < SEARCHES_MAX && connection == -ESRCH; i++)
        connection = find_daemon(mount);
    if (connection >= 0 && send(connection, request, strlen(request), MSG_NOSIGNAL) < 0) {
        close(connection);
        return -ESRCH;
    }
    return connection;
}

pid_t control_peer(int connection)
{
    return peer_of(connection).pid;
}

int control_receive(int connection, int timeout_ms, json_t **reply)
{
    AUTO_FREE char *text = malloc(REPLY_BYTES_MAX);
    ssize_t size = text ? control_read(connection, timeout_ms, text, REPLY_BYTES_MAX) : -ENOMEM;

    if (size < 0)
        return (int)size;
    *reply = json_loadb(text, size, 0, NULL);
    return *reply ? 0 : -EBADMSG;
}

int control_ask(const struct mount_entry *mount, const char *request, int timeout_ms,
                json_t **reply, struct fault *fault)
{
    AUTO_CLOSE int connection = control_send(mount, request);
    int result = connection < 0 ? connection : control_receive(connection, timeout_ms, reply);

    if (result == -ESRCH)
        return FAIL(fault, FAULT_OTHER,
                    "the daemon of '%.500s' has died, or is in another network namespace; run "
                    "'rtnfs unmount' on it, and mount again",
                    mount->path);
    if (result == -ETIMEDOUT)
        return FAIL(fault, FAULT_OTHER,
                    "the daemon of '%.500s', process %d, does not answer; resume it if it is "
                    "stopped, or use 'rtnfs unmount --force'",
                    mount->path, control_peer(connection));
    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "cannot ask the daemon of '%.500s': %s; try again",
                    mount->path, strerror(-result));
    return 0;
}

int control_status(const struct mount_entry *mount, json_t **reply, struct fault *fault)
{
    return control_ask(mount, CONTROL_STATUS, CONTROL_PATIENCE_MS, reply, fault);
}
