#include "server/lease.h"

#include "common/clock.h"
#include "common/files.h"
#include "common/log.h"
#include "common/text.h"
#include "server/ceph.h"
#include "server/daemons.h"
#include "server/heartbeat.h"
#include "server/process.h"
#include "server/supervisor.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <sys/file.h>
#include <sys/utsname.h>

#define HOLDER_FILE SHARED_FILES "/holder"

enum {
    PATIENCE_S = 5, /* a server whose Ganesha has just died needs a moment to let go */
    SUSPECT_S = 3,  /* of a heartbeat's silence */
    TAKE_OVER_S = 2 * HEARTBEAT_SILENCE_S,
    BREAK_IN_S = 60,
    RETRY_MS = 100,
    STANDBY_RETRY_MS = 500,
    HOLDER_MAX = PATH_MAX + 128,
};

int lease_create(struct fault *fault)
{
    AUTO_CLOSE int fd = open(LEASE_FILE, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    char name[32];
    uint64_t id;

    if (fd < 0 || random_fill(&id, sizeof id) < 0 ||
        text_format(name, sizeof name, "rtnfs-%016" PRIx64, id) < 0 ||
        fd_write_all(fd, span_of_text(name)) < 0 || fsync(fd))
        return FAIL(fault, FAULT_OTHER,
                    "cannot make the server's " LEASE_FILE ": %s; give --ceph an empty folder "
                    "that this Ceph user may write to",
                    strerror(errno));
    return 0;
}

/* A standby that is made later starts from the settings that are in use. */
static int announce(const struct folder *folder, struct fault *fault)
{
    struct utsname machine = {0};

    uname(&machine);
    TRY(settings_save(SHARED_FILES "/" SETTINGS_FILE, &folder->settings, fault));
    return folder_write(HOLDER_FILE, fault, "%s:%s", machine.nodename, folder->path);
}

/*
 * A daemon that lives after we have a share has held its own all along, so the lease is this
 * machine's. With none, nobody else may have a share. Ceph converts a lock in one step.
 */
static int try_lock(int fd, bool *fresh)
{
    if (flock(fd, LOCK_SH | LOCK_NB))
        return -errno;
    *fresh = !daemons_any_running();
    return *fresh && (flock(fd, LOCK_EX | LOCK_NB) || flock(fd, LOCK_SH | LOCK_NB)) ? -errno : 0;
}

static int try_mounted(struct folder *folder, bool *fresh)
{
    int fd = open(LEASE_FILE, O_RDONLY | O_CLOEXEC);
    int result = fd < 0 ? -errno : try_lock(fd, fresh);

    if (result == 0) {
        folder->lease = fd;
    } else if (fd >= 0) {
        flock(fd, LOCK_UN); /* FUSE would only get round to it after the close */
        close(fd);
    }
    return result;
}

/* -EWOULDBLOCK, with no fault, while another has it. */
static int try_once(struct folder *folder, struct fault *fault)
{
    const char *path = folder->settings.ceph.path;
    bool fresh = false;
    bool mounted;

    TRY(ceph_is_mounted(&mounted, fault));
    int result = mounted ? try_mounted(folder, &fresh) : -ENOTCONN;
    /* The mount is dead or evicted. Daemons that depend on it have lost the lease. */
    if (result < 0 && result != -EWOULDBLOCK) {
        daemons_kill();
        TRY(ceph_mount(folder, path, false, fault));
        result = try_mounted(folder, &fresh);
    }
    if (result < 0 && result != -EWOULDBLOCK)
        return FAIL(fault, FAULT_OTHER,
                    "cannot lock %s/lease in CephFS: %s; check that ceph in %s/" SETTINGS_FILE
                    " names the server's folder",
                    path, strerror(-result), folder->path);
    return result == 0 && fresh ? announce(folder, fault) : result;
}

/* Two machines that try in step would get in each other's way every time. */
static int jittered(int ms)
{
    return ms + (int)(clock_now_ns() / 1000 % ms);
}

static void read_holder(char out[HOLDER_MAX])
{
    AUTO_FREE char *text = NULL;
    struct fault unknown;

    text_escape(folder_read(HOLDER_FILE, HOLDER_MAX, &text, &unknown) == 0 ? text : "a server", out,
                HOLDER_MAX);
}

static int check_kind(const struct folder *folder, struct fault *fault)
{
    if (folder_is_shared() == (*folder->settings.ceph.path != '\0'))
        return 0;
    return FAIL(fault, FAULT_OTHER,
                "the setting ceph was added to or taken from %s/" SETTINGS_FILE "; undo that, and "
                "move a server with `rtnfs server backup` and `restore`",
                folder->path);
}

/*
 * Returns whether the holder seems hung. Only the mount that was silent is evicted, so a standby
 * that decides late cannot harm one that has taken over meanwhile.
 */
static bool evict_if_hung(const struct folder *folder, struct heartbeat_watch *watch)
{
    const int silent_s = heartbeat_look(watch);
    struct fault fault = {0};

    if (silent_s >= HEARTBEAT_SILENCE_S) {
        log_warning("the machine that serves has been silent for %d s; evicting it", silent_s);
        if (ceph_evict_mount(folder, watch->mount_id, &fault) < 0)
            log_warning("%s; see `ceph status`", fault.text);
        *watch = (struct heartbeat_watch){0};
    }
    return silent_s >= SUSPECT_S;
}

static int take(struct folder *folder, bool may_evict, struct fault *fault)
{
    struct heartbeat_watch watch = {0};
    char holder[HOLDER_MAX];

    TRY(check_kind(folder, fault));
    if (!folder_is_shared())
        return 0;
    int result = try_once(folder, fault);
    const int64_t began_ns = clock_now_ns();
    int64_t deadline_ns = began_ns + PATIENCE_S * NS_PER_S;
    while (result == -EWOULDBLOCK && clock_now_ns() < deadline_ns) {
        if (may_evict && clock_now_ns() < began_ns + TAKE_OVER_S * NS_PER_S &&
            evict_if_hung(folder, &watch))
            deadline_ns = clock_now_ns() + PATIENCE_S * NS_PER_S;
        poll(NULL, 0, jittered(RETRY_MS));
        result = try_once(folder, fault);
    }
    if (result != -EWOULDBLOCK)
        return result;
    read_holder(holder);
    return FAIL(fault, FAULT_OTHER,
                "%s in CephFS is in use by %.400s; run this there, or stop that server first. If "
                "it has died, `rtnfs server run` takes over",
                folder->settings.ceph.path, holder);
}

int lease_take(struct folder *folder, struct fault *fault)
{
    return take(folder, false, fault);
}

int lease_take_over(struct folder *folder, struct fault *fault)
{
    return take(folder, true, fault);
}

static int stand_by(struct folder *folder, struct fault *fault)
{
    AUTO_CLOSE int claim = process_claim(STANDBY_DAEMON);
    struct heartbeat_watch watch = {0};
    int result = -EWOULDBLOCK;

    if (claim < 0)
        return FAIL(fault, FAULT_OTHER, "the server in %s is already standing by; stop it first",
                    folder->path);
    /* Reading the holder's name could take a minute, if that machine has hung. */
    log_info("standing by, while another server has %s in CephFS", folder->settings.ceph.path);
    supervisor_notify("Standing by");
    folder_unlock(folder);
    /* `stop` holds the folder's lock while it waits for us to end. */
    while (result == -EWOULDBLOCK) {
        if (supervisor_await_signal(jittered(STANDBY_RETRY_MS)))
            return LEASE_GIVEN_UP;
        if (!folder_try_lock(folder))
            continue;
        result = try_once(folder, fault);
        if (result == -EWOULDBLOCK)
            evict_if_hung(folder, &watch);
        if (result < 0)
            folder_unlock(folder);
    }
    return result;
}

int lease_await(struct folder *folder, struct fault *fault)
{
    TRY(check_kind(folder, fault));
    int result = folder_is_shared() ? try_once(folder, fault) : 0;

    return result == -EWOULDBLOCK ? stand_by(folder, fault) : result;
}

int lease_break_in(const struct folder *folder, struct fault *fault)
{
    const int64_t deadline_ns = clock_now_ns() + BREAK_IN_S * NS_PER_S;

    while (folder_is_shared() && !folder_try_lock(folder)) {
        if (clock_now_ns() > deadline_ns) {
            log_warning("%s has been busy for %d s; killing the server", folder->path, BREAK_IN_S);
            daemons_kill();
            break;
        }
        poll(NULL, 0, RETRY_MS);
    }
    return folder_lock(folder, fault);
}

int lease_release(struct folder *folder, struct fault *fault)
{
    SCOPED(process_close) struct process standby = PROCESS_NONE;

    close_scoped(&folder->lease);
    folder->lease = -1;
    if (fchdir(folder->fd) || !folder_is_shared())
        return 0;
    /* Whoever has the folder's lock comes here too when they end. */
    if (!folder_try_lock(folder))
        return 0;
    TRY(process_find(STANDBY_DAEMON, &standby, fault));
    if (standby.pid || daemons_any_running())
        return 0;
    int result = ceph_unmount(fault);
    return result == -EBUSY ? 0 : result;
}
