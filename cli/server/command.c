/* `rtnfs server`: the command lines. */
#include "cli/command.h"

#include "cli/options.h"
#include "cli/server/backup.h"
#include "cli/server/create.h"
#include "cli/server/daemons.h"
#include "cli/server/policy.h"
#include "cli/server/realm.h"
#include "cli/server/users.h"
#include "common/text.h"

#include <signal.h>
#include <string.h>
#include <sys/stat.h>

/* Parses the command line, and undoes what the caller's environment could do to the daemons. */
static int begin(const struct usage *usage, int argc, char **argv, const char **arguments,
                 struct fault *fault)
{
    TRY(options_parse(usage, argc, argv, arguments, fault));
    if (geteuid() != 0)
        return FAIL(fault, FAULT_DENIED, "rtnfs %s needs root; run it with sudo", usage->command);
    umask(022);
    (void)signal(SIGCHLD, SIG_DFL);
    return 0;
}

static int open_to_change(struct folder *folder, const char *path, struct fault *fault)
{
    TRY(folder_open(folder, path, fault));
    TRY(folder_lock(folder, fault));
    return settings_load(folder->path, &folder->settings, fault);
}

/* Either may be NULL. */
static int set_address(struct settings *settings, const char *listen, const char *port,
                       struct fault *fault)
{
    if (listen)
        TRY(settings_set(settings, "listen", listen, fault));
    return port ? settings_set(settings, "port", port, fault) : 0;
}

static int server_init(int argc, char **argv, struct fault *fault)
{
    struct settings settings = settings_default();
    const char *listen = NULL;
    const char *port = NULL;
    const char *path;
    const struct option_spec options[] = {
        {"listen", 0, "ADDR", "a numeric address, or 0.0.0.0 for all (default 127.0.0.1)",
         .text = &listen},
        {"port", 0, "N", "NFS takes N, the KDC N+1 and policy N+2 (default 2049)", .text = &port},
        {"plain", 0, NULL, "also export /plain, with no encryption, for comparison",
         .flag = &settings.plain},
        {0},
    };
    const struct usage usage = {
        "server init", "DIR", "Writes a Kerberos realm and an export into a new or empty folder.",
        options, .details = "The settings can be changed later in DIR/server.conf."};

    TRY(begin(&usage, argc, argv, &path, fault));
    TRY(set_address(&settings, listen, port, fault));
    return server_create(path, &settings, fault);
}

static int server_start(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        "server start", "DIR",
        .summary = "Starts the daemons that are not running, and returns once they answer."};
    SCOPED(folder_close) struct folder folder = FOLDER_CLOSED;
    const char *path;

    TRY(begin(&usage, argc, argv, &path, fault));
    TRY(open_to_change(&folder, path, fault));
    return daemons_start(&folder, fault);
}

static int server_run(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        "server run", "DIR",
        .summary = "Serves in the foreground, until a signal comes or a daemon dies."};
    SCOPED(folder_close) struct folder folder = FOLDER_CLOSED;
    const char *path;

    TRY(begin(&usage, argc, argv, &path, fault));
    TRY(open_to_change(&folder, path, fault));
    return daemons_run(&folder, fault);
}

/* Stop and status do not read the settings, so a mistake there cannot get in their way. */
static int server_stop(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {"server stop", "DIR",
                                .summary = "Stops the daemons, and returns once they have ended."};
    SCOPED(folder_close) struct folder folder = FOLDER_CLOSED;
    const char *path;

    TRY(begin(&usage, argc, argv, &path, fault));
    TRY(folder_open(&folder, path, fault));
    TRY(folder_lock(&folder, fault));
    return daemons_stop(fault);
}

static int server_status(int argc, char **argv, struct fault *fault)
{
    bool json = false;
    const struct option_spec options[] = {
        {"json", 0, NULL, "print the pids as JSON, with null for a stopped daemon", .flag = &json},
        {0},
    };
    const struct usage usage = {"server status", "DIR", "Shows which daemons are running.", options,
                                .details =
                                    "Without --json, the exit code is 5 unless all of them are."};
    SCOPED(folder_close) struct folder folder = FOLDER_CLOSED;
    const char *path;

    TRY(begin(&usage, argc, argv, &path, fault));
    TRY(folder_open(&folder, path, fault));
    return daemons_report(&folder, json, fault);
}

