/* rtnfs mount: checks what it can before any passphrase, and starts the daemon. */
#include "cli/mount.h"

#include "cli/command.h"
#include "cli/daemon/daemon.h"
#include "cli/daemon/logging.h"
#include "cli/options.h"
#include "common/clock.h"
#include "common/log.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#define FUSE_DEVICE "/dev/fuse"

enum {
    RETRY_PAUSE_SECONDS_MAX = 10
};

int mount_check_words(struct mount_request *request, struct fault *fault)
{
    TRY(mount_options_check(&request->options, fault));
    return share_parse(&request->share, !request->options.plain, fault);
}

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

int mount_check_device(struct fault *fault)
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

int mount_check_place(struct mount_request *request, const char *mount_point, struct fault *fault)
{
    TRY(check_mount_point(mount_point, &request->place, fault));
    request->options.mount.mount_point = request->place.path;
    return mount_check_device(fault);
}

static int run_daemon(void *context, struct background *background, struct fault *fault)
{
    struct mount_request *request = context;

    return daemon_run(&request->share, &request->options, background, fault);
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

int mount_in_background(struct mount_request *request, struct fault *fault)
{
    const int64_t deadline_ns = clock_now_ns() + request->options.retry_ns;

    if (!request->options.no_syslog)
        logging_add_syslog(request->place.path);
    for (unsigned tries = 1; background_run(run_daemon, request, fault) < 0; tries++) {
        if (fault->kind != FAULT_UNREACHABLE || clock_now_ns() >= deadline_ns)
            return -ECANCELED;
        if (tries == 1)
            log_warning("will keep trying: %s", fault->text);
        *fault = (struct fault){0};
        sleep(tries < RETRY_PAUSE_SECONDS_MAX ? tries : RETRY_PAUSE_SECONDS_MAX);
    }
    return await_answer(request->place.path, fault);
}

int command_mount(int argc, char **argv, struct fault *fault)
{
    struct mount_request request = {.options = mount_options_default(&request.share)};
    const char *arguments[2];
    bool foreground = false;
    const struct option_spec specs[] = {
        SHARE_OPTIONS(&request.share),
        {"foreground", .flag = &foreground, .help = "stay until unmounted, and log to stderr"},
        {"options", 'o', "LIST", "mount options, as below; may be repeated",
         .parse = mount_options_parse, .context = &request.options},
        {0},
    };
    const struct usage usage = {
        .command = "mount",
        .arguments = "SHARE MNT",
        .summary = "Mounts the volume SHARE, which is HOST:/NAME, on the directory MNT.",
        .options = specs,
        .details = mount_options_help,
    };

    TRY(options_parse(&usage, argc, argv, arguments, fault));
    request.share.text = arguments[0];
    TRY(mount_check_words(&request, fault));
    if (foreground && request.options.retry_ns)
        return FAIL(
            fault, FAULT_USAGE,
            "--foreground tries once; leave out retry=, and have its supervisor restart it");
    TRY(mount_check_place(&request, arguments[1], fault));
    return foreground ? run_daemon(&request, NULL, fault) : mount_in_background(&request, fault);
}
