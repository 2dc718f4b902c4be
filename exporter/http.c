/* rtnfs-http: the part of an exporter that faces the network. It has no privilege and no key. */
#include "exporter/http.h"

#include "common/cleanup.h"
#include "common/log.h"

#include <grp.h>
#include <microhttpd.h>
#include <poll.h>
#include <stdbool.h>
#include <string.h>
#include <sys/prctl.h>

#define METRICS_TYPE "text/plain; version=0.0.4; charset=utf-8"

enum {
    NOBODY = 65534,
    CONNECTIONS_MAX = 256,
    CONNECTIONS_PER_ADDRESS = 16,
    IDLE_S = 10,
};

static int give_up_privilege(void)
{
    if (geteuid() == 0 && (setgroups(0, NULL) || setresgid(NOBODY, NOBODY, NOBODY) ||
                           setresuid(NOBODY, NOBODY, NOBODY)))
        return -errno;
#ifdef __SANITIZE_ADDRESS__
    prctl(PR_SET_DUMPABLE, 1); /* or the leak checker could not run */
#endif
    return chdir("/") || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ? -errno : 0;
}

static bool receive(void *out, size_t size)
{
    return recv(HTTP_CHANNEL_FD, out, size, MSG_WAITALL) == (ssize_t)size;
}

/* For the caller to free. NULL on failure. */
static char *ask_for_text(void)
{
    AUTO_FREE char *text = NULL;
    uint64_t size;

    if (send(HTTP_CHANNEL_FD, "?", 1, MSG_NOSIGNAL) == 1 && receive(&size, sizeof size)) {
        if (!size)
            return NULL;
        text = calloc(1, size + 1);
        if (text && receive(text, size))
            return TAKE(text);
    }
    shutdown(HTTP_CHANNEL_FD, SHUT_RDWR); /* it is out of step */
    return NULL;
}

static enum MHD_Result reply(struct MHD_Connection *connection, unsigned status, const char *text)
{
    struct MHD_Response *response =
        MHD_create_response_from_buffer(strlen(text), (void *)text, MHD_RESPMEM_MUST_COPY);
    enum MHD_Result result = MHD_NO;

    if (!response)
        return MHD_NO;
    if (MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                                status == MHD_HTTP_OK ? METRICS_TYPE : "text/plain") &&
        MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD"))
        result = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return result;
}

/* One thread runs this. It answers as soon as the headers are in, so no body is ever read. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *body, size_t *body_size, void **state)
{
    (void)context, (void)version, (void)body, (void)state;
    *body_size = 0;
    if (strcmp(path, "/metrics") != 0)
        return reply(connection, MHD_HTTP_NOT_FOUND, "rtnfs has its metrics at /metrics\n");
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0)
        return reply(connection, MHD_HTTP_METHOD_NOT_ALLOWED, "use GET\n");

    AUTO_FREE char *text = ask_for_text();
    return text ? reply(connection, MHD_HTTP_OK, text)
                : reply(connection, MHD_HTTP_INTERNAL_SERVER_ERROR, "cannot gather the metrics\n");
}

int main(void)
{
    struct pollfd parent = {.fd = HTTP_CHANNEL_FD, .events = POLLRDHUP};
    struct MHD_Daemon *daemon;
    int listening = 0;

    getsockopt(HTTP_LISTENER_FD, SOL_SOCKET, SO_ACCEPTCONN, &listening, &(socklen_t){sizeof(int)});
    if (!listening) {
        log_error("this program is a part of rtnfs; run 'rtnfs metrics MNT --listen ADDR:PORT'");
        return EXIT_FAILURE;
    }

    const int result = give_up_privilege();
    if (result < 0) {
        log_error("cannot become user %d to serve HTTP: %s; allow CAP_SETUID and CAP_SETGID",
                  NOBODY, strerror(-result));
        return EXIT_FAILURE;
    }
    daemon = MHD_start_daemon(MHD_USE_AUTO_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, on_request,
                              NULL, MHD_OPTION_LISTEN_SOCKET, HTTP_LISTENER_FD,
                              MHD_OPTION_CONNECTION_LIMIT, CONNECTIONS_MAX,
                              MHD_OPTION_PER_IP_CONNECTION_LIMIT, CONNECTIONS_PER_ADDRESS,
                              MHD_OPTION_CONNECTION_TIMEOUT, IDLE_S, MHD_OPTION_END);
    if (!daemon) {
        log_error("cannot start serving HTTP; check 'ulimit -a'");
        return EXIT_FAILURE;
    }
    TEMP_FAILURE_RETRY(poll(&parent, 1, -1));
    MHD_stop_daemon(daemon);
    return 0;
}
