#include "ganesha-fsal/manage/socket.h"

#include "common/local_socket.h"
#include "common/loop_thread.h"
#include "common/text.h"
#include "ganesha-fsal/manage/volumes.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

enum {
    CALLER_PATIENCE_S = 10,
    ACCEPT_RETRY_MS = 100,
};

struct manager {
    struct rtp_export *export;
    int listener;
    pthread_mutex_t lock; /* only for the thread's pauses */
    struct loop_thread thread;
};

static int send_message(int connection, const struct writer *message)
{
    return send(connection, message->data, message->size, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

static int send_volume(const struct volume_usage *volume, void *connection)
{
    uint8_t bytes[MANAGE_MESSAGE_BYTES_MAX];
    struct writer message = writer_of(bytes, sizeof bytes);

    manage_volume_encode(&message, volume);
    return send_message(*(int *)connection, &message);
}

static void send_result(int connection, int result, struct span value)
{
    uint8_t bytes[MANAGE_MESSAGE_BYTES_MAX];
    struct writer message = writer_of(bytes, sizeof bytes);

    manage_result_encode(&message, MIN(result, 0));
    writer_copy(&message, value.data, value.size);
    (void)send_message(connection, &message);
}

static int perform(const struct manage_request *request, int connection, struct writer *value)
{
    if (request->kind >= MANAGE_HISTORY)
        return volumes_manage_snapshots(request, value);
    if (request->kind == MANAGE_QUOTA)
        return volumes_take_up_quota(request->volume);
    if (request->kind == MANAGE_DETACH)
        return volumes_detach(request->volume);
    return volumes_list(request->kind, send_volume, &connection);
}

static void answer(struct manager *manager, int connection, const struct manage_request *request)
{
    uint8_t bytes[SNAPSHOT_VALUE_BYTES_MAX];
    struct writer value = writer_of(bytes, sizeof bytes);
    struct req_op_context context;

    if (!export_enter(manager->export, &context)) {
        send_result(connection, -ENOTCONN, span_of(NULL, 0));
        return;
    }
    const int result = perform(request, connection, &value);

    send_result(connection, result, writer_span(&value));
    if (result > 0)
        (void)!volumes_list(MANAGE_LIST, NULL, NULL); /* or at the next request */
    release_op_context();
}

static void converse(struct manager *manager, int connection)
{
    const struct timeval patience = {.tv_sec = CALLER_PATIENCE_S};
    uint8_t bytes[MANAGE_MESSAGE_BYTES_MAX];
    struct manage_request request;
    const int size =
        local_socket_receive(connection, bytes, sizeof bytes, CALLER_PATIENCE_S * 1000);

    setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    if (size < 0 || manage_request_decode(span_of(bytes, size), &request) < 0)
        send_result(connection, -EBADMSG, span_of(NULL, 0));
    /* A removal or rollback that was interrupted while it waited must not take effect later. */
    else if (request.kind < MANAGE_DETACH ||
             poll(&(struct pollfd){connection, POLLRDHUP, 0}, 1, 0) == 0)
        answer(manager, connection, &request);
}

static void *serve(void *argument)
{
    struct manager *manager = argument;

    while (!manager->export->is_ending) {
        AUTO_CLOSE int connection = accept4(manager->listener, NULL, NULL, SOCK_CLOEXEC);

        if (connection >= 0) {
            converse(manager, connection);
        } else {
            WITH_LOCK(&manager->lock);

            loop_thread_sleep(&manager->thread, ACCEPT_RETRY_MS);
        }
    }
    return NULL;
}

/* The folder's own path may be too long for a socket's. */
static int listen_in(const char *folder)
{
    AUTO_CLOSE int fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    char path[64];

    if (fd < 0)
        return -errno;
    TRY(text_format(path, sizeof path, "/proc/self/fd/%d/" MANAGE_SOCKET_NAME, fd));
    return local_socket_listen(path);
}

struct manager *manager_start(const char *folder)
{
    AUTO_FREE struct manager *manager = gsh_malloc(sizeof *manager);

    *manager = (struct manager){export_current(), listen_in(folder), PTHREAD_MUTEX_INITIALIZER,
                                LOOP_THREAD_INIT(&manager->lock)};
    const int result = manager->listener < 0 ? manager->listener
                                             : loop_thread_start(&manager->thread, serve, manager);

    if (result == 0)
        return TAKE(manager);
    close_scoped(&manager->listener);
    LogWarn(COMPONENT_FSAL,
            "cannot listen at %s/" MANAGE_SOCKET_NAME ": %s; check its disk and restart, or "
            "`rtnfs server volumes`, `quota` and `remove-volume` will fail",
            folder, strerror(-result));
    return NULL;
}

void manager_stop(struct manager *manager)
{
    if (!manager)
        return;
    manager->export->is_ending = true;
    shutdown(manager->listener, SHUT_RDWR);
    loop_thread_stop(&manager->thread);
    close(manager->listener);
    gsh_free(manager);
}
