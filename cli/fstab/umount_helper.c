/*
 * umount.fuse.rtnfs. The kernel lets a FUSE mount go without waiting for its daemon, and at
 * shutdown the network goes next. So this waits before and after, and leaves the rest to `umount
 * -i`: what the options mean, and who may unmount.
 */
#include "cli/fstab/helper.h"
#include "client-module/daemon/control.h"
#include "client-module/daemon/unmount.h"
#include "common/log.h"
#include "common/program.h"

#include <getopt.h>
#include <libmount/libmount.h>
#include <spawn.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/wait.h>

#define UMOUNT "/bin/umount"

struct call {
    const char *path;
    const char *namespace;
    char letters[16]; /* for umount, as one word */
};

static int refuse(struct fault *fault)
{
    return FAIL(fault, FAULT_USAGE, "this is a helper for umount; use 'umount MNT'");
}

static int parse(int argc, char **argv, struct call *call, struct fault *fault)
{
    /* -c keeps umount from touching a mount that may be hung, but is for root alone. */
    char *next = stpcpy(call->letters, getuid() == 0 ? "-ic" : "-i");

    for (int code; (code = getopt(argc, argv, "-:flnrvt:N:")) != -1;) {
        if (code == '?' || code == ':' || (code == 1 && call->path))
            return refuse(fault);
        if (code == 1)
            call->path = optarg;
        else if (code == 'N')
            call->namespace = optarg;
        else if (code != 't' && !strchr(call->letters, code))
            *next++ = (char)code;
    }
    return call->path ? 0 : refuse(fault);
}

static int run_umount(const struct call *call, const char *path, struct fault *fault)
{
    const char *here[] = {"umount", call->letters, "--", path, NULL};
    const char *there[] = {"umount", call->letters, "-N", call->namespace, "--", path, NULL};
    pid_t child;
    int status;
    int error = posix_spawn(&child, UMOUNT, NULL, NULL,
                            (char *const *)(call->namespace ? there : here), environ);

    if (error || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        return FAIL(fault, FAULT_OTHER, "cannot run " UMOUNT ": %s; use 'rtnfs unmount'",
                    strerror(error ? error : errno));
    return WIFEXITED(status) ? WEXITSTATUS(status) : MNT_EX_FAIL;
}

/* For a mount whose daemon cannot be asked to write out. */
static int run_umount_blindly(const struct call *call, const char *path, const char *reason,
                              struct fault *fault)
{
    const int code = run_umount(call, path, fault);

    if (code == 0)
        log_warning("unmounted '%.500s' without waiting for its data, since %s; what was not "
                    "synced may be lost",
                    path, reason);
    return code;
}

/* If all is on the server already, a server that is away holds nothing up. */
static int write_out(const struct mount_entry *mount, bool force, struct process *daemon,
                     struct fault *fault)
{
    AUTO_CLOSE int inquiry = control_send(mount, CONTROL_STATUS);
    AUTO_CLOSE int connection = -1;
    AUTO(json_decref) json_t *status = NULL;

    TRY(inquiry);
    daemon->pid = control_peer(inquiry);
    daemon->pidfd = pidfd_open(daemon->pid, 0);
    if (control_receive(inquiry, CONTROL_PATIENCE_MS, &status) == 0 &&
        json_integer_value(json_object_get(status, "open_files")) == 0 &&
        json_integer_value(json_object_get(status, "spooled_operations")) == 0)
        return 0;
    connection = control_send(mount, CONTROL_SYNC);
    return connection < 0 ? connection
                          : unmount_await_sync(mount, connection, force, "'umount -f'", fault);
}

/* A daemon answers only while its mount lives on, as at another path. */
static bool has_let_go(const struct mount_entry *mount)
{
    AUTO_CLOSE int inquiry = control_send(mount, CONTROL_STATUS);
    AUTO(json_decref) json_t *status = NULL;

    return inquiry < 0 || control_receive(inquiry, CONTROL_PATIENCE_MS, &status) < 0;
}

int helper_umount(int argc, char **argv, struct fault *fault)
{
    SCOPED(process_close) struct process daemon = PROCESS_NONE;
    struct call call = {0};
    struct mount_entry mount;
    struct fault unfound = {0};
    bool force;
    int code;

    TRY(parse(argc, argv, &call, fault));
    if (call.namespace)
        return run_umount_blindly(&call, call.path, "it is in another namespace", fault);
    if (mount_table_find_own(call.path, &mount, &unfound) < 0)
        return run_umount_blindly(&call, call.path,
                                  unfound.kind == FAULT_DENIED
                                      ? "another user mounted it"
                                      : "it was not found in the table of mounts",
                                  fault);
    force = strpbrk(call.letters, "fl") != NULL;
    code = write_out(&mount, force, &daemon, fault);
    if (code < 0 && fault->kind != FAULT_NONE && !force)
        return code;
    if (code < 0 && code != -ESRCH && !force)
        return FAIL(fault, FAULT_OTHER,
                    "cannot reach the daemon of '%.500s': %s; try again, or use 'umount -f'",
                    mount.path, strerror(-code));
    if (code < 0)
        return run_umount_blindly(&call, mount.path, "its daemon has died or is out of reach",
                                  fault);
    const bool has_refused = !force && unmount_has_refused(&mount);

    code = run_umount(&call, mount.path, fault);
    if (code == 0 && !force && daemon.pidfd >= 0 && has_let_go(&mount))
        process_ended(&daemon, UNMOUNT_EXIT_WAIT_MS);
    if (code == 0 && has_refused)
        return FAIL(fault, FAULT_OTHER, "the mount at '%.500s' " UNMOUNT_REFUSED_TEXT, mount.path);
    return code;
}
