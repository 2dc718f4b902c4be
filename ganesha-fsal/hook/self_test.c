#include "ganesha-fsal/compat.h"

#include "common/clock.h"
#include "common/log.h"
#include "ganesha-fsal/hook/self_test.h"
#include "ganesha-fsal/hook/transport/records.h"
#include "rpcsec_gss/message.h"

#include <poll.h>
#include <stdatomic.h>

/* Short, or callers could hold every worker thread while the test's own request needs one. */
#define AWAIT_NS NS_PER_S

enum {
    TIMEOUT_S = 10,
    RETRY_MS = 1000,
    XID = 1,
};

static const struct {
    const char *function;
    const char *danger;
} stand_ins[] = {
    [STAND_IN_ACCEPT] = {"accept", "connections would have no limits"},
    [STAND_IN_RECV] = {"recv", "calls would have no limit of size"},
    [STAND_IN_AUTHENTICATE] = {"svc_auth_authenticate", "strangers could open sessions"},
    [STAND_IN_CHECK_ACCESS] = {"nfs4_export_check_access", "callers could get the wrong ids"},
    [STAND_IN_SENDREPLY] = {"svc_sendreply", "replies would not be sealed"},
    [STAND_IN_SENDMSG] = {"sendmsg", "unsent replies would have no limit"},
    [STAND_IN_CLOSE] = {"close", "a connection's limits would pass to other files"},
};

static atomic_bool fired[COUNT_OF(stand_ins)];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t passed = PTHREAD_COND_INITIALIZER;
static atomic_bool pending; /* cleared under the lock */

void self_test_note(enum stand_in stand_in)
{
    if (!fired[stand_in]) /* every call comes here, and a write would contend for the line */
        fired[stand_in] = true;
}

static void require(enum stand_in stand_in)
{
    if (!fired[stand_in])
        LogFatal(COMPONENT_FSAL,
                 "this Ganesha bypasses the hook's %s, so %s; go back to the nfs-ganesha and "
                 "libntirpc packages that worked, or upgrade rtnfs",
                 stand_ins[stand_in].function, stand_ins[stand_in].danger);
}

/* Ganesha exports neither its listener nor its connections. Returns -ENOTCONN if none matches. */
static int find_socket(bool (*matches)(int fd, const sockaddr_t *address),
                       const sockaddr_t *address)
{
    /* Descriptors are handed out from the lowest, and the limit may be a billion. */
    const int end = MIN(sysconf(_SC_OPEN_MAX), 1 << 20);

    for (int fd = 0; fd < end; fd++)
        if (matches(fd, address) && is_on_nfs_port(fd))
            return fd;
    return -ENOTCONN;
}

static bool option_is_on(int fd, int level, int option)
{
    int value = 0;

    return getsockopt(fd, level, option, &value, &(socklen_t){sizeof value}) == 0 && value;
}

static bool is_listener(int fd, const sockaddr_t *unused)
{
    (void)unused;
    return option_is_on(fd, SOL_SOCKET, SO_ACCEPTCONN);
}

static bool has_peer(int fd, const sockaddr_t *address)
{
    sockaddr_t peer = {0};
    socklen_t size = sizeof peer;

    return getpeername(fd, (struct sockaddr *)&peer, &size) == 0 &&
           memcmp(&peer, address, size) == 0;
}

