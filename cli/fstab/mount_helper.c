/* mount.rtnfs: "EXTERNAL HELPERS" in mount(8) gives its command line. */
#include "cli/fstab/helper.h"
#include "cli/fstab/line.h"
#include "cli/fstab/trust.h"
#include "cli/mount_options.h"
#include "cli/saved/description.h"
#include "client-module/daemon/launch.h"
#include "common/log.h"

#include <getopt.h>
#include <libmount/libmount.h>
#include <stdio.h>
#include <string.h>

#define USAGE "mount.rtnfs SHARE MNT [-sfnv] [-o OPTIONS] [-t rtnfs]"

static const char help[] =
    "Usage: " USAGE "\n\n"
    "Mounts the volume SHARE, which is HOST:/NAME, for 'mount -t rtnfs' and fstab.\n\n"
    "Options:\n"
    "  -o LIST                mount options, as below; may be repeated\n"
    "  -r, -w                 the same as -o ro and -o rw\n"
    "  -s                     pass over unknown mount options\n"
    "  -f                     check the options and their files, but do not mount\n"
    "  -v                     say what was done\n"
    "  -n, -t TYPE            accepted, with no effect\n"
    "  -V, --version          show the version\n"
    "  -h, --help             show this help\n";

struct call {
    const char *share;
    const char *mount_point;
    const char **lists; /* of options; ends with NULL */
    bool sloppy, fake, verbose, help, version;
};

/* It points into itself. */
struct mount_request {
    struct share share;
    struct mount_options options;
};

static void call_clear(struct call *call)
{
    free(call->lists);
}

static int refuse(const char *cause, struct fault *fault)
{
    return FAIL(fault, FAULT_USAGE, "%s; use '" USAGE "'", cause);
}

static int parse(int argc, char **argv, struct call *call, struct fault *fault)
{
    static const struct option longs[] = {{"help", .val = 'h'}, {"version", .val = 'V'}, {0}};
    size_t count = 0;

    for (int code; (code = getopt_long(argc, argv, "-:o:rwsfvnt:N:hV", longs, NULL)) != -1;) {
        if (code == 1 && call->mount_point)
            return refuse("too many arguments", fault);
        if (code == '?' || code == ':')
            return refuse(code == '?' ? "unknown option" : "missing value for an option", fault);
        if (code == 'N')
            return FAIL(fault, FAULT_USAGE,
                        "the daemon must start in the namespace of its mount; in place of -N, run "
                        "mount under nsenter");
        if (code == 1)
            *(call->share ? &call->mount_point : &call->share) = optarg;
        if (code == 'r' || code == 'w')
            call->lists[count++] = code == 'r' ? "ro" : "rw";
        if (code == 'o')
            call->lists[count++] = optarg;
        call->sloppy |= code == 's';
        call->fake |= code == 'f';
        call->verbose |= code == 'v';
        call->help |= code == 'h';
        call->version |= code == 'V';
    }
    return 0;
}

/* -rw is two options in one word. */
static size_t count_bytes(int argc, char **argv)
{
    size_t count = 1;

    for (int i = 0; i < argc; i++)
        count += strlen(argv[i]);
    return count;
}

static int read_words(const struct call *call, const char *const *lists, struct mount_request *out,
                      struct fault *fault)
{
    *out = (struct mount_request){
        .share = {.text = call->share},
        .options = mount_options_default(&out->share),
    };
    out->options.source.fstab_share = call->share;
    out->options.address_only = true;
    out->options.sloppy = call->sloppy;
    for (; *lists; lists++)
        TRY(mount_options_parse(&out->options, *lists, fault));
    return mount_options_finish(&out->options, fault);
}

/* mount(8) adds its own -o to the line's, so the line may be blameless. */
static bool line_has_mistake(const struct call *call, const struct fstab_line *line,
                             const struct fault *mistake)
{
    struct mount_request request;
    struct fault own = {0};

    return read_words(call, (const char *[]){line->options, NULL}, &request, &own) < 0 &&
           strcmp(own.text, mistake->text) == 0;
}

static int refuse_root(const char *what, struct fault *fault)
{
    return FAIL(fault, FAULT_DENIED,
                "this mount is for ordinary users, so root will not use its %s; mount it as the "
                "user, and give it noauto in fstab",
                what);
}

/* `mount -a` and systemd run the lines of users as root. */
static bool is_root_for_users(const struct mount_request *request)
{
    return request->options.for_users && geteuid() == 0;
}

