#include "client-module/daemon/launch.h"

#include "client-module/daemon/logging.h"
#include "client-module/daemon/mount_table.h"
#include "common/clock.h"
#include "common/log.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#define FUSE_DEVICE "/dev/fuse"

enum {
    RETRY_PAUSE_SECONDS_MAX = 10
};

struct launch {
    struct share *share;
    struct daemon_settings settings;
};

static int check_mount_point(const char *path, struct mount_entry *entry, struct fault *fault)
{
    struct stat status;

    TRY(mount_table_require_free(path, entry, fault));
    if (stat(entry->path, &status) == 0 && !S_ISDIR(status.st_mode))
        return FAIL(fault, FAULT_OTHER,
                    "mount point '%.500s' is not a directory; give an empty directory", path);
    /* Write access is what fusermount3 demands. */
    if (access(entry->path, geteuid() == 0 ? F_OK : W_OK | X_OK) == 0)
        return 0;
    if (errno == ENOENT)
        return FAIL(fault, FAULT_OTHER, "mount point '%.500s' does not exist; create it with mkdir",
                    path);
    return FAIL(fault, errno == EACCES ? FAULT_DENIED : FAULT_OTHER,
                "cannot use mount point '%.500s': %s; give a directory of your own", path,
                strerror(errno));
}

int launch_check_device(struct fault *fault)
{
    AUTO_CLOSE int device = open(FUSE_DEVICE, O_RDWR | O_CLOEXEC);

    if (device >= 0)
        return 0;
    if (errno == EACCES || errno == EPERM)
        return FAIL(fault, FAULT_DENIED,
                    "no access to FUSE: " FUSE_DEVICE ": %s; mount as root, or have root run "
                    "'chmod 666 " FUSE_DEVICE "' or pass the device to this container",
                    strerror(errno));
    return FAIL(fault, FAULT_OTHER,
                "FUSE is not available: " FUSE_DEVICE ": %s; run 'modprobe fuse', or pass the "
                "device to this container",
                strerror(errno));
}

static int run_daemon(void *context, struct background *background, struct fault *fault)
{
    const struct launch *launch = context;

    return daemon_run(launch->share, &launch->settings, background, fault);
}

/* The kernel holds this request until the daemon serves. Even a refusal is an answer. */
static int await_answer(const char *mount_point, struct fault *fault)
{
    struct stat status;

    if (stat(mount_point, &status) && (errno == ENOTCONN || errno == ECONNABORTED))
        return FAIL(fault, FAULT_OTHER,
                    "the daemon died as it started; run 'rtnfs unmount', then try --foreground");
    return 0;
}

static int run_in_background(struct launch *launch, struct fault *fault)
{
    const int64_t deadline_ns = clock_now_ns() + launch->settings.retry_ns;

    if (!launch->settings.no_syslog)
        logging_add_syslog(launch->settings.mount.mount_point);
    for (unsigned tries = 1; background_run(run_daemon, launch, fault) < 0; tries++) {
        if (fault->kind != FAULT_UNREACHABLE || clock_now_ns() >= deadline_ns)
            return -ECANCELED;
        if (tries == 1)
            log_warning("will keep trying: %s", fault->text);
        *fault = (struct fault){0};
        sleep(tries < RETRY_PAUSE_SECONDS_MAX ? tries : RETRY_PAUSE_SECONDS_MAX);
    }
    return await_answer(launch->settings.mount.mount_point, fault);
}

int launch_mount(struct share *share, const struct daemon_settings *settings,
                 const char *mount_point, bool foreground, struct fault *fault)
{
    struct launch launch = {share, *settings};
    struct mount_entry place;

    TRY(check_mount_point(mount_point, &place, fault));
    TRY(launch_check_device(fault));
    launch.settings.mount.mount_point = place.path;
    return foreground ? run_daemon(&launch, NULL, fault) : run_in_background(&launch, fault);
}
