#include "common/program.h"

#include "common/files.h"
#include "common/text.h"

#include <libgen.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum {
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

bool program_last_words(int fd, off_t since, const char *mark, char *out, size_t capacity)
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

int program_start(const struct program *program, int input, int output, program_preparer *prepare,
                  const void *context, pid_t *out, struct fault *fault)
{
    char path[PATH_MAX];

    TRY(locate(program->arguments[0], program->package, path, fault));
    *out = input < 0 || output < 0 ? -1 : fork();
    if (*out == 0) {
        child_isolate(input, output);
        if (prepare && !prepare(context))
            _exit(EXIT_NOT_RUN);
        child_execute(path, program);
    }
    return *out < 0 ? fail_to_run(path, fault) : 0;
}

int program_run(const struct program *program, const char *input, struct fault *fault)
{
    char path[PATH_MAX];
    char words[sizeof fault->text];
    AUTO_CLOSE int in = memfd_create("input", MFD_CLOEXEC);
    AUTO_CLOSE int out = memfd_create("output", MFD_CLOEXEC);
    pid_t child;
    int status;

    TRY(locate(program->arguments[0], program->package, path, fault));
    if (in < 0 || out < 0 || fd_write_all(in, span_of_text(input)) < 0 || lseek(in, 0, SEEK_SET))
        return fail_to_run(path, fault);
    TRY(program_start(program, in, out, NULL, NULL, &child, fault));
    if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        return fail_to_run(path, fault);
    if (status == 0)
        return 0;
    program_last_words(out, 0, NULL, words, sizeof words);
    return FAIL(fault, FAULT_OTHER, "%s failed: %s", path, words);
}

bool process_ended(const struct process *process, int timeout_ms)
{
    struct pollfd ended = {.fd = process->pidfd, .events = POLLIN};

    return process->pidfd < 0 || TEMP_FAILURE_RETRY(poll(&ended, 1, timeout_ms)) > 0;
}

void process_close(struct process *process)
{
    close_scoped(&process->pidfd);
    *process = (struct process)PROCESS_NONE;
}
