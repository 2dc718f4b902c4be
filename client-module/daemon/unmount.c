#include "client-module/daemon/unmount.h"

#include "client-module/daemon/control_wait.h"
#include "common/log.h"
#include "common/program.h"
#include "common/text.h"

#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/pidfd.h>

enum {
    SILENT_SECONDS_FORCED_MAX = 3,
    EXIT_WAIT_FORCED_MS = 2000,
};

static int await_sync(const struct mount_entry *mount, int connection, bool force,
                      const char *force_option, struct fault *fault)
{
    char remedy[128];
    struct wait_limit limit = {force ? SILENT_SECONDS_FORCED_MAX : CONTROL_SILENT_SECONDS, remedy};
    AUTO(json_decref) json_t *reply = NULL;
    int result;

    TRY(text_format(remedy, sizeof remedy, "wait for the server, or give them up with %s",
                    force_option));
    result = control_wait(mount, connection, limit, &reply, fault);
    if (fault->kind != FAULT_NONE)
        return result;
    if (result == 0)
        result = -(int)json_integer_value(json_object_get(reply, "errno"));
    if (result < 0)
        return FAIL(fault, result == -ETIMEDOUT ? FAULT_UNREACHABLE : FAULT_OTHER,
                    "cannot write out what '%.500s' holds: %s; see 'rtnfs status', or give it up "
                    "with %s",
                    mount->path, strerror(-result), force_option);
    return 0;
}

int unmount_await_sync(const struct mount_entry *mount, int connection, bool force,
                       const char *force_option, struct fault *fault)
{
    int result = await_sync(mount, connection, force, force_option, fault);

    if (result == 0 || !force)
        return result;
    log_warning("unmounting by force, though %.*s", (int)(strrchr(fault->text, ';') - fault->text),
                fault->text);
    return 0;
}

static void warn_of_pins(const struct mount_entry *mount)
{
    AUTO(json_decref) json_t *status = NULL;

    if (control_status(mount, &status, &(struct fault){0}) == 0 &&
        json_is_false(json_object_get(status, "pins_current")) &&
        !json_is_true(json_object_get(status, "offline")))
        log_warning("the disk cache may lack some of what is pinned; before working offline, mount "
                    "again and run 'rtnfs pin'");
}

static json_int_t count_offline(const struct mount_entry *mount)
{
    AUTO(json_decref) json_t *status = NULL;

    return control_status(mount, &status, &(struct fault){0}) < 0
               ? 0
               : json_integer_value(json_object_get(status, "offline_operations"));
}

int unmount_sync(const struct mount_entry *mount, struct fault *fault)
{
    AUTO_CLOSE int connection = control_send(mount, CONTROL_SYNC);

    if (connection < 0)
        return FAIL(fault, FAULT_OTHER, "cannot reach the daemon of '%.500s': %s; try again",
                    mount->path, strerror(-connection));
    TRY(unmount_await_sync(mount, connection, false, "'rtnfs unmount --force'", fault));
    const json_int_t offline = count_offline(mount);

    if (offline)
        return FAIL(fault, FAULT_UNREACHABLE,
                    "the server is away, and lacks %lld operations on '%.500s'; they are safe on "
                    "this machine's disk, "
                    "so try again when it is back",
                    offline, mount->path);
    return 0;
}

bool unmount_has_refused(const struct mount_entry *mount)
{
    AUTO(json_decref) json_t *status = NULL;

    if (control_status(mount, &status, &(struct fault){0}) < 0)
        return false;
    if (json_is_string(json_object_get(status, "ledger_error")))
        log_warning("%s", json_string_value(json_object_get(status, "ledger_error")));
    return json_integer_value(json_object_get(status, "refused_operations"));
}

static int unmount_as_root(const struct mount_entry *mount, bool force, struct fault *fault)
{
    /* MNT_FORCE would break the mount for its other paths too. */
    int forcing = MNT_DETACH | (mount->has_twin ? 0 : MNT_FORCE);

    if (umount2(mount->path, UMOUNT_NOFOLLOW | (force ? forcing : 0)) == 0)
        return 0;
    if (errno == EBUSY)
        return -EBUSY;
    return FAIL(fault, errno == EPERM ? FAULT_DENIED : FAULT_OTHER,
                "cannot unmount '%.500s': %s; unmount it from where it was mounted", mount->path,
                strerror(errno));
}

static int unmount_as_user(const char *path, bool force, struct fault *fault)
{
    const struct program program = {
        .package = "fuse3",
        .arguments = (const char *[]){"fusermount3", force ? "-uz" : "-u", "--", path, NULL},
        .environment = (const char *[]){"LC_ALL=C", NULL},
    };
    int result = program_run(&program, "", fault);

    return result < 0 && strstr(fault->text, strerror(EBUSY)) ? -EBUSY : result;
}

static int detach(const struct mount_entry *mount, bool force, struct fault *fault)
{
    int result = geteuid() == 0 ? unmount_as_root(mount, force, fault)
                                : unmount_as_user(mount->path, force, fault);

    if (result == -EBUSY)
        return FAIL(fault, FAULT_OTHER,
                    "'%.500s' is busy; close its files and leave its directories ('fuser -vm' "
                    "names the programs), or use --force",
                    mount->path);
    return result;
}

static int await_exit(const struct process *daemon, const char *path, struct fault *fault)
{
    if (process_ended(daemon, UNMOUNT_EXIT_WAIT_MS))
        return 0;
    return FAIL(fault, FAULT_OTHER,
                "'%.500s' is written out and unmounted here, but its daemon still runs; unmount "
                "its copy in another mount namespace, or end process %d",
                path, daemon->pid);
}

/* Whatever could be saved has been, so the daemon gets only a moment to say goodbye. */
static int end_daemon(const struct process *daemon, const char *path, struct fault *fault)
{
    pidfd_send_signal(daemon->pidfd, SIGTERM, NULL, 0);
    if (!process_ended(daemon, EXIT_WAIT_FORCED_MS))
        pidfd_send_signal(daemon->pidfd, SIGKILL, NULL, 0);
    return await_exit(daemon, path, fault);
}

int unmount_and_wait(const struct mount_entry *mount, bool force, struct fault *fault)
{
    SCOPED(process_close) struct process daemon = PROCESS_NONE;
    AUTO_CLOSE int connection = control_send(mount, CONTROL_SYNC);

    if (connection == -ESRCH) {
        TRY(detach(mount, force, fault));
        log_warning("found no daemon for '%s'; if it died, data that was not synced may be lost",
                    mount->path);
        return 0;
    }
    if (connection < 0)
        return FAIL(fault, FAULT_OTHER, "cannot reach the daemon of '%.500s': %s; try again",
                    mount->path, strerror(-connection));
    daemon.pid = control_peer(connection);
    daemon.pidfd = pidfd_open(daemon.pid, 0);
    TRY(unmount_await_sync(mount, connection, force, "--force", fault));
    const bool has_refused = !force && unmount_has_refused(mount);

    const json_int_t offline = count_offline(mount);

    warn_of_pins(mount);
    TRY(detach(mount, force, fault));
    if (offline)
        log_warning("%lld operations that were done offline are only on this machine; mount it "
                    "again to deliver them",
                    offline);
    if (mount->has_twin) /* which keeps the daemon */
        return 0;
    TRY((force ? end_daemon : await_exit)(&daemon, mount->path, fault));
    return has_refused ? FAIL(fault, FAULT_OTHER, "the mount at '%.500s' " UNMOUNT_REFUSED_TEXT,
                              mount->path)
                       : 0;
}
