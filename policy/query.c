#include "policy/query.h"

#include "common/text.h"
#include "rpcsec_gss/message.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

enum {
    REQUEST_BYTES_MAX = 1024,
    PATIENCE_S = 5,
};

struct reply {
    uint8_t *data;
    struct reader rest; /* after the status */
};

static void reply_clear(struct reply *reply)
{
    free(reply->data);
}

int query_connect(const char *folder, const char *name, int type)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    AUTO_CLOSE int near = -1;

    /* An address is too short for some folders' paths. */
    if (text_format(address.sun_path, sizeof address.sun_path, "%s/%s", folder, name) < 0) {
        near = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (near < 0)
            return -errno;
        TRY(text_format(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s", near,
                        name));
    }
    int fd = socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    int result = fd < 0 || connect(fd, &address, sizeof address) ? -errno : fd;

    if (result < 0)
        close_scoped(&fd);
    return result;
}

static struct writer begin(uint8_t buffer[REQUEST_BYTES_MAX], enum query query)
{
    struct writer out = writer_of(buffer, REQUEST_BYTES_MAX);

    writer_u32(&out, 0); /* for the record mark */
    writer_u8(&out, query);
    return out;
}

static struct writer begin_about(uint8_t buffer[REQUEST_BYTES_MAX], enum query query,
                                 const struct file_identity *file, const char *principal)
{
    struct writer out = begin(buffer, query);

    identity_encode(&out, file);
    writer_name(&out, principal);
    return out;
}

/* A new socket's buffer always has room for one request. */
static int post(int fd, const struct writer *request)
{
    struct writer mark = writer_of(request->data, sizeof(uint32_t));

    TRY(fd);
    TRY(writer_end(request));
    writer_u32(&mark, LAST_FRAGMENT | (request->size - sizeof(uint32_t)));
    return send(fd, request->data, request->size, MSG_NOSIGNAL) == (ssize_t)request->size ? 0
                                                                                          : -EPIPE;
}

static int receive(int fd, void *buffer, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = TEMP_FAILURE_RETRY(recv(fd, (uint8_t *)buffer + done, size - done, 0));

        if (got <= 0)
            return got < 0 && errno == EAGAIN ? -ETIMEDOUT : -ECONNRESET;
        done += got;
    }
    return 0;
}

static int ask(const char *folder, const struct writer *request, struct reply *out)
{
    AUTO_CLOSE int fd = query_connect(folder, POLICY_QUERIES, SOCK_STREAM);
    const struct timeval patience = {.tv_sec = PATIENCE_S};
    uint32_t size;
    uint8_t failed;

    TRY(post(fd, request));
    if (fcntl(fd, F_SETFL, 0) ||
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience))
        return -EIO;
    TRY(receive(fd, &size, sizeof size));
    size = ntohl(size) & ~LAST_FRAGMENT;
    if (!size || size > QUERY_REPLY_BYTES_MAX)
        return -EBADMSG;
    out->data = malloc(size);
    if (!out->data)
        return -ENOMEM;
    TRY(receive(fd, out->data, size));
    out->rest = reader_of(span_of(out->data, size));
    TRY(reader_u8(&out->rest, &failed));
    return failed ? -EIO : 0;
}

int query_rights(const char *folder, const struct file_identity *file, const char *principal,
                 struct rights **out)
{
    SCOPED(reply_clear) struct reply reply = {0};
    uint8_t buffer[REQUEST_BYTES_MAX];
    struct writer request = begin_about(buffer, QUERY_RIGHTS, file, principal);

    TRY(ask(folder, &request, &reply));
    return rights_decode(reply.rest.rest, out);
}

void query_report_denial(const char *folder, const struct file_identity *file,
                         const char *principal, const char *action, uint64_t block)
{
    AUTO_CLOSE int fd = query_connect(folder, POLICY_QUERIES, SOCK_STREAM);
    uint8_t buffer[REQUEST_BYTES_MAX];
    struct writer request = begin_about(buffer, QUERY_DENIED, file, principal);

    writer_name(&request, action);
    writer_u64(&request, block);
    (void)post(fd, &request);
}

