#include "cli/credential/prompt.h"

#include "common/files.h"

#include <fcntl.h>
#include <signal.h>
#include <termios.h>

static const int fatal_signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};

/* For the signal handler, which must not leave the terminal silent. */
static int silenced_terminal;
static struct termios usual_modes;

static void restore_and_die(int signal_number)
{
    tcsetattr(silenced_terminal, TCSAFLUSH, &usual_modes);
    (void)raise(signal_number);
}

static int ask(int terminal, const char *question, struct secret *line)
{
    uint8_t *bytes = secret_bytes(line);

    TRY(fd_write_all(terminal, span_of_text(question)));
    for (size_t size = 0; size < secret_span(line).size; size++) {
        ssize_t got = TEMP_FAILURE_RETRY(read(terminal, bytes + size, 1));

        if (got < 0)
            return -errno;
        if (got == 0 || bytes[size] == '\n') {
            secret_shorten(line, size);
            return fd_write_all(terminal, span_of_text("\n"));
        }
    }
    return -EFBIG;
}

int prompt_read(const char *question, struct secret *line)
{
    AUTO_CLOSE int terminal = open("/dev/tty", O_RDWR | O_NOCTTY | O_CLOEXEC);
    struct sigaction restoring = {.sa_handler = restore_and_die, .sa_flags = SA_RESETHAND};
    struct sigaction before[COUNT_OF(fatal_signals)];
    struct termios silent;
    int result;

    if (terminal < 0 || tcgetattr(terminal, &usual_modes))
        return -ENXIO;
    silenced_terminal = terminal;
    for (size_t i = 0; i < COUNT_OF(fatal_signals); i++) {
        sigaction(fatal_signals[i], NULL, &before[i]);
        if (before[i].sa_handler != SIG_IGN)
            sigaction(fatal_signals[i], &restoring, NULL);
    }
    silent = usual_modes;
    silent.c_lflag = (silent.c_lflag | ICANON) & ~(tcflag_t)(ECHO | ECHONL);
    /* A shell would turn echo back on for a suspended job, and leave it on. */
    silent.c_cc[VSUSP] = _POSIX_VDISABLE;
    result = tcsetattr(terminal, TCSADRAIN, &silent) ? -errno : ask(terminal, question, line);
    /* What is left of a line that was too long must not reach the shell. */
    tcsetattr(terminal, result < 0 ? TCSAFLUSH : TCSADRAIN, &usual_modes);
    for (size_t i = 0; i < COUNT_OF(fatal_signals); i++)
        sigaction(fatal_signals[i], &before[i], NULL);
    return result;
}
