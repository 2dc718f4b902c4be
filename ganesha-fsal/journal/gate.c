#include "ganesha-fsal/journal/gate.h"

#include <fcntl.h>
#include <poll.h>

enum {
    RETRY_MS = 10
};

/* Bytes of the log's file. The locks are advisory, so they do not disturb its contents. */
enum lock_byte {
    TURNSTILE, /* stops newcomers, or a busy server would never be empty */
    ROOM,
    ANNOUNCEMENT,
};

static int set_lock(int fd, enum lock_byte byte, short type)
{
    struct flock lock = {.l_type = type, .l_start = byte, .l_len = 1};

    /* CephFS sees a deadlock when one thread waits at the turnstile while another is inside. */
    while (TEMP_FAILURE_RETRY(fcntl(fd, F_OFD_SETLKW, &lock))) {
        if (errno != EDEADLK)
            return -errno;
        poll(NULL, 0, RETRY_MS);
    }
    return 0;
}

static bool is_locked(int fd, enum lock_byte byte)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};

    return fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

/*
 * One thread at a time. Each wait takes a thread of ceph-fuse's, which the backup and the heartbeat
 * need too, and libfuse 3.12 or later allows ten by default.
 */
static int pass_turnstile(struct gate *gate)
{
    WITH_LOCK(&gate->waiting);

    return set_lock(gate->fd, TURNSTILE, F_RDLCK) ?: set_lock(gate->fd, TURNSTILE, F_UNLCK);
}

int gate_enter(struct gate *gate)
{
    if (is_locked(gate->fd, TURNSTILE))
        TRY(pass_turnstile(gate));
    WITH_LOCK(&gate->mutex);

    if (!gate->inside)
        TRY(set_lock(gate->fd, ROOM, F_RDLCK));
    gate->inside++;
    return 0;
}

void gate_leave(struct gate *gate)
{
    WITH_LOCK(&gate->mutex);

    if (!--gate->inside)
        set_lock(gate->fd, ROOM, F_UNLCK);
}

int gate_announce(struct gate *gate)
{
    return set_lock(gate->fd, ANNOUNCEMENT, F_RDLCK);
}

int gate_shut(int log_fd)
{
    TRY(set_lock(log_fd, TURNSTILE, F_WRLCK));
    return set_lock(log_fd, ROOM, F_WRLCK);
}

bool gate_is_announced(int log_fd)
{
    return is_locked(log_fd, ANNOUNCEMENT);
}
