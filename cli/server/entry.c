#include "cli/server/entry.h"

#include "common/text.h"
#include "server/stored_volume.h"

#include <signal.h>
#include <stdio.h>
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

int server_confirm(const char *name, const char *warning, struct fault *fault)
{
    const struct shown_name shown = stored_volume_show(name);
    char line[sizeof shown.text + 1] = "";

    if (!isatty(STDIN_FILENO))
        return FAIL(fault, FAULT_USAGE,
                    "there is no terminal to ask on, so volume %s is as it was; to go on without "
                    "a question, add --yes",
                    shown.text);
    (void)fprintf(stderr, "Volume %s: %s\nType its name to go on: ", shown.text, warning);
    if (!fgets(line, sizeof line, stdin))
        (void)fputc('\n', stderr);
    line[strcspn(line, "\n")] = '\0';
    if (strcmp(line, shown.text) == 0)
        return 0;
    return FAIL(fault, FAULT_OTHER,
                "that is not the volume's name, so it is as it was; type it as it is shown");
}

int path_make_absolute(const char *path, char out[PATH_MAX], struct fault *fault)
{
    bool absolute = *path == '/';
    AUTO_FREE char *here = absolute ? strdup("") : getcwd(NULL, 0);

    if (!here || text_format(out, PATH_MAX, "%s%s%s", here, absolute ? "" : "/", path) < 0)
        return FAIL(fault, FAULT_USAGE, "cannot resolve %.200s; give a short, absolute path", path);
    return 0;
}
