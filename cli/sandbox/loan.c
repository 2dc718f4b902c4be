#include "cli/sandbox/loan.h"

#include "client-module/daemon/control.h"
#include "common/files.h"
#include "common/log.h"
#include "common/text.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>

enum {
    /* Often, since this clock stands still while the machine sleeps, and the server's does not. */
    RENEW_MS = 600 * 1000,
    DELETION_WAIT_MS = 5000,
};

static void answer(int socket, int result, struct fault *fault)
{
    if (result < 0 && fault->kind == FAULT_NONE)
        fault_set(fault, FAULT_OTHER, "cannot ask the mount's daemon: %s; see 'rtnfs status'",
                  strerror(-result));
    send(socket, fault, sizeof *fault, MSG_NOSIGNAL);
}

/* It may outlive the command, so it keeps no terminal, pipe or directory of the caller's. */
static int detach(int socket)
{
    sigset_t all;

    sigfillset(&all);
    if (sigprocmask(SIG_BLOCK, &all, NULL) || setsid() < 0 || chdir("/") ||
        dup2(socket, STDIN_FILENO) < 0)
        return -errno;
    closefrom(STDOUT_FILENO);
    return open("/dev/null", O_WRONLY) < 0 || dup(STDOUT_FILENO) < 0 ? -errno : 0;
}

static void keep(const struct mounted *mounted, const struct snapshot_order *order, int socket)
{
    struct fault fault = {0};
    const int taken = mounted_take(mounted, order, &fault);

    answer(socket, taken, &fault);
    if (taken < 0)
        return;
    /* A renewal that fails has a day's worth of others behind it. */
    while (poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, RENEW_MS) <= 0)
        (void)!mounted_take(mounted, order, &(struct fault){0});
    /* One that someone has deleted meanwhile is no failure. */
    const int dropped = mounted_set(mounted, KEY_DROP, span_of_text(order->name), &fault);

    answer(socket, mounted_explain("delete it", dropped == -ENOENT ? 0 : dropped, &fault), &fault);
}

static int await_answer(const struct loan *loan, int timeout_ms, struct fault *fault)
{
    const ssize_t size = control_read(loan->socket, timeout_ms, fault, sizeof *fault);

    if (size == -ETIMEDOUT)
        return -ETIMEDOUT;
    if (size < 0)
        return FAIL(fault, FAULT_OTHER,
                    "the process that keeps the snapshot has gone; see 'rtnfs snapshot list'");
    return fault->kind == FAULT_NONE ? 0 : -ECANCELED;
}

int loan_begin(const struct mounted *mounted, struct loan *loan, struct fault *fault)
{
    uint64_t number;
    int ends[2];

    TRY(random_fill(&number, sizeof number));
    loan->order.kind = SNAPSHOT_TEMPORARY;
    TRY(text_format(loan->order.name, sizeof loan->order.name, "sandbox-%016" PRIx64, number));
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
        return -errno;
    const pid_t pid = fork();
    int result = pid < 0 ? -errno : 0;

    if (pid == 0) {
        if (detach(ends[1]) == 0)
            keep(mounted, &loan->order, STDIN_FILENO);
        _exit(0);
    }
    close(ends[1]);
    loan->socket = ends[0];
    result = result ?: await_answer(loan, -1, fault);
    if (result < 0) {
        close(loan->socket);
        loan->socket = -1;
    }
    return result;
}

void loan_end(struct loan *loan)
{
    struct fault fault = {0};

    if (loan->socket < 0)
        return;
    shutdown(loan->socket, SHUT_WR);
    const int result = await_answer(loan, DELETION_WAIT_MS, &fault);

    if (result == -ETIMEDOUT)
        log_warning("the server does not answer; snapshot '%s' will be deleted once it does",
                    loan->order.name);
    else if (result < 0)
        log_warning("snapshot '%s' is left, and ends by itself within a day: %s", loan->order.name,
                    fault.text);
    close(loan->socket);
}
