#include "cli/server/process.h"

#include "common/files.h"
#include "common/log.h"
#include "common/text.h"

#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum {
    STOP_TIMEOUT_MS = 30000,
    EXIT_NOT_RUN = 127
};

int installed_find(const char *name, const char *built_in, char out[PATH_MAX], struct fault *fault)
{
    const char *const places[] = {built_in, "../lib/rtnfs"};
    char self[PATH_MAX] = "";
    /* Not realpath, which fails once an upgrade has replaced the executable. */
    const char *bin = readlink("/proc/self/exe", self, sizeof self - 1) > 0 ? dirname(self) : NULL;

    if (!bin)
        return FAIL(fault, FAULT_OTHER, "cannot find the rtnfs executable; mount /proc");
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (text_format(out, PATH_MAX, "%s/%s/%s", bin, places[i], name) == 0 &&
            access(out, R_OK) == 0)
            return 0;
    return FAIL(fault, FAULT_OTHER,
                "%s is missing from %s/%s; run `apt-get install rtnfs-server`, or "
                "`./ci/build --prefix` in a checkout",
                name, bin, places[1]);
}

/* PATH is no guide: under su and cron it lacks sbin, where the KDC lives. */
static int locate(const char *name, const char *package, char out[PATH_MAX], struct fault *fault)
{
    static const char *const places[] = {"/usr/sbin", "/usr/bin", "/usr/local/sbin",
                                         "/usr/local/bin"};

    if (*name == '/')
        return text_format(out, PATH_MAX, "%s", name);
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (text_format(out, PATH_MAX, "%s/%s", places[i], name) == 0 && access(out, X_OK) == 0)
            return 0;
    return FAIL(fault, FAULT_OTHER, "%s is not installed; run `apt-get install %s`", name, package);
}

int program_require(const char *name, const char *package, struct fault *fault)
{
    char path[PATH_MAX];

    return locate(name, package, path, fault);
}

/* In a new child: leaves it nothing of ours but these two descriptors. */
static void child_isolate(int input, int output)
{
    sigset_t none;

    if (dup2(input, STDIN_FILENO) < 0 || dup2(output, STDOUT_FILENO) < 0 ||
        dup2(output, STDERR_FILENO) < 0)
        _exit(EXIT_NOT_RUN);
    closefrom(STDERR_FILENO + 1);
    (void)signal(SIGTERM, SIG_DFL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

static _Noreturn void child_execute(const char *path, const struct program *program)
{
    unsetenv("NOTIFY_SOCKET");
    for (const char *const *setting = program->environment; *setting; setting++)
        putenv((char *)*setting);
    execv(path, (char *const *)program->arguments);
    perror(path);
    _exit(EXIT_NOT_RUN);
}

static int fail_to_run(const char *path, struct fault *fault)
{
    return FAIL(fault, FAULT_OTHER, "cannot run %s: %s", path, strerror(errno));
}

static off_t size_of(int fd)
{
    struct stat status;

    return fstat(fd, &status) ? 0 : status.st_size;
}

static bool last_words(int fd, off_t since, const char *mark, char *out, size_t capacity)
{
    char text[8192];
    ssize_t size =
        pread(fd, text, sizeof text - 1, MAX(since, size_of(fd) - (off_t)sizeof text + 1));

    while (size > 0 && text[size - 1] == '\n')
        size--;
    text[size > 0 ? size : 0] = '\0';
    const char *found = mark ? strstr(text, mark) : strrchr(text, '\n');
    if (found)
        found += mark ? strlen(mark) : 1;
    else
        found = mark ? "" : text;
    (void)snprintf(out, capacity, "%.*s", (int)strcspn(found, "\n"), found);
    return *out;
}

static int fail_with_output(const char *path, int output, struct fault *fault)
{
    char words[sizeof fault->text];

    last_words(output, 0, NULL, words, sizeof words);
    return FAIL(fault, FAULT_OTHER, "%s failed: %s", path, words);
}

int program_run(const struct program *program, const char *input, struct fault *fault)
{
    char path[PATH_MAX];
    AUTO_CLOSE int in = memfd_create("input", MFD_CLOEXEC);
    AUTO_CLOSE int out = memfd_create("output", MFD_CLOEXEC);
    pid_t child;
    int status;

    TRY(locate(program->arguments[0], program->package, path, fault));
    if (in < 0 || out < 0 || fd_write_all(in, span_of_text(input)) < 0 || lseek(in, 0, SEEK_SET))
        return fail_to_run(path, fault);
    child = fork();
    if (child == 0) {
        child_isolate(in, out);
        child_execute(path, program);
    }
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        return fail_to_run(path, fault);
    return status == 0 ? 0 : fail_with_output(path, out, fault);
}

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

    return size_of(fd);
}

bool process_last_words(const char *name, off_t since, const char *mark, char *out, size_t capacity)
{
    AUTO_CLOSE int fd = open_named("log", name, "log", O_RDONLY | O_CLOEXEC);

    return last_words(fd, since, mark, out, capacity);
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

/* The first descriptor to be opened after child_isolate. */
static bool child_share_lease(void)
{
    int fd = open(LEASE_FILE, O_RDONLY);

    return fd < 0 ? errno == ENOENT : fd == LEASE_FD && flock(fd, LOCK_SH | LOCK_NB) == 0;
}

/* The locks outlive exec, since their descriptors stay open. */
static void child_become_daemon(const char *name, bool attached)
{
    if (!child_share_lease() || process_claim(name) < 0 || setsid() < 0 ||
        (attached && prctl(PR_SET_PDEATHSIG, SIGTERM))) {
        perror(name);
        _exit(EXIT_NOT_RUN);
    }
}

int process_start(const char *name, const struct program *program, bool attached,
                  struct process *out, struct fault *fault)
{
    char path[PATH_MAX];
    AUTO_CLOSE int in = open("/dev/null", O_RDONLY);
    AUTO_CLOSE int log = open_named("log", name, "log", O_WRONLY | O_CREAT | O_APPEND);

    TRY(locate(program->arguments[0], program->package, path, fault));
    out->pid = in < 0 || log < 0 ? -1 : fork();
    if (out->pid == 0) {
        child_isolate(in, log);
        child_become_daemon(name, attached);
        child_execute(path, program);
    }
    out->pidfd = out->pid < 0 ? -1 : pidfd_open(out->pid, 0);
    return out->pidfd < 0 ? fail_to_run(path, fault) : 0;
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

bool process_ended(const struct process *process, int timeout_ms)
{
    struct pollfd ended = {.fd = process->pidfd, .events = POLLIN};

    return process->pidfd < 0 || TEMP_FAILURE_RETRY(poll(&ended, 1, timeout_ms)) > 0;
}

static bool signal_and_wait(const struct process *process, int number)
{
    pidfd_send_signal(process->pidfd, number, NULL, 0);
    pidfd_send_signal(process->pidfd, SIGCONT, NULL, 0);
    return process_ended(process, STOP_TIMEOUT_MS);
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

void process_close(struct process *process)
{
    close_scoped(&process->pidfd);
    *process = (struct process)PROCESS_NONE;
}
