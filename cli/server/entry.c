#include "cli/server/entry.h"

#include "common/text.h"

#include <signal.h>
#include <string.h>
#include <sys/stat.h>

int server_begin(const struct usage *usage, int argc, char **argv, const char **arguments,
                 struct fault *fault)
{
    TRY(options_parse(usage, argc, argv, arguments, fault));
    if (geteuid() != 0)
        return FAIL(fault, FAULT_DENIED, "rtnfs %s needs root; run it with sudo", usage->command);
    umask(022);
    (void)signal(SIGCHLD, SIG_DFL);
    return 0;
}

int path_make_absolute(const char *path, char out[PATH_MAX], struct fault *fault)
{
    bool absolute = *path == '/';
    AUTO_FREE char *here = absolute ? strdup("") : getcwd(NULL, 0);

    if (!here || text_format(out, PATH_MAX, "%s%s%s", here, absolute ? "" : "/", path) < 0)
        return FAIL(fault, FAULT_USAGE, "cannot resolve %.200s; give a short, absolute path", path);
    return 0;
}
