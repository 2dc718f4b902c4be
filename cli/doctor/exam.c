/* Resolvers and Kerberos wait for as long as they like, and only a process can be made to stop. */
#include "cli/doctor/exam.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum {
    UNFINISHED = INT_MAX
};

struct exam *exam_new(const struct mount_options *options, unsigned timeout_s)
{
    struct exam *exam =
        mmap(NULL, sizeof *exam, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    if (exam == MAP_FAILED)
        return NULL;
    exam->share = options->share;
    exam->source = &options->source;
    exam->timeout_s = timeout_s;
    return exam;
}

void exam_free(struct exam *exam)
{
    munmap(exam, sizeof *exam);
}

const struct profile *exam_profile(const struct exam *exam)
{
    return exam->share->profile_path ? &exam->share->profile : NULL;
}

void exam_await(struct exam *exam, enum fault_kind kind, const char *remedy, const char *who, ...)
{
    char name[512];
    va_list arguments;

    va_start(arguments, who);
    (void)vsnprintf(name, sizeof name, who, arguments);
    va_end(arguments);
    fault_set(&exam->overdue, kind, "%s gives no answer in %u s; %s, or raise --timeout", name,
              exam->timeout_s, remedy);
    (void)!write(exam->progress, "", 1);
}

int exam_conclude(struct exam *exam, int result, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(exam->detail, sizeof exam->detail, format, arguments);
    va_end(arguments);
    return result;
}

/* Whether the check's process ends with no wait that is too long. */
static bool ends_in_time(const struct exam *exam, int progress)
{
    struct pollfd watch = {.fd = progress, .events = POLLIN};
    char sign;

    while (TEMP_FAILURE_RETRY(poll(&watch, 1, (int)exam->timeout_s * 1000)) > 0)
        if (read(progress, &sign, 1) <= 0)
            return true;
    return false;
}

static int cannot_start(struct fault *fault)
{
    return FAIL(fault, FAULT_OTHER,
                "cannot start the check: %s; raise the limits on processes and open files",
                strerror(errno));
}

int exam_run_bounded(struct exam *exam, exam_check *check, struct fault *fault)
{
    int ends[2];

    exam->result = UNFINISHED;
    exam->fault = (struct fault){0};
    fault_set(&exam->overdue, FAULT_OTHER, "this machine is too slow; raise --timeout");
    if (pipe2(ends, O_CLOEXEC))
        return cannot_start(fault);
    AUTO_CLOSE int progress = ends[0];
    exam->progress = ends[1];
    const pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        exam->result = check(exam, &exam->fault);
        _exit(0);
    }
    close(ends[1]);
    if (child < 0)
        return cannot_start(fault);

    const bool in_time = ends_in_time(exam, progress);
    if (!in_time)
        kill(child, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    if (exam->result != UNFINISHED) {
        *fault = exam->fault;
        return exam->result;
    }
    if (in_time)
        return FAIL(fault, FAULT_OTHER, "the check's process died; look in the kernel's log");
    if (exam->overdue.kind == FAULT_NONE)
        return exam_conclude(exam, EXAM_NOT_CHECKED, "%.*s", (int)strcspn(exam->overdue.text, ";"),
                             exam->overdue.text);
    *fault = exam->overdue;
    return -ETIMEDOUT;
}
