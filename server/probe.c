#include "server/probe.h"

#include "common/files.h"
#include "common/text.h"
#include "policy/protocol.h"

#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

enum {
    ANSWER_TIMEOUT_S = 2,
    MESSAGE_MAX = 1024
};

DEFINE_AUTO(struct addrinfo, freeaddrinfo)
DEFINE_AUTO(FILE, fclose)

static bool is_wildcard(const char *address)
{
    return strcmp(address, "0.0.0.0") == 0 || strcmp(address, "::") == 0;
}

/* Returns a socket that is bound to the port or connected to it, or a negative errno. */
static int open_socket(const struct settings *settings, enum port_offset offset, int type,
                       bool bound)
{
    const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV,
                                   .ai_socktype = type};
    const struct timeval timeout = {.tv_sec = ANSWER_TIMEOUT_S};
    const int reuse = type == SOCK_STREAM; /* as the daemons do, to ignore TIME_WAIT */
    AUTO(freeaddrinfo) struct addrinfo *address = NULL;
    char port[8];
    int fd;
    int error;

    TRY(text_format(port, sizeof port, "%u", settings->port + offset));
    if (getaddrinfo(settings->listen, port, &hints, &address))
        return -EADDRNOTAVAIL;
    fd = socket(address->ai_family, type | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &reuse, sizeof reuse);
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    /* Linux connects a wildcard address to loopback. */
    if ((bound ? bind : connect)(fd, address->ai_addr, address->ai_addrlen) == 0)
        return fd;
    error = errno;
    close(fd);
    return -error;
}

int probe_port_free(const struct folder *folder, enum port_offset offset, struct fault *fault)
{
    const struct settings *settings = &folder->settings;
    AUTO_CLOSE int tcp = open_socket(settings, offset, SOCK_STREAM, true);
    AUTO_CLOSE int udp = -1;
    int result = tcp;

    if (tcp >= 0 && offset == PORT_KDC)
        result = udp = open_socket(settings, offset, SOCK_DGRAM, true);
    if (result == -EADDRINUSE)
        return FAIL(fault, FAULT_OTHER,
                    "port %u on %s is in use; stop what listens there%s, or change the port in "
                    "%s/" SETTINGS_FILE,
                    settings->port + offset, settings->listen,
                    settings->port + offset == settings_default().port
                        ? " (Debian's own server goes with `systemctl disable --now nfs-ganesha`)"
                        : "",
                    folder->path);
    if (result < 0)
        return FAIL(fault, FAULT_OTHER,
                    "cannot listen on %s: %s; put an address of this machine in %s/" SETTINGS_FILE,
                    settings->listen, strerror(-result), folder->path);
    return 0;
}

/* A row of /proc/net/tcp has "ADDRESS:PORT PEER:PORT STATE" in hex, and state 0A is LISTEN. */
static bool listens_everywhere(const char *table, const char *any, unsigned port)
{
    AUTO(fclose) FILE *file = fopen(table, "re");
    char wanted[128];
    char row[512];

    if (!file || text_format(wanted, sizeof wanted, " %s:%04X %s:0000 0A ", any, port, any) < 0)
        return false;
    while (fgets(row, sizeof row, file))
        if (strstr(row, wanted))
            return true;
    return false;
}

int probe_bound_address(const struct folder *folder, enum port_offset offset, struct fault *fault)
{
    const struct settings *settings = &folder->settings;
    unsigned port = settings->port + offset;

    if (!is_wildcard(settings->listen) &&
        (listens_everywhere("/proc/net/tcp", "00000000", port) ||
         listens_everywhere("/proc/net/tcp6", "00000000000000000000000000000000", port)))
        return FAIL(fault, FAULT_OTHER,
                    "port %u is open on every address, not on %s alone; stop the server, and set "
                    "listen = 0.0.0.0 in %s/" SETTINGS_FILE " only if that is acceptable",
                    port, settings->listen, folder->path);
    return 0;
}

/* RPC and Kerberos both put a 32-bit length before a message. RPC sets its top bit. */
static int exchange(const struct folder *folder, enum port_offset offset, struct span request,
                    uint8_t reply[MESSAGE_MAX], struct reader *out)
{
    AUTO_CLOSE int fd = open_socket(&folder->settings, offset, SOCK_STREAM, false);
    struct reader prefix = reader_of(span_of(reply, 4));
    uint32_t size;

    if (fd < 0 || send(fd, request.data, request.size, MSG_NOSIGNAL) != (ssize_t)request.size ||
        recv(fd, reply, 4, MSG_WAITALL) != 4 || reader_u32(&prefix, &size) < 0)
        return -EAGAIN;
    size &= INT32_MAX;
    if (size > MESSAGE_MAX || recv(fd, reply, size, MSG_WAITALL) != size)
        return -EAGAIN;
    *out = reader_of(span_of(reply, size));
    return 0;
}

