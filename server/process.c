#include "server/process.h"

#include "common/log.h"
#include "common/text.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum {
    STOP_TIMEOUT_MS = 30000,
    SIGNAL_INTERVAL_MS = 3000,
};

static int open_named(const char *directory, const char *name, const char *suffix, int flags)
{
    char path[PATH_MAX];

    if (text_format(path, sizeof path, "%s/%s.%s", directory, name, suffix) < 0)
        return -1;
    return open(path, flags, 0600);
}

off_t process_log_size(const char *name)
{
    AUTO_CLOSE int fd = open_named("log", name, "log", O_RDONLY | O_CLOEXEC);
    struct stat status;

    return fstat(fd, &status) ? 0 : status.st_size;
}

bool process_last_words(const char *name, off_t since, const char *mark, char *out, size_t capacity)
{
    AUTO_CLOSE int fd = open_named("log", name, "log", O_RDONLY | O_CLOEXEC);

    return program_last_words(fd, since, mark, out, capacity);
}

int process_claim(const char *name)
{
    struct flock lock = {.l_type = F_WRLCK};
    int fd = open_named("run", name, "lock", O_RDWR | O_CREAT);
    int result = fd < 0 || fcntl(fd, F_SETLK, &lock) ? -errno : fd;

    if (result < 0)
        close_scoped(&fd);
    return result;
}

/* The first descriptor to be opened in the child. */
static bool child_share_lease(void)
{
    int fd = open(LEASE_FILE, O_RDONLY);

    return fd < 0 ? errno == ENOENT : fd == LEASE_FD && flock(fd, LOCK_SH | LOCK_NB) == 0;
}

struct daemon_start {
    const char *name;
    bool attached;
};

/* The locks outlive exec, since their descriptors stay open. */
static bool child_become_daemon(const void *context)
{
    const struct daemon_start *start = context;

    if (child_share_lease() && process_claim(start->name) >= 0 && setsid() >= 0 &&
        (!start->attached || prctl(PR_SET_PDEATHSIG, SIGTERM) == 0))
        return true;
    perror(start->name);
    return false;
}

int process_start(const char *name, const struct program *program, bool attached,
                  struct process *out, struct fault *fault)
{
    AUTO_CLOSE int in = open("/dev/null", O_RDONLY);
    AUTO_CLOSE int log = open_named("log", name, "log", O_WRONLY | O_CREAT | O_APPEND);

    TRY(program_start(program, in, log, child_become_daemon, &(struct daemon_start){name, attached},
                      &out->pid, fault));
    out->pidfd = pidfd_open(out->pid, 0);
    if (out->pidfd < 0)
        return FAIL(fault, FAULT_OTHER, "cannot run %s: %s", program->arguments[0],
                    strerror(errno));
    return 0;
}

/* The holder's pid, 0 if there is none, or -1 if it is not visible from this pid namespace. */
static pid_t lock_holder(int fd)
{
    struct flock lock = {.l_type = F_WRLCK};

    if (fcntl(fd, F_GETLK, &lock))
        return -1;
    if (lock.l_type == F_UNLCK)
        return 0;
    return lock.l_pid > 0 ? lock.l_pid : -1;
}

int process_find(const char *name, struct process *out, struct fault *fault)
{
    AUTO_CLOSE int fd = open_named("run", name, "lock", O_RDONLY | O_CLOEXEC);
    pid_t holder = fd < 0 && errno == ENOENT ? 0 : lock_holder(fd);

    if (holder > 0) {
        out->pid = holder;
        out->pidfd = pidfd_open(holder, 0);
        /* It may have died, and its pid been reused, before the descriptor was opened. */
        if (lock_holder(fd) != holder) {
            process_close(out);
            return 0;
        }
    }
    if (holder < 0 || (holder > 0 && out->pidfd < 0))
        return FAIL(fault, FAULT_OTHER,
                    "cannot see the process that holds run/%s.lock; run this in the container "
                    "that started the server",
                    name);
    return 0;
}

bool process_shares_mounts(const struct process *process)
{
    char path[64];
    struct stat theirs;
    struct stat ours;

    return text_format(path, sizeof path, "/proc/%d/ns/mnt", process->pid) < 0 ||
           stat(path, &theirs) || stat("/proc/self/ns/mnt", &ours) || theirs.st_ino == ours.st_ino;
}

/* The signal is repeated, in case a daemon that is still starting misses it. */
static bool signal_and_wait(const struct process *process, int number)
{
    for (int waited_ms = 0; waited_ms < STOP_TIMEOUT_MS; waited_ms += SIGNAL_INTERVAL_MS) {
        pidfd_send_signal(process->pidfd, number, NULL, 0);
        pidfd_send_signal(process->pidfd, SIGCONT, NULL, 0);
        if (process_ended(process, SIGNAL_INTERVAL_MS))
            return true;
    }
    return false;
}

bool process_kill(const struct process *process)
{
    return signal_and_wait(process, SIGKILL);
}

int process_stop(const struct process *process, struct fault *fault)
{
    if (process_ended(process, 0) || signal_and_wait(process, SIGTERM))
        return 0;
    log_warning("process %d did not stop in %d s; killing it", process->pid,
                STOP_TIMEOUT_MS / 1000);
    if (process_kill(process))
        return 0;
    return FAIL(fault, FAULT_OTHER, "process %d does not end; check the server's disk",
                process->pid);
}
