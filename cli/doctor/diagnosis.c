/* Resolvers and Kerberos wait for as long as they like, and only a process can be made to stop. */
#include "cli/doctor/diagnosis.h"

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

struct diagnosis *diagnosis_new(const struct mount_options *options, unsigned timeout_s)
{
    struct diagnosis *diagnosis =
        mmap(NULL, sizeof *diagnosis, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    if (diagnosis == MAP_FAILED)
        return NULL;
    diagnosis->share = options->share;
    diagnosis->source = &options->source;
    diagnosis->timeout_s = timeout_s;
    return diagnosis;
}

void diagnosis_free(struct diagnosis *diagnosis)
{
    munmap(diagnosis, sizeof *diagnosis);
}

const struct profile *diagnosis_profile(const struct diagnosis *diagnosis)
{
    return diagnosis->share->profile_path ? &diagnosis->share->profile : NULL;
}

void diagnosis_await(struct diagnosis *diagnosis, enum fault_kind kind, const char *remedy,
                     const char *who, ...)
{
    char name[512];
    va_list arguments;

    va_start(arguments, who);
    (void)vsnprintf(name, sizeof name, who, arguments);
    va_end(arguments);
    fault_set(&diagnosis->overdue, kind, "%s gives no answer in %u s; %s, or raise --timeout", name,
              diagnosis->timeout_s, remedy);
    (void)!write(diagnosis->progress, "", 1);
}

int diagnosis_conclude(struct diagnosis *diagnosis, int result, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(diagnosis->detail, sizeof diagnosis->detail, format, arguments);
    va_end(arguments);
    return result;
}

/* Whether the check's process ends with no wait that is too long. */
static bool ends_in_time(const struct diagnosis *diagnosis, int progress)
{
    struct pollfd watch = {.fd = progress, .events = POLLIN};
    char sign;

    while (TEMP_FAILURE_RETRY(poll(&watch, 1, (int)diagnosis->timeout_s * 1000)) > 0)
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

int diagnosis_run_bounded(struct diagnosis *diagnosis, doctor_check *check, struct fault *fault)
{
    int ends[2];

    diagnosis->result = UNFINISHED;
    diagnosis->fault = (struct fault){0};
    fault_set(&diagnosis->overdue, FAULT_OTHER, "this machine is too slow; raise --timeout");
    if (pipe2(ends, O_CLOEXEC))
        return cannot_start(fault);
    AUTO_CLOSE int progress = ends[0];
    diagnosis->progress = ends[1];
    const pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        diagnosis->result = check(diagnosis, &diagnosis->fault);
        _exit(0);
    }
    close(ends[1]);
    if (child < 0)
        return cannot_start(fault);

    const bool in_time = ends_in_time(diagnosis, progress);
    if (!in_time)
        kill(child, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    if (diagnosis->result != UNFINISHED) {
        *fault = diagnosis->fault;
        return diagnosis->result;
    }
    if (in_time)
        return FAIL(fault, FAULT_OTHER, "the check's process died; look in the kernel's log");
    if (diagnosis->overdue.kind == FAULT_NONE)
        return diagnosis_conclude(diagnosis, NOT_CHECKED, "%.*s",
                                  (int)strcspn(diagnosis->overdue.text, ";"),
                                  diagnosis->overdue.text);
    *fault = diagnosis->overdue;
    return -ETIMEDOUT;
}
