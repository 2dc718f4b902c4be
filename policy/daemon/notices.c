#include "policy/daemon/notices.h"

#include "common/log.h"

#include <string.h>
#include <sys/socket.h>

/* A guard that loses its connection drops everything, so this is always safe. */
static void dismiss(struct notices *notices, size_t index)
{
    close(notices->guards[index]);
    notices->count--;
    memmove(notices->guards + index, notices->guards + index + 1,
            (notices->count - index) * sizeof *notices->guards);
}

void notices_accept(struct notices *notices)
{
    int guard;

    while ((guard = TEMP_FAILURE_RETRY(accept4(notices->listener, NULL, NULL, SOCK_CLOEXEC))) >=
           0) {
        if (notices->count == GUARDS_MAX)
            dismiss(notices, 0);
        notices->guards[notices->count++] = guard;
    }
    /* A guard left waiting would miss the notice. Ending the service is what still reaches it. */
    if (errno != EAGAIN) {
        log_error("cannot accept the guard: %s; start the server again", strerror(errno));
        _exit(EXIT_FAILURE);
    }
}

void notices_send(struct notices *notices, const struct file_key *file)
{
    static const struct file_key every;

    notices_accept(notices);
    for (size_t i = notices->count; i-- > 0;)
        if (send(notices->guards[i], file ? file : &every, sizeof every,
                 MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
            dismiss(notices, i);
}

void notices_clear(struct notices *notices)
{
    while (notices->count)
        dismiss(notices, 0);
}