/* A KDC must answer a length with the reserved bit set by a KRB-ERROR (RFC 4120, 7.2.2). */
int probe_kdc(const struct folder *folder, struct fault *fault)
{
    static const uint8_t reserved_length[] = {0x80, 0, 0, 0};
    enum {
        KRB_ERROR_TAG = 0x7e
    };
    uint8_t reply[MESSAGE_MAX];
    struct reader in;
    uint8_t tag;

    (void)fault;
    TRY(exchange(folder, PORT_KDC, span_of(reserved_length, sizeof reserved_length), reply, &in));
    return reader_u8(&in, &tag) == 0 && tag == KRB_ERROR_TAG ? 0 : -EAGAIN;
}

/* A call with no credential is refused, but only by a service that has opened its database. */
int probe_policy(const struct folder *folder, struct fault *fault)
{
    const uint32_t call[11] = {0x80000000 | 40, 1, 0, 2, POLICY_PROGRAM, POLICY_VERSION};
    uint8_t buffer[MESSAGE_MAX];
    struct writer out = writer_of(buffer, sizeof buffer);
    struct reader in;
    uint32_t xid;

    (void)fault;
    for (size_t i = 0; i < COUNT_OF(call); i++)
        writer_u32(&out, call[i]);
    TRY(exchange(folder, PORT_POLICY, writer_span(&out), buffer, &in));
    return reader_u32(&in, &xid) == 0 && xid == call[1] ? 0 : -EAGAIN;
}

enum {
    NFS4_OK = 0,
    OP_PUTROOTFH = 24,
    OP_SECINFO = 33,
    SERVICE_RT_PRIVACY = 5,
};

/* NFSv4.0 needs no session, and SECINFO no credential. Its last word is the last service listed. */
static int ask_secinfo(const struct folder *folder, const char name[5], uint32_t *status,
                       uint32_t *last_word)
{
    const uint32_t call[] = {
        0x80000000 | 72, /* the last fragment, and its size */
        1,
        0,
        2, /* xid, CALL, RPC version */
        100003,
        4,
        1, /* NFS, version, COMPOUND */
        0,
        0,
        0,
        0, /* no credential, no verifier */
        0,
        0,
        2, /* no tag, minor version, operations */
        OP_PUTROOTFH,
        OP_SECINFO,
        5, /* the name follows */
    };
    static const uint8_t accepted[24] = {[3] = 1, [7] = 1}; /* xid, REPLY, and zeros */
    uint8_t buffer[MESSAGE_MAX];
    struct writer out = writer_of(buffer, sizeof buffer);
    struct reader in;
    struct span head;

    for (size_t i = 0; i < COUNT_OF(call); i++)
        writer_u32(&out, call[i]);
    writer_copy(&out, name, 5);
    writer_copy(&out, "\0\0", 3);
    TRY(exchange(folder, PORT_NFS, writer_span(&out), buffer, &in));
    if (reader_span(&in, sizeof accepted, &head) < 0 ||
        !span_equal(head, span_of(accepted, sizeof accepted)) || reader_u32(&in, status) < 0)
        return -EAGAIN;
    while (reader_u32(&in, last_word) == 0)
        continue;
    return 0;
}

/* Ganesha starts, and logs success, even when it could make none of its exports. */
static int probe_export(const struct folder *folder, const char name[5], bool rt_privacy,
                        struct fault *fault)
{
    uint32_t status;
    uint32_t service = 0;

    TRY(ask_secinfo(folder, name, &status, &service));
    if (status != NFS4_OK)
        return FAIL(fault, FAULT_OTHER,
                    "Ganesha does not export /%.5s (NFS status %u); stop the server if its "
                    "settings have changed, or else see %s/log/nfs.log",
                    name, status, folder->path);
    /* The hook lists it once its self-test has passed, and ends Ganesha if that fails. */
    return rt_privacy && service != SERVICE_RT_PRIVACY ? -EAGAIN : 0;
}

int probe_nfs(const struct folder *folder, struct fault *fault)
{
    TRY(probe_export(folder, "rtnfs", true, fault));
    return folder->settings.plain ? probe_export(folder, "plain", false, fault) : 0;
}
