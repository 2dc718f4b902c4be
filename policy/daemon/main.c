/* rtnfs-policyd. `rtnfs server` starts it as root, and it becomes the owner of its state. */
#include "common/log.h"
#include "common/metrics_socket.h"
#include "common/text.h"
#include "policy/bundle.h"
#include "policy/daemon/counters.h"
#include "policy/daemon/files.h"
#include "policy/daemon/import.h"
#include "policy/daemon/serve.h"
#include "rpcsec_gss/acceptor.h"

#include <fcntl.h>
#include <grp.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/un.h>

DEFINE_AUTO(struct addrinfo, freeaddrinfo)

static int enter(const char *folder, struct fault *fault)
{
    struct stat state;
    int on_parent_death = 0;

    if (chdir(folder) || stat(POLICY_STATE, &state))
        return FAIL(fault, FAULT_OTHER,
                    "cannot open %s/" POLICY_STATE ": %s; run 'rtnfs server start'", folder,
                    strerror(errno));
    if (state.st_uid == 0 || state.st_gid == 0)
        return FAIL(fault, FAULT_OTHER,
                    "%s/" POLICY_STATE " belongs to root; give it to the service's own user",
                    folder);
    umask(077);
    /* A change of user clears the signal that ties a daemon to `rtnfs server run`. */
    if (prctl(PR_GET_PDEATHSIG, &on_parent_death) || setgroups(0, NULL) ||
        setresgid(state.st_gid, state.st_gid, state.st_gid) ||
        setresuid(state.st_uid, state.st_uid, state.st_uid) ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_PDEATHSIG, on_parent_death))
        return FAIL(fault, FAULT_OTHER, "cannot become user %u: %s; start the service as root",
                    state.st_uid, strerror(errno));
#ifdef __SANITIZE_ADDRESS__
    prctl(PR_SET_DUMPABLE, 1); /* the leak checker traces its own process */
#endif
    return 0;
}

static int listen_at(const struct sockaddr *address, socklen_t size, int type)
{
    const int on = 1;
    int fd = socket(address->sa_family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    bool failed = fd < 0;

    if (!failed && address->sa_family != AF_UNIX)
        failed = setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) ||
                 setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    int result = failed || bind(fd, address, size) || listen(fd, SOMAXCONN) ? -errno : fd;
    if (result < 0)
        close_scoped(&fd);
    return result;
}

static int listen_to_users(const char *host, const char *port)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM,
                                   .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV};
    AUTO(freeaddrinfo) struct addrinfo *address = NULL;

    if (getaddrinfo(host, port, &hints, &address))
        return -EINVAL;
    return listen_at(address->ai_addr, address->ai_addrlen, SOCK_STREAM);
}

/* Only root and the service can reach the folder, so whoever connects is a guard. */
static int listen_to_guards(const char *path, int type)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    TRY(text_format(address.sun_path, sizeof address.sun_path, "%s", path));
    unlink(path);
    return listen_at((const struct sockaddr *)&address, sizeof address, type);
}

static int watch_signals(void)
{
    sigset_t endings;

    sigemptyset(&endings);
    sigaddset(&endings, SIGTERM);
    sigaddset(&endings, SIGINT);
    sigprocmask(SIG_BLOCK, &endings, NULL);
    int fd = signalfd(-1, &endings, SFD_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

static void service_clear(struct policy_service *service)
{
    notices_clear(&service->notices);
    audit_clear(&service->audit);
}

static int serve_database(struct database *database, int users, uint64_t audit_lines,
                          struct fault *fault)
{
    AUTO_CLOSE int signals = watch_signals();
    AUTO_CLOSE int queries = listen_to_guards(POLICY_QUERIES, SOCK_STREAM);
    AUTO_CLOSE int notices = listen_to_guards(POLICY_NOTICES, SOCK_SEQPACKET);
    SCOPED(service_clear)
    struct policy_service service = {database, .audit.lines_per_user = audit_lines,
                                     .notices.listener = notices};

    TRY(signals);
    if (queries < 0 || notices < 0)
        return FAIL(fault, FAULT_OTHER,
                    "cannot make a socket in " POLICY_STATE ": %s; check the disk",
                    strerror(queries < 0 ? -queries : -notices));
    return serve(&service, &(struct listeners){signals, users, queries});
}

static int run_service(const char *folder, const char *host, const char *port, uint64_t audit_lines,
                       struct fault *fault)
{
    AUTO_CLOSE int users = listen_to_users(host, port);
    AUTO(database_close) struct database *database = NULL;

    if (users < 0)
        return FAIL(fault, FAULT_OTHER, "cannot listen on %s port %s: %s; check server.conf", host,
                    port, strerror(-users));
    TRY(acceptor_keep_replay_cache_in_memory());
    const int metrics = metrics_socket_listen(); /* while it is still root */
    TRY(enter(folder, fault));
    TRY(rules_file_open(&database, fault));
    int result = files_reconcile(database);
    if (result < 0)
        return FAIL(fault, FAULT_OTHER,
                    "cannot bring " POLICY_MARKS " up to date: %s; check the disk",
                    strerror(-result));
    metrics_socket_serve(metrics, counters_write);
    return serve_database(database, users, audit_lines, fault);
}

/* The file is opened first, while the process is still root. */
static int run_backup(const char *folder, const char *path, struct fault *fault)
{
    AUTO_CLOSE int out = open(path, O_WRONLY | O_NOFOLLOW | O_CLOEXEC);
    AUTO(database_close) struct database *database = NULL;
    int result = out < 0 ? -errno : 0;

    TRY(enter(folder, fault));
    TRY(rules_file_open(&database, fault));
    if (result == 0)
        result = rules_file_copy(database, out);
    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "cannot write %s: %s; choose another place", path,
                    strerror(-result));
    return 0;
}

static int run_import(const char *folder, bool is_trial, struct fault *fault)
{
    AUTO(database_close) struct database *database = NULL;
    AUTO(json_decref) json_t *bundle = NULL;

    TRY(enter(folder, fault));
    TRY(bundle_read(STDIN_FILENO, &bundle));
    TRY(rules_file_open(&database, fault));
    if (mkdir(POLICY_MARKS, 0700) && errno != EEXIST)
        return -errno;
    return import_bundle(database, bundle, is_trial, fault);
}

static int run(int argc, char **argv, struct fault *fault)
{
    uint64_t audit_lines;

    if (argc == 6 && strcmp(argv[1], "serve") == 0 &&
        text_number(argv[5], 1, UINT64_MAX, &audit_lines) == 0)
        return run_service(argv[2], argv[3], argv[4], audit_lines, fault);
    if (argc == 4 && strcmp(argv[1], "backup") == 0)
        return run_backup(argv[2], argv[3], fault);
    if (argc == 3 && (strcmp(argv[1], "import") == 0 || strcmp(argv[1], "try-import") == 0))
        return run_import(argv[2], *argv[1] == 't', fault);
    return FAIL(fault, FAULT_USAGE,
                "use 'rtnfs-policyd serve FOLDER ADDRESS PORT AUDIT_LINES', 'backup FOLDER "
                "EMPTY_FILE' or '[try-]import FOLDER'; 'rtnfs server' does these for you");
}

int main(int argc, char **argv)
{
    struct fault fault = {0};
    int result = run(argc, argv, &fault);

    if (result >= 0)
        return 0;
    log_error("%s", fault.kind ? fault.text : strerror(-result));
    return fault.kind ? (int)fault.kind : FAULT_OTHER;
}