static int make_absolute(const char *path, char out[PATH_MAX], struct fault *fault)
{
    bool absolute = *path == '/';
    AUTO_FREE char *here = absolute ? strdup("") : getcwd(NULL, 0);

    if (!here || text_format(out, PATH_MAX, "%s%s%s", here, absolute ? "" : "/", path) < 0)
        return FAIL(fault, FAULT_USAGE, "cannot resolve %.200s; give a short, absolute path", path);
    return 0;
}

static int server_add_user(int argc, char **argv, struct fault *fault)
{
    const char *profile = NULL;
    bool reissue = false;
    const struct option_spec options[] = {
        {"profile", 0, "FILE", "where to write the user's private profile", .text = &profile},
        {"reissue", 0, NULL, "give a user who exists new keys; their old profile stops working",
         .flag = &reissue},
        {0},
    };
    const struct usage usage = {"server add-user", "DIR NAME",
                                .summary = "Adds a user, whether or not the server is running.",
                                .options = options};
    SCOPED(folder_close) struct folder folder = FOLDER_CLOSED;
    const char *arguments[2];
    char profile_path[PATH_MAX];

    TRY(begin(&usage, argc, argv, arguments, fault));
    TRY(user_check_name(arguments[1], fault));
    if (!profile || !*profile)
        return FAIL(fault, FAULT_USAGE, "the user needs a profile; add --profile FILE");
    TRY(make_absolute(profile, profile_path, fault));
    TRY(open_to_change(&folder, arguments[0], fault));
    TRY(user_add(&folder, arguments[1], profile_path, reissue, fault));
    return policy_prepare(fault);
}

static int server_backup_policy(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        "server backup-policy", "DIR FILE",
        .summary = "Copies all block ACLs and groups to a new file, even while the server runs."};
    SCOPED(folder_close) struct folder folder = FOLDER_CLOSED;
    const char *arguments[2];
    char path[PATH_MAX];

    TRY(begin(&usage, argc, argv, arguments, fault));
    TRY(make_absolute(arguments[1], path, fault));
    TRY(open_to_change(&folder, arguments[0], fault));
    TRY(realm_configure(&folder, fault));
    return policy_back_up(path, fault);
}

static int server_backup(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        "server backup", "DIR DEST",
        "Copies a server as it is at one moment into a new or empty folder, even while it runs.",
        .details = "It needs no volume key. Writes wait during its last pass, and reads go on."};
    SCOPED(folder_close) struct folder folder = FOLDER_CLOSED;
    const char *arguments[2];
    char path[PATH_MAX];

    TRY(begin(&usage, argc, argv, arguments, fault));
    TRY(make_absolute(arguments[1], path, fault));
    TRY(open_to_change(&folder, arguments[0], fault));
    folder_unlock(&folder);
    return backup_make(&folder, path, fault);
}

static int server_restore(int argc, char **argv, struct fault *fault)
{
    const char *listen = NULL;
    const char *port = NULL;
    const struct option_spec options[] = {
        {"listen", 0, "ADDR", "listen on another address than the original", .text = &listen},
        {"port", 0, "N", "use other ports; each user then needs a new profile", .text = &port},
        {0},
    };
    const struct usage usage = {
        "server restore", "BACKUP DIR",
        "Makes a server in a new or empty folder from a backup, which stays as it is.", options,
        .details = "Then run 'rtnfs server start DIR'. Clients must mount again."};
    SCOPED(folder_close) struct folder folder = FOLDER_CLOSED;
    const char *arguments[2];
    char path[PATH_MAX];

    TRY(begin(&usage, argc, argv, arguments, fault));
    TRY(make_absolute(arguments[1], path, fault));
    TRY(open_to_change(&folder, arguments[0], fault));
    TRY(set_address(&folder.settings, listen, port, fault));
    return backup_restore(&folder, path, fault);
}

int command_server(int argc, char **argv, struct fault *fault)
{
    static const struct command commands[] = {
        {"init", "write a new server into a folder", server_init},
        {"start", "start it in the background", server_start},
        {"stop", "stop it", server_stop},
        {"status", "show which daemons are running", server_status},
        {"run", "run it in the foreground", server_run},
        {"add-user", "add a user and write their profile", server_add_user},
        {"backup", "copy all of it, even while it runs", server_backup},
        {"restore", "make a server from a backup", server_restore},
        {"backup-policy", "copy only the block ACLs and groups", server_backup_policy},
        {0},
    };

    return options_dispatch("rtnfs server", commands, argc, argv, fault);
}