int query_inherit(const char *folder, const struct file_identity *file, const char *principal,
                  const struct file_identity *heir)
{
    SCOPED(reply_clear) struct reply reply = {0};
    uint8_t buffer[REQUEST_BYTES_MAX];
    struct writer request = begin_about(buffer, QUERY_INHERIT, file, principal);
    uint8_t allowed;

    identity_encode(&request, heir);
    TRY(ask(folder, &request, &reply));
    TRY(reader_u8(&reply.rest, &allowed));
    return allowed ? 0 : -EACCES;
}

static struct writer begin_adopting(uint8_t buffer[REQUEST_BYTES_MAX], enum query query,
                                    const struct adopting *adopting)
{
    struct writer out = begin(buffer, query);

    writer_copy(&out, adopting->volume_id, VOLUME_ID_BYTES);
    writer_name(&out, adopting->leaver);
    writer_name(&out, adopting->adopter);
    return out;
}

int query_note_adoption(const char *folder, const struct adopting *adopting, const char *caller)
{
    SCOPED(reply_clear) struct reply reply = {0};
    uint8_t buffer[REQUEST_BYTES_MAX];
    struct writer request = begin_adopting(buffer, QUERY_NOTE_ADOPTION, adopting);

    writer_name(&request, caller);
    return ask(folder, &request, &reply);
}

int query_note_file(const char *folder, const struct file_identity *file)
{
    SCOPED(reply_clear) struct reply reply = {0};
    uint8_t buffer[REQUEST_BYTES_MAX];
    struct writer request = begin(buffer, QUERY_NOTE_FILE);

    identity_encode(&request, file);
    return ask(folder, &request, &reply);
}

int query_take_groups(const char *folder, const struct adopting *adopting, bool has_made_any,
                      struct writer *out)
{
    SCOPED(reply_clear) struct reply reply = {0};
    uint8_t buffer[REQUEST_BYTES_MAX];
    struct writer request = begin_adopting(buffer, QUERY_TAKE_GROUPS, adopting);

    writer_u8(&request, has_made_any);
    TRY(ask(folder, &request, &reply));
    writer_copy(out, reply.rest.rest.data, reply.rest.rest.size);
    return 0;
}

int query_note_removal(const char *folder, const struct file_identity *file, const char *principal,
                       struct span token)
{
    SCOPED(reply_clear) struct reply reply = {0};
    uint8_t buffer[REQUEST_BYTES_MAX];
    struct writer request = begin_about(buffer, QUERY_NOTE_REMOVAL, file, principal);

    writer_opaque(&request, token);
    return ask(folder, &request, &reply);
}

int query_list_removals(const char *folder, removal_visitor *visit, void *argument)
{
    SCOPED(reply_clear) struct reply reply = {0};
    uint8_t buffer[REQUEST_BYTES_MAX];
    struct writer request = begin(buffer, QUERY_LIST_REMOVALS);
    int count = 0;

    TRY(ask(folder, &request, &reply));
    for (; reply.rest.rest.size && count < QUERY_REMOVALS_MAX; count++) {
        struct pending_removal removal;

        TRY(reader_copy(&reply.rest, &removal.key, sizeof removal.key));
        TRY(reader_opaque(&reply.rest, QUERY_TOKEN_BYTES_MAX, &removal.token));
        visit(&removal, argument);
    }
    return count;
}

int query_resolve_removal(const char *folder, const struct pending_removal *removal, bool gone)
{
    SCOPED(reply_clear) struct reply reply = {0};
    uint8_t buffer[REQUEST_BYTES_MAX];
    struct writer request = begin(buffer, gone ? QUERY_END : QUERY_SPARE);

    writer_copy(&request, &removal->key, sizeof removal->key);
    writer_opaque(&request, removal->token);
    return ask(folder, &request, &reply);
}