static int check_files(const struct mount_request *request, struct fault *fault)
{
    const struct credential_source *source = &request->options.source;
    const char *const paths[] = {request->share.profile_path, source->file, source->identity};
    static const char *const names[] = {"profile", "passfile", "identity"};
    char what[64];

    if (is_root_for_users(request) && source->command)
        return refuse_root("extpass command", fault);
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        if (paths[i] && access(paths[i], R_OK))
            return FAIL(fault, FAULT_OTHER,
                        "cannot read %s=%.500s: %s; check its name and permissions", names[i],
                        paths[i], strerror(errno));
        if (paths[i] && is_root_for_users(request) && !trust_is_roots_alone(paths[i])) {
            (void)snprintf(what, sizeof what, "%s, which others can change", names[i]);
            return refuse_root(what, fault);
        }
    }
    return 0;
}

/*
 * mount(8) has followed the links in the target already, so only the line shows them. One that has
 * been turned elsewhere since then leaves no line to be found.
 */
static int check_target(const struct fstab_line *line, struct fault *fault)
{
    if (!line->options)
        return FAIL(fault, FAULT_DENIED,
                    "root mounts with 'user' or 'users' only what a line of fstab names; leave out "
                    "that option, add the line, or set LIBMOUNT_FSTAB in place of -T");
    if (!trust_is_fixed_place(line->target))
        return refuse_root("mount point, which is not in a folder that only root can change",
                           fault);
    return 0;
}

static int carry_out(const struct call *call, const struct fstab_line *line,
                     struct mount_request *request, struct fault *fault)
{
    TRY(check_files(request, fault));
    if (is_root_for_users(request))
        TRY(check_target(line, fault));
    TRY(description_give_daemon(&request->options));
    if (!call->fake)
        TRY(launch_mount(&request->share, &request->options.daemon, call->mount_point, false,
                         fault));
    if (call->verbose)
        log_info("%s %s at %s", call->fake ? "would mount" : "mounted", call->share,
                 call->mount_point);
    return 0;
}

/* systemd does not know that the type needs the network, and a boot that fails is a late warning.
 */
static void warn_of_early_start(const struct mount_request *request, const struct fstab_line *line)
{
    if (line->options && !request->options.needs_network && !request->options.for_users &&
        access("/run/systemd/system", F_OK) == 0)
        log_warning("%s:%u: systemd takes this for a local disk, and will not wait for the "
                    "network; add _netdev",
                    line->file, line->number);
}

static int blame(const struct fstab_line *line, struct fault *fault)
{
    if (line->options && fault->kind != FAULT_NONE)
        fault_set(fault, fault->kind, "%s:%u: %s", line->file, line->number, fault->text);
    return -ECANCELED;
}

/* Apart from parsing, since mount(8) adds options of the kernel's to such a call. */
static bool asks_to_remount(const struct call *call)
{
    for (const char **list = call->lists; *list; list++)
        if (mnt_optstr_get_option(*list, "remount", NULL, NULL) == 0)
            return true;
    return false;
}

static int mount_share(const struct call *call, struct fault *fault)
{
    SCOPED(fstab_line_clear) struct fstab_line line;
    const bool is_listed = fstab_line_find(call->share, call->mount_point, &line);
    struct mount_request request;

    if (read_words(call, call->lists, &request, fault) < 0)
        return is_listed && line_has_mistake(call, &line, fault) ? blame(&line, fault) : -ECANCELED;
    if (carry_out(call, &line, &request, fault) < 0)
        return blame(&line, fault);
    warn_of_early_start(&request, &line);
    return 0;
}

int helper_mount(int argc, char **argv, struct fault *fault)
{
    SCOPED(call_clear)
    struct call call = {.lists = calloc(count_bytes(argc, argv), sizeof *call.lists)};

    TRY(call.lists ? parse(argc, argv, &call, fault) : -ENOMEM);
    if (call.help)
        printf("%s\n%s\n", help, mount_options_help);
    else if (call.version)
        printf("rtnfs %s\n", RTNFS_VERSION);
    else if (!call.mount_point)
        return refuse("missing argument", fault);
    else if (asks_to_remount(&call))
        return FAIL(fault, FAULT_OTHER,
                    "cannot remount '%.500s', since a mount keeps the options that it started "
                    "with; unmount it, and mount it again",
                    call.mount_point);
    else
        return mount_share(&call, fault);
    return 0;
}
