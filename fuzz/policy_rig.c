#include "fuzz/policy_rig.h"

#include "common/files.h"
#include "common/text.h"
#include "fuzz/fuzz.h"
#include "policy/daemon/serve.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>

DEFINE_AUTO(DIR, closedir)

static char folder[PATH_MAX];
static int home;
static struct database *database;
static struct listeners listeners = {-1, -1, -1};
static int waiting = -1; /* the service's end of the user's connection, until it is accepted */

SUBSTITUTE(int, sqlite3_open_v2, const char *name, sqlite3 **out, int flags, const char *vfs)
{
    (void)name;
    return REAL(sqlite3_open_v2)(":memory:", out, flags, vfs);
}

SUBSTITUTE(int, fsync, int fd)
{
    return fd < 0 ? -1 : 0;
}

SUBSTITUTE(int, fdatasync, int fd)
{
    return fsync(fd);
}

SUBSTITUTE(int, accept4, int listener, __SOCKADDR_ARG address, socklen_t *size, int flags)
{
    const int accepted = waiting;
    eventfd_t count;

    (void)address;
    (void)size;
    (void)flags;
    errno = EAGAIN;
    if (listener < 0 || eventfd_read(listener, &count) < 0)
        return -1;
    waiting = -1;
    return accepted;
}

/* Where the service would wait, it is told to stop. */
SUBSTITUTE(int, poll, struct pollfd *watches, nfds_t count, int timeout_ms)
{
    const int ready = REAL(poll)(watches, count, 0);

    if (ready)
        return ready;
    REQUIRE(eventfd_write(listeners.signals, 1) == 0);
    return REAL(poll)(watches, count, timeout_ms);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

static void remove_folder(void)
{
    nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

void rig_start(const char *users)
{
    struct fault fault;

    json_object_seed(1);
    home = open(".", O_PATH | O_CLOEXEC);
    REQUIRE(text_format(folder, sizeof folder, "%s/policy-XXXXXX", getenv("TMPDIR") ?: "/tmp") ==
            0);
    REQUIRE(mkdtemp(folder) && atexit(remove_folder) == 0 && chdir(folder) == 0);
    REQUIRE(mkdir(POLICY_STATE, 0700) == 0 &&
            file_replace("users", span_of_text(users), 0600) == 0);
    REQUIRE(rules_file_open(&database, &fault) == 0 && mkdir(POLICY_MARKS, 0700) == 0);
    REQUIRE(fchdir(home) == 0);
}

struct policy_service rig_enter(void)
{
    REQUIRE(chdir(folder) == 0);
    return (struct policy_service){database, .notices.listener = -1};
}

/* The guard goes by the marks, so a file with rules and no mark would be open to all. */
static void remove_marks(void)
{
    AUTO(closedir) DIR *marks = opendir(POLICY_MARKS);
    int64_t files = 0;

    REQUIRE(marks && database_number(database, "SELECT count(*) FROM files", NULL, &files) == 1);
    for (const struct dirent *entry; (entry = readdir(marks));)
        files -= *entry->d_name != '.' && unlinkat(dirfd(marks), entry->d_name, 0) == 0;
    REQUIRE(files == 0);
}

void rig_leave(struct policy_service *service)
{
    audit_clear(&service->audit);
    remove_marks();
    unlink(POLICY_STATE "/audit.log");
    REQUIRE(database_run(database, "DELETE FROM files", NULL) >= 0);
    REQUIRE(database_run(database, "DELETE FROM usage", NULL) >= 0);
    REQUIRE(database_run(database, "DELETE FROM members", NULL) >= 0);
    REQUIRE(database_run(database, "DELETE FROM groups", NULL) >= 0);
    REQUIRE(fchdir(home) == 0);
}

struct span rig_converse(struct policy_service *service, struct span sent)
{
    AUTO_CLOSE int signals = eventfd(0, EFD_NONBLOCK);
    AUTO_CLOSE int users = eventfd(1, EFD_NONBLOCK);
    uint8_t *replies = scratch(POLICY_REPLY_BYTES_MAX);
    int ends[2];

    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    AUTO_CLOSE int user = ends[0];
    waiting = ends[1];
    listeners = (struct listeners){signals, users, -1};
    REQUIRE(fd_write_all(user, sent) == 0 && shutdown(user, SHUT_WR) == 0);
    REQUIRE(serve(service, &listeners) == 0 && waiting < 0);
    const ssize_t size = recv(user, replies, POLICY_REPLY_BYTES_MAX, 0);
    return span_of(replies, size < 0 ? 0 : size);
}
