/* rtnfs sandbox: runs a program on a view of a volume, lists its changes, and throws them away. */
#include "cli/command.h"
#include "cli/options.h"
#include "cli/sandbox/loan.h"
#include "cli/sandbox/reaper.h"
#include "cli/sandbox/report.h"
#include "client-module/daemon/control.h"
#include "common/text.h"

#include <fcntl.h>
#include <string.h>

DEFINE_AUTO(FILE, fclose)

struct request {
    const char *mount_point;
    const char *output;
    bool as_json;
    char **program;
};

static int find_folder(const struct mount_entry *mount, char out[NAME_MAX + 1], struct fault *fault)
{
    AUTO(json_decref) json_t *status = NULL;

    TRY(control_status(mount, &status, fault));
    const json_t *snapshots = json_object_get(status, "snapshots");
    const char *folder = json_string_value(json_object_get(snapshots, "folder"));

    if (!json_is_object(snapshots))
        return FAIL(fault, FAULT_OTHER,
                    "'%.500s' is a plain mount, with no snapshots; name an encrypted one",
                    mount->path);
    if (!folder || !*folder)
        return FAIL(fault, FAULT_OTHER,
                    "'%.500s' shows no snapshots; mount it again without '-o snapdir='",
                    mount->path);
    return text_format(out, NAME_MAX + 1, "%s", folder);
}

/* The list names files of the volume, so a new file for it is private. */
static int open_output(const char *path, FILE **out, struct fault *fault)
{
    const int fd = path ? open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOCTTY | O_CLOEXEC, 0600)
                        : fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);

    *out = fd < 0 ? NULL : fdopen(fd, "w");
    if (*out)
        return 0;
    fault_set(fault, FAULT_OTHER, "cannot write to '%.500s': %s; give another --output",
              path ?: "standard error", strerror(errno));
    close_scoped(&fd);
    return -ECANCELED;
}

/* An ordinary user's view keeps the owner of a repository only if its name shows it to be one. */
static int distrust_bare_repositories(struct fault *fault)
{
    const char *given = getenv("GIT_CONFIG_COUNT");
    char key[32], value[32], total[16];
    uint64_t count = 0;

    if (given && *given && text_number(given, 0, INT32_MAX, &count) < 0)
        return FAIL(fault, FAULT_USAGE, "GIT_CONFIG_COUNT is not a number; unset it");
    TRY(text_format(key, sizeof key, "GIT_CONFIG_KEY_%u", (unsigned)count));
    TRY(text_format(value, sizeof value, "GIT_CONFIG_VALUE_%u", (unsigned)count));
    TRY(text_format(total, sizeof total, "%u", (unsigned)count + 1));
    return setenv(key, "safe.bareRepository", 1) || setenv(value, "explicit", 1) ||
                   setenv("GIT_CONFIG_COUNT", total, 1)
               ? -errno
               : 0;
}

static int tell(const struct overlay *overlay, FILE *output, bool as_json, int code,
                struct fault *fault)
{
    SCOPED(change_list_clear) struct change_list changes = {0};
    int result = changes_find(overlay, &changes);

    if (result < 0)
        return FAIL(fault, result == -EIO ? FAULT_INTEGRITY : FAULT_OTHER,
                    "the program exited with %d, but its changes cannot be compared with the "
                    "snapshot: %s; see 'rtnfs status', and run this again",
                    code, strerror(-result));
    result = sandbox_report(output, &changes, as_json);
    if (result < 0)
        return FAIL(fault, FAULT_OTHER,
                    "the program exited with %d, but the list of its changes cannot be written: "
                    "%s; give another --output",
                    code, strerror(-result));
    return 0;
}

static int run(const struct request *request, int *code, struct fault *fault)
{
    SCOPED(loan_end) struct loan loan = LOAN_NONE;
    SCOPED(overlay_close) struct overlay overlay = OVERLAY_NONE;
    AUTO(fclose) FILE *output = NULL;
    char folder[NAME_MAX + 1];
    struct mounted mounted;

    TRY(mounted_find(request->mount_point, &mounted, fault));
    TRY(find_folder(&mounted.mount, folder, fault));
    TRY(mounted.mount.owner ? distrust_bare_repositories(fault) : 0);
    TRY(loan_begin(&mounted, &loan, fault));
    /* After the snapshot, which is not to have it, and while its path still leads to the volume. */
    TRY(open_output(request->output, &output, fault));
    TRY(overlay_enter(&mounted.mount, folder, loan.order.name, &overlay, fault));
    TRY(reaper_run(request->program, code, fault));
    return tell(&overlay, output, request->as_json, *code, fault);
}

int command_sandbox(int argc, char **argv, struct fault *fault)
{
    struct request request = {0};
    const struct option_spec specs[] = {
        {"output", .value = "FILE", .text = &request.output,
         .help = "write the list to this file, and not to standard error"},
        {"json", .flag = &request.as_json, .help = "write the list as one JSON object"},
        {0},
    };
    const struct usage usage = {
        .command = "sandbox",
        .arguments = "MNT",
        .summary = "Runs COMMAND on a private view of the volume at MNT, lists what it changed\n"
                   "there, and throws that away. The exit code is COMMAND's.",
        .options = specs,
        .details =
            "It guards against mistakes, and not against a hostile program: whatever COMMAND\n"
            "does outside MNT is real. The changes are kept in memory, which can be swapped out.",
        .program = &request.program,
    };
    int code = 0;

    TRY(options_parse(&usage, argc, argv, &request.mount_point, fault));
    TRY(run(&request, &code, fault));
    exit(code);
}