/* To the address that Ganesha has really bound. */
static int connect_to_self(int *out)
{
    const struct timeval timeout = {.tv_sec = TIMEOUT_S};
    const int listener = find_socket(is_listener, NULL);
    sockaddr_t address = {0};
    struct in6_addr *ipv6 = &((struct sockaddr_in6 *)&address)->sin6_addr;
    socklen_t size = sizeof address;

    TRY(listener);
    if (getsockname(listener, (struct sockaddr *)&address, &size))
        return -errno;
    /* Linux connects a wildcard address to loopback, but a machine may lack that of IPv6. */
    if (address.ss_family == AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(ipv6) &&
        !option_is_on(listener, IPPROTO_IPV6, IPV6_V6ONLY))
        inet_pton(AF_INET6, "::ffff:127.0.0.1", ipv6);
    *out = socket(address.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (*out < 0 || setsockopt(*out, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) ||
        setsockopt(*out, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) ||
        connect(*out, (struct sockaddr *)&address, size))
        return -errno;
    return 0;
}

/* A PUTROOTFH of NFSv4.0 needs no credential and no session, and leaves nothing behind. */
static int enter_root(int fd, uint32_t *status)
{
    const uint32_t head[] = {
        XID, CALL, RPC_MSG_VERSION, nfs_param.core_param.program[P_NFS], NFS_V4, NFSPROC4_COMPOUND};
    static const uint8_t empty[24]; /* credential, verifier, tag and minor version */
    static const uint8_t accepted[24] = {[3] = XID, [7] = REPLY};
    uint8_t buffer[128];
    struct writer call = writer_of(buffer, sizeof buffer);
    struct reader reply = reader_of(span_of(buffer + 4, sizeof accepted + 4));
    const ssize_t wanted = 4 + reply.rest.size;
    struct span reply_head;

    writer_u32(&call, LAST_FRAGMENT | (sizeof head + sizeof empty + 8));
    for (size_t i = 0; i < COUNT_OF(head); i++)
        writer_u32(&call, head[i]);
    writer_copy(&call, empty, sizeof empty);
    writer_u32(&call, 1);
    writer_u32(&call, NFS4_OP_PUTROOTFH);
    if (send(fd, buffer, call.size, MSG_NOSIGNAL) != (ssize_t)call.size ||
        recv(fd, buffer, wanted, MSG_WAITALL) != wanted)
        return -ECONNRESET;
    TRY(reader_span(&reply, sizeof accepted, &reply_head));
    if (!span_equal(reply_head, span_of(accepted, sizeof accepted)))
        return -EPROTO;
    return reader_u32(&reply, status);
}

/* Zero for a descriptor that is closed. Not fstat, which ThreadSanitizer would take for a race. */
static ino_t inode_of(int fd)
{
    struct stat status;

    return fstatat(fd, "", &status, AT_EMPTY_PATH) ? 0 : status.st_ino;
}

/* Fails if another program has answered, as the holder of a floating address would. */
static int find_other_end(int fd)
{
    sockaddr_t address = {0};

    if (getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}))
        return -errno;
    return find_socket(has_peer, &address);
}

/* Returns once Ganesha has closed its own end, by whatever means. */
static int hang_up(int fd, int other_end)
{
    const int64_t deadline_ns = clock_now_ns() + TIMEOUT_S * NS_PER_S;
    const ino_t inode = inode_of(other_end);

    shutdown(fd, SHUT_WR);
    for (; inode_of(other_end) == inode; poll(NULL, 0, 1))
        if (clock_now_ns() > deadline_ns)
            return -ETIMEDOUT;
    return 0;
}

/* An error proves nothing either way. Only a step that is known to have happened is judged. */
static int attempt(void)
{
    AUTO_CLOSE int fd = -1;
    uint32_t status;

    TRY(connect_to_self(&fd));
    TRY(enter_root(fd, &status));
    const int other_end = find_other_end(fd);

    TRY(other_end);
    for (enum stand_in each = 0; each < STAND_IN_CLOSE; each++)
        if (each == STAND_IN_CHECK_ACCESS && status == NFS4ERR_MINOR_VERS_MISMATCH)
            log_warning("the hook's %s goes untested; add 0 to Minor_Versions to have it tested",
                        stand_ins[each].function);
        else
            require(each);
    TRY(hang_up(fd, other_end));
    require(STAND_IN_CLOSE);
    return 0;
}

static void *run(void *unused)
{
    int result;

    nfs_init_wait();
    for (bool logged = false; (result = attempt()) < 0; logged = true) {
        if (!logged)
            log_error("rt-privacy is off until the hook has tested itself, and its call to NFS "
                      "port %u failed: %s; let this machine reach that port, with NFSv4 over TCP",
                      nfs_param.core_param.port[P_NFS], strerror(-result));
        poll(NULL, 0, RETRY_MS);
    }
    WITH_LOCK(&lock);
    pending = false;
    pthread_cond_broadcast(&passed);
    return unused;
}

/* It inherits the signal mask that Ganesha gives all its threads. */
static void start_thread(void)
{
    pthread_t thread;

    pending = true;
    if (pthread_create(&thread, NULL, run, NULL))
        LogFatal(COMPONENT_FSAL, "the hook cannot test itself, for lack of a thread; start again");
    else
        pthread_detach(thread);
}

void self_test_start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, start_thread);
}

bool self_test_await(void)
{
    if (!pending)
        return true;

    const int64_t deadline_ns = clock_now_ns() + AWAIT_NS;
    WITH_LOCK(&lock);

    while (pending && cond_wait_until(&passed, &lock, deadline_ns))
        continue;
    return !pending;
}
