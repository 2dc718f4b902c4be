#include "client-module/daemon/background.h"

#include "common/files.h"
#include "common/log.h"
#include "common/text.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

struct background {
    int report;     /* carries one struct fault to the parent; -1 after that */
    int *inherited; /* kept until detaching, since --passfile may name one */
    size_t inherited_count;
};

DEFINE_AUTO(DIR, closedir)

static int list_inherited(struct background *background)
{
    AUTO(closedir) DIR *descriptors = opendir("/proc/self/fd");

    if (!descriptors)
        return -errno;
    for (struct dirent *entry; (entry = readdir(descriptors));) {
        uint64_t fd;
        int *longer;

        /* What this process opened itself is close-on-exec. */
        if (text_number(entry->d_name, STDERR_FILENO + 1, INT_MAX, &fd) < 0 ||
            fcntl((int)fd, F_GETFD) != 0)
            continue;
        longer = reallocarray(background->inherited, background->inherited_count + 1, sizeof(int));
        if (!longer)
            return -ENOMEM;
        background->inherited = longer;
        longer[background->inherited_count++] = (int)fd;
    }
    return 0;
}

static void report(struct background *background, const struct fault *fault)
{
    if (fd_write_all(background->report, span_of(fault, sizeof *fault)) < 0)
        log_warning("the command that started this daemon has gone");
    close(background->report);
    background->report = -1;
}

int background_detach(struct background *background, struct fault *fault)
{
    AUTO_CLOSE int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);

    if (nothing < 0 || prctl(PR_SET_PDEATHSIG, 0) || setsid() < 0 || chdir("/") ||
        dup2(nothing, STDIN_FILENO) < 0 || dup2(nothing, STDOUT_FILENO) < 0)
        return FAIL(fault, FAULT_OTHER, "cannot become a daemon: %s; use --foreground",
                    strerror(errno));
    for (size_t i = 0; i < background->inherited_count; i++)
        close(background->inherited[i]);
    report(background, &(struct fault){.kind = FAULT_NONE});
    return 0;
}

static int be_child(background_work *work, void *context, int report_end)
{
    struct background background = {.report = report_end};
    struct fault fault = {0};
    /* A command that is killed while it waits must not leave a mount to appear later. */
    int result = prctl(PR_SET_PDEATHSIG, SIGTERM) ? -errno : list_inherited(&background);

    if (result == 0)
        result = work(context, &background, &fault);
    free(background.inherited);
    if (result == 0)
        return 0;
    if (fault.kind == FAULT_NONE)
        fault_set(&fault, FAULT_OTHER, "%s", strerror(-result));
    if (background.report >= 0)
        report(&background, &fault);
    else
        log_error("%s", fault.text);
    return (int)fault.kind;
}

static int await_child(pid_t child, int report_end, struct fault *fault)
{
    struct fault reported;
    bool has_reported =
        TEMP_FAILURE_RETRY(read(report_end, &reported, sizeof reported)) == sizeof reported;
    int status = 0;

    if (has_reported && reported.kind == FAULT_NONE)
        return 0;
    TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    if (has_reported)
        return FAIL(fault, reported.kind, "%s", reported.text);
    return FAIL(fault, FAULT_OTHER, "the daemon ended as it started (%s); try --foreground",
                WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "with no reason given");
}

int background_run(background_work *work, void *context, struct fault *fault)
{
    int ends[2] = {-1, -1};
    pid_t child = pipe2(ends, O_CLOEXEC) ? -1 : fork();
    int error = errno;

    if (child == 0) {
        close(ends[0]);
        exit(be_child(work, context, ends[1]));
    }
    close_scoped(&ends[1]);

    AUTO_CLOSE int report_end = ends[0];
    if (child < 0)
        return FAIL(fault, FAULT_OTHER, "cannot start the daemon: %s; check 'ulimit -a'",
                    strerror(error));
    return await_child(child, report_end, fault);
}
