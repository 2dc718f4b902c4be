#include "server/heartbeat.h"

#include "common/clock.h"
#include "common/pool.h"
#include "server/ceph.h"
#include "server/process.h"

#include <fcntl.h>
#include <poll.h>

enum {
    BEAT_MS = 1000,
    ANSWER_GAP_MAX_S = 5,
    COUNT_BITS = 62 - CEPH_MOUNT_ID_BITS,
    COUNT_MASK = (1 << COUNT_BITS) - 1,
};

static off_t place; /* of the lock: the id and then the count. The thread's, once that runs */
static pthread_mutex_t beating = PTHREAD_MUTEX_INITIALIZER;
static bool is_stopped; /* under beating */

static int set_lock(short type, off_t byte)
{
    struct flock lock = {.l_type = type, .l_start = byte, .l_len = 1};

    return fcntl(LEASE_FD, F_SETLK, &lock) ? -errno : 0;
}

/*
 * It steps by two, since an MDS merges locks that touch, and gets such large offsets wrong.
 * A failure means that the lease is lost, which the keeper finds out by itself.
 */
static void *keep_beating(void *unused)
{
    (void)unused;
    for (;;) {
        const off_t next = (place & ~COUNT_MASK) | ((place + 2) & COUNT_MASK);

        poll(NULL, 0, BEAT_MS);
        WITH_LOCK(&beating);

        if (is_stopped)
            return NULL;
        if (set_lock(F_RDLCK, next) == 0 && set_lock(F_UNLCK, place) == 0)
            place = next;
    }
}

int heartbeat_start(uint64_t mount_id)
{
    pthread_t thread;

    place = (off_t)(mount_id << COUNT_BITS);
    return set_lock(F_RDLCK, place) ?: thread_start(&thread, keep_beating, NULL);
}

void heartbeat_stop(void)
{
    WITH_LOCK(&beating);

    is_stopped = true;
}

int heartbeat_look(struct heartbeat_watch *watch)
{
    AUTO_CLOSE int fd = open(LEASE_FILE, O_RDONLY | O_CLOEXEC);
    struct flock found = {.l_type = F_WRLCK};

    if (fd < 0 || fcntl(fd, F_GETLK, &found) || found.l_type == F_UNLCK) {
        *watch = (struct heartbeat_watch){0};
        return 0;
    }
    const int64_t now_ns = clock_now_ns();
    const uint64_t mount_id = found.l_start >> COUNT_BITS;
    const unsigned count = found.l_start & COUNT_MASK;
    const bool has_moved = watch->mount_id != mount_id || watch->count != count;
    /* Whatever kept us waiting may have held up the heartbeat too. */
    const bool is_late = now_ns - watch->answered_ns > ANSWER_GAP_MAX_S * NS_PER_S;

    *watch = (struct heartbeat_watch){
        mount_id, count, has_moved || is_late ? now_ns : watch->silent_since_ns, now_ns};
    return (int)((now_ns - watch->silent_since_ns) / NS_PER_S);
}
