/* rtnfs mount. */
#include "cli/command.h"
#include "cli/mount_options.h"
#include "cli/options.h"
#include "cli/saved/description.h"
#include "client-module/daemon/launch.h"

int command_mount(int argc, char **argv, struct fault *fault)
{
    struct share share = {0};
    struct mount_options options = mount_options_default(&share);
    const char *arguments[2];
    bool foreground = false;
    const struct option_spec specs[] = {
        SHARE_OPTIONS(&options),
        {"foreground", .flag = &foreground, .help = "stay until unmounted, and log to stderr"},
        {"options", 'o', "LIST", "mount options, as below; may be repeated",
         .parse = mount_options_parse, .context = &options},
        {0},
    };
    const struct usage usage = {
        .command = "mount",
        .arguments = "SHARE MNT",
        .summary =
            "Mounts the volume SHARE, which is HOST:/NAME or a saved share, on the directory MNT.",
        .options = specs,
        .details = mount_options_help,
    };

    TRY(options_parse(&usage, argc, argv, arguments, fault));
    share.text = arguments[0];
    TRY(mount_options_finish(&options, fault));
    if (foreground && options.daemon.retry_ns)
        return FAIL(
            fault, FAULT_USAGE,
            "--foreground tries once; leave out retry=, and have its supervisor restart it");
    TRY(description_give_daemon(&options));
    return launch_mount(&share, &options.daemon, arguments[1], foreground, fault);
}
