/* rtnfs unmount. */
#include "client-module/daemon/unmount.h"
#include "cli/command.h"
#include "cli/options.h"

int command_unmount(int argc, char **argv, struct fault *fault)
{
    struct mount_entry mount;
    const char *path;
    bool force = false;
    const struct option_spec specs[] = {
        {"force", .flag = &force, .help = "even if it is busy, or data cannot be written out"},
        {0},
    };
    const struct usage usage = {
        .command = "unmount",
        .arguments = "MNT",
        .summary = "Makes all that was written to MNT durable on the server, and unmounts it.",
        .options = specs,
    };

    TRY(options_parse(&usage, argc, argv, &path, fault));
    TRY(mount_table_find_own(path, &mount, fault));
    return unmount_and_wait(&mount, force, fault);
}
