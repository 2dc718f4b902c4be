#include "client-module/fuse/signals.h"

#include "common/files.h"
#include "common/text.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>

enum {
    TEXT_BYTES_MAX = 16384,
    STAT_FLAGS_FIELD = 7,    /* counted from the end of the command's name; proc(5) */
    TASK_WAS_KILLED = 0x400, /* PF_SIGNALED */
};

#define BIT(signal) (UINT64_C(1) << ((signal)-1))

static int read_proc(pid_t thread, const char *name, char text[TEXT_BYTES_MAX])
{
    AUTO_CLOSE int fd = -1;
    char path[64];
    size_t size;

    TRY(text_format(path, sizeof path, "/proc/%d/task/%d/%s", thread, thread, name));
    fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    TRY(fd_read_all(fd, text, TEXT_BYTES_MAX - 1, &size));
    text[size] = '\0';
    return 0;
}

static uint64_t mask_after(const char *text, const char *label)
{
    const char *found = strstr(text, label);

    return found ? strtoull(found + strlen(label), NULL, 16) : 0;
}

static bool was_killed(pid_t thread)
{
    char text[TEXT_BYTES_MAX];
    const char *field = read_proc(thread, "stat", text) == 0 ? strrchr(text, ')') : NULL;

    for (int i = 0; field && i < STAT_FLAGS_FIELD; i++)
        field = strchr(field + 1, ' ');
    return field && (strtoul(field, NULL, 10) & TASK_WAS_KILLED);
}

enum signalled signals_of(pid_t thread)
{
    const uint64_t deliberate = BIT(SIGHUP) | BIT(SIGINT) | BIT(SIGQUIT) | BIT(SIGUSR1) |
                                BIT(SIGUSR2) | BIT(SIGALRM) | BIT(SIGTERM) | BIT(SIGABRT);
    char text[TEXT_BYTES_MAX];
    uint64_t pending;

    if (read_proc(thread, "status", text) < 0)
        return SIGNALLED_NOT;
    pending = (mask_after(text, "\nSigPnd:") | mask_after(text, "\nShdPnd:")) &
              ~mask_after(text, "\nSigBlk:");
    if ((pending & BIT(SIGKILL)) || (pending & deliberate & ~mask_after(text, "\nSigCgt:")))
        return SIGNALLED_FATALLY;
    /* Reading "stat" would wait for a thread that is in execve. One with no memory is exiting. */
    if (!strstr(text, "\nVmSize:") && was_killed(thread))
        return SIGNALLED_FATALLY;
    return pending & deliberate ? SIGNALLED_CAUGHT : SIGNALLED_NOT;
}
