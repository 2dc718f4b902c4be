#include "cli/sandbox/reaper.h"

#include "cli/sandbox/isolation.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

enum {
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_SIGNALLED = 128,
    /* For what ends by itself once the program has, such as the far end of a pipe. */
    LINGER_MS = 200,
    TERM_WAIT_MS = 2000,
    KILL_WAIT_MS = 5000,
    KILL_EVERY_MS = 50,
};

DEFINE_AUTO(FILE, fclose)

static sigset_t awaited_signals(void)
{
    static const int numbers[] = {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    sigset_t set;

    sigemptyset(&set);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        sigaddset(&set, numbers[i]);
    return set;
}

static int code_of(int status)
{
    return WIFSIGNALED(status) ? EXIT_SIGNALLED + WTERMSIG(status) : WEXITSTATUS(status);
}

static int become_program(char *const *arguments, const sigset_t *mask)
{
    struct rlimit core = {0};
    const int result = isolation_forbid_mounting();

    if (result < 0) {
        log_error("cannot give up capabilities: %s; have this machine's security policy allow that",
                  strerror(-result));
        return FAULT_OTHER;
    }
    /* A core dump would put plaintext on the disk. */
    getrlimit(RLIMIT_CORE, &core);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, core.rlim_max});
    prctl(PR_SET_PDEATHSIG, (long)SIGKILL);
    sigprocmask(SIG_SETMASK, mask, NULL);
    execvp(arguments[0], arguments);
    const int error = errno;

    log_error("cannot run '%.500s': %s; check its name, its mode and PATH", arguments[0],
              strerror(error));
    return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

/* The caller's death comes as SIGCHLD too. */
static int await_program(pid_t program, pid_t caller)
{
    const sigset_t awaited = awaited_signals();
    siginfo_t info;
    int status;

    while (getppid() == caller) {
        for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0;)
            if (ended == program)
                return code_of(status);
        if (sigwaitinfo(&awaited, &info) > 0 && info.si_signo != SIGCHLD && info.si_pid == caller)
            kill(program, info.si_signo);
    }
    return EXIT_SIGNALLED + SIGKILL;
}

/* No number can come to mean another process, since only we can reap these. */
static void signal_children(int number)
{
    AUTO(fclose) FILE *list = fopen("/proc/thread-self/children", "re");
    char word[16];
    uint64_t pid;

    while (list && fscanf(list, "%15s", word) == 1)
        if (text_number(word, 1, INT32_MAX, &pid) == 0)
            kill((pid_t)pid, number);
}

/* False if some are left. Each that ends hands us its own children, who get the signal in turn. */
static bool reap_children(int number, int64_t wait_ms, unsigned *count)
{
    const int64_t deadline_ns = clock_now_ns() + wait_ms * NS_PER_MS;
    const sigset_t awaited = awaited_signals();

    for (bool is_due = true; clock_now_ns() < deadline_ns; is_due = number == SIGKILL) {
        pid_t ended;

        for (; (ended = waitpid(-1, NULL, WNOHANG)) > 0; is_due = true)
            *count += number != 0;
        if (ended < 0)
            return true;
        if (number && is_due)
            signal_children(number);
        sigtimedwait(&awaited, NULL, &(struct timespec){0, KILL_EVERY_MS * NS_PER_MS});
    }
    return false;
}

static void end_leftovers(void)
{
    unsigned count = 0;

    if (!reap_children(0, LINGER_MS, &count) && !reap_children(SIGTERM, TERM_WAIT_MS, &count) &&
        !reap_children(SIGKILL, KILL_WAIT_MS, &count))
        log_warning("the program left processes that do not end, and its files stay in memory "
                    "until they do; 'lsns -t mnt' shows them");
    else if (count)
        log_warning("ended %u process%s that the program left running", count,
                    count == 1 ? "" : "es");
}

static int become_reaper(char *const *arguments, const sigset_t *mask, pid_t caller)
{
    sigset_t all;

    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    const pid_t program =
        prctl(PR_SET_CHILD_SUBREAPER, 1L) || prctl(PR_SET_PDEATHSIG, (long)SIGCHLD) ? -1 : fork();

    if (program == 0)
        _exit(become_program(arguments, mask));
    if (program < 0) {
        log_error("cannot start a process: %s; end some, or raise the limit", strerror(errno));
        return FAULT_OTHER;
    }
    /* The program stays in the caller's job. Whatever kills all of that must spare us. */
    setpgid(0, 0);
    const int code = await_program(program, caller);

    end_leftovers();
    return code;
}

/* The keyboard signals the whole job, so the program has those already. */
static bool is_typed(const siginfo_t *info)
{
    return info->si_code == SI_KERNEL && (info->si_signo == SIGINT || info->si_signo == SIGQUIT);
}

int reaper_run(char *const *arguments, int *code, struct fault *fault)
{
    const sigset_t awaited = awaited_signals();
    const pid_t caller = getpid();
    siginfo_t info;
    sigset_t mask;
    int status = 0;

    /* Where it is ignored, children leave no exit code. */
    (void)signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &awaited, &mask);
    const pid_t reaper = fork();

    if (reaper == 0)
        _exit(become_reaper(arguments, &mask, caller));
    if (reaper < 0)
        return FAIL(fault, FAULT_OTHER, "cannot start a process: %s; end some, or raise the limit",
                    strerror(errno));
    while (waitpid(reaper, &status, WNOHANG) == 0)
        if (sigwaitinfo(&awaited, &info) > 0 && info.si_signo != SIGCHLD && !is_typed(&info))
            kill(reaper, info.si_signo);
    /* What came for the program must not cut the list of changes short. */
    while (sigtimedwait(&awaited, NULL, &(struct timespec){0}) > 0)
        continue;
    sigprocmask(SIG_SETMASK, &mask, NULL);
    if (WIFSIGNALED(status))
        return FAIL(fault, FAULT_OTHER,
                    "the process that watched the program was killed; 'lsns -t mnt' shows any that "
                    "are left, so end those");
    *code = WEXITSTATUS(status);
    return 0;
}
