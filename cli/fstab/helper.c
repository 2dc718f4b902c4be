#include "cli/fstab/helper.h"

#include "common/log.h"

#include <libmount/libmount.h>
#include <string.h>

static bool name_starts_with(const char *program, const char *start)
{
    return strncmp(basename(program), start, strlen(start)) == 0;
}

bool helper_is_called(const char *program)
{
    return name_starts_with(program, "mount.") || name_starts_with(program, "umount.");
}

/* mount(8) gives up its privileges before it runs a helper. Unlike NFS's, this one needs none. */
static int run(int argc, char **argv, struct fault *fault)
{
    if (getuid() != geteuid() || getgid() != getegid())
        return FAIL(fault, FAULT_DENIED,
                    "rtnfs must not be set-user-ID or set-group-ID; run 'chmod ug-s' on it");
    return (name_starts_with(argv[0], "mount.") ? helper_mount : helper_umount)(argc, argv, fault);
}

int helper_main(int argc, char **argv)
{
    struct fault fault = {0};
    int result = run(argc, argv, &fault);

    if (result >= 0)
        return result;
    log_error("%s", fault.kind == FAULT_NONE ? strerror(-result) : fault.text);
    if (fault.kind == FAULT_NONE)
        return MNT_EX_SYSERR;
    return fault.kind == FAULT_USAGE || fault.kind == FAULT_DENIED ? MNT_EX_USAGE : MNT_EX_FAIL;
}
