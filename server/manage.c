#include "server/manage.h"

#include "common/local_socket.h"
#include "common/text.h"
#include "server/folder.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>

enum {
    START_PATIENCE_MS = 10000, /* for a Ganesha that has its log, and does not answer yet */
    RETRY_MS = 50,
};

int volume_list_add(struct volume_list *list, const struct volume_usage *volume)
{
    struct volume_usage *items = reallocarray(list->items, list->count + 1, sizeof *items);

    if (!items)
        return -ENOMEM;
    list->items = items;
    items[list->count++] = *volume;
    return 0;
}

void volume_list_clear(struct volume_list *list)
{
    free(list->items);
    *list = (struct volume_list){0};
}

/* -ENOTCONN if nothing serves there. */
static int exchange(const struct manage_request *request, int timeout_ms, struct volume_list *list,
                    struct writer *value)
{
    AUTO_CLOSE int fd =
        local_socket_connect(folder_is_shared() ? MANAGE_FOLDER_ON_CEPH "/" MANAGE_SOCKET_NAME
                                                : "journal/" MANAGE_SOCKET_NAME);
    uint8_t bytes[MANAGE_MESSAGE_BYTES_MAX];
    struct writer message = writer_of(bytes, sizeof bytes);

    TRY(fd == -ENOENT || fd == -ECONNREFUSED ? -ENOTCONN : fd);
    manage_request_encode(&message, request);
    if (send(fd, message.data, message.size, MSG_NOSIGNAL) < 0)
        return -errno;
    for (;;) {
        const int size = local_socket_receive(fd, bytes, sizeof bytes, timeout_ms);
        struct span answer = {0};
        struct volume_usage volume;

        TRY(size);
        const int result = manage_answer_decode(span_of(bytes, size), &volume, &answer);

        if (value)
            writer_copy(value, answer.data, answer.size);
        if (result <= 0)
            return result;
        TRY(list ? volume_list_add(list, &volume) : -EBADMSG);
    }
}

int manage_glance(int timeout_ms, struct volume_list *out)
{
    return exchange(&(struct manage_request){.kind = MANAGE_LIST_KNOWN}, timeout_ms, out, NULL);
}

int manage_call(const struct manage_request *request, struct writer *value)
{
    return exchange(request, -1, NULL, value);
}

/* FSAL_RTP has the log's folder locked for as long as it runs. */
static bool exclude(int *exclusion)
{
    if (*exclusion < 0)
        *exclusion = open("journal", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return *exclusion < 0 ? errno == ENOENT : flock(*exclusion, LOCK_EX | LOCK_NB) == 0;
}

int manage_ask(enum manage_kind kind, const char *name, struct volume_list *list, int *exclusion,
               struct fault *fault)
{
    struct manage_request request = {.kind = kind};
    int result;

    TRY(text_format(request.volume, sizeof request.volume, "%s", name ? name : ""));
    for (int waited_ms = 0; (result = exchange(&request, -1, list, NULL)) == -ENOTCONN;
         waited_ms += RETRY_MS) {
        if (exclude(exclusion))
            return 0;
        if (waited_ms >= START_PATIENCE_MS)
            return FAIL(fault, FAULT_UNREACHABLE,
                        "Ganesha runs, but does not answer on its control socket; if it has "
                        "finished starting, see its log and restart it");
        poll(NULL, 0, RETRY_MS);
    }
    if (result == -ETIMEDOUT)
        return FAIL(fault, FAULT_UNREACHABLE,
                    "Ganesha is busy, perhaps with counting a volume; try again later");
    if (result == -ECONNRESET || result == -ECANCELED || result == -EPIPE)
        return FAIL(fault, FAULT_UNREACHABLE,
                    "Ganesha ended before it had finished; run this command again");
    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "Ganesha could not do it: %s; see its log, and try again",
                    strerror(-result));
    return 1;
}
