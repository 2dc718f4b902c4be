/* `rtnfs server`: the command lines. */
#include "cli/command.h"

#include "cli/server/entry.h"
#include "cli/server/import_commands.h"
#include "cli/server/snapshot_commands.h"
#include "cli/server/user_commands.h"
#include "cli/server/volume_commands.h"
#include "common/clock.h"
#include "server/backup.h"
#include "server/create.h"
#include "server/daemons.h"
#include "server/metrics.h"
#include "server/policy.h"
#include "server/realm.h"

#include <stdio.h>
#include <string.h>

/* The options that say where a new server listens and stores. NULL if not given. */
struct placement {
    const char *listen;
    const char *port;
    const char *ceph;
    const char *ceph_config;
    const char *ceph_user;
    const char *ceph_fs;
};

// clang-format off
#define CEPH_OPTIONS(placement)                                                                    \
    {"ceph", 0, "PATH", "keep the data in this folder of CephFS", .text = &(placement).ceph},      \
    {"ceph-config", 0, "FILE", "Ceph's configuration (default $CEPH_CONF, or /etc/ceph/ceph.conf)",\
     .text = &(placement).ceph_config},                                                            \
    {"ceph-user", 0, "ID", "a Ceph user, confined to PATH", .text = &(placement).ceph_user},       \
    {"ceph-fs", 0, "NAME", "the file system, if the cluster has several",                          \
     .text = &(placement).ceph_fs}
// clang-format on

static int set_if_given(struct settings *settings, const char *name, const char *value,
                        struct fault *fault)
{
    return value ? settings_set(settings, name, value, fault) : 0;
}

/* Call it before the folder is entered, since the configuration's path may be relative. */
static int place_on_ceph(const struct placement *placement, struct settings *settings,
                         struct fault *fault)
{
    const char *config = placement->ceph_config ? placement->ceph_config : getenv("CEPH_CONF");
    char path[PATH_MAX];

    if (!placement->ceph && (placement->ceph_config || placement->ceph_user || placement->ceph_fs))
        return FAIL(fault, FAULT_USAGE, "those options are for Ceph; add --ceph PATH");
    if (!placement->ceph)
        return 0;
    if (config) {
        TRY(path_make_absolute(config, path, fault));
        TRY(settings_set(settings, "ceph_config", path, fault));
    }
    TRY(settings_set(settings, "ceph", placement->ceph, fault));
    TRY(set_if_given(settings, "ceph_user", placement->ceph_user, fault));
    settings->ceph.unconfined =
        placement->ceph_user && strcmp(settings->ceph.user, CEPH_ADMIN) == 0;
    return set_if_given(settings, "ceph_fs", placement->ceph_fs, fault);
}

static int set_address(const struct placement *placement, struct settings *settings,
                       struct fault *fault)
{
    TRY(set_if_given(settings, "listen", placement->listen, fault));
    return set_if_given(settings, "port", placement->port, fault);
}

static int command_server_init(int argc, char **argv, struct fault *fault)
{
    struct server_plan plan = {.settings = settings_default()};
    struct placement placement = {0};
    const char *keytab = NULL;
    char keytab_path[PATH_MAX];
    bool no_ganesha = false;
    const char *path;
    const struct option_spec options[] = {
        {"listen", 0, "ADDR", "a numeric address, or 0.0.0.0 for all (default 127.0.0.1)",
         .text = &placement.listen},
        {"port", 0, "N", "NFS takes N, the KDC N+1 and policy N+2 (default 2049)",
         .text = &placement.port},
        {"plain", 0, NULL, "also export /plain, with no encryption, for comparison",
         .flag = &plan.settings.plain},
        {"keytab", 0, "FILE", "join the realm that has issued these keys, and run no KDC",
         .text = &keytab},
        {"no-ganesha", 0, NULL, "leave NFS to a Ganesha that you run yourself",
         .flag = &no_ganesha},
        CEPH_OPTIONS(placement),
        {"standby", 0, NULL, "join the server that is already in that folder of CephFS",
         .flag = &plan.standby},
        {0},
    };
    const struct usage usage = {"server init", "DIR", "Writes a server into a new or empty folder.",
                                options,
                                .details = "The settings can be changed later in DIR/server.conf."};

    TRY(server_begin(&usage, argc, argv, &path, fault));
    if (plan.standby && (!placement.ceph || placement.port || keytab || plan.settings.plain))
        return FAIL(fault, FAULT_USAGE,
                    "a standby takes its settings from a server on Ceph; give --ceph PATH, and "
                    "otherwise only --listen and the options for Ceph");
    if (keytab) {
        TRY(path_make_absolute(keytab, keytab_path, fault));
        plan.keytab = keytab_path;
    }
    plan.settings.kdc = !keytab;
    plan.settings.ganesha = !no_ganesha;
    plan.own_address = placement.listen;
    TRY(set_address(&placement, &plan.settings, fault));
    TRY(place_on_ceph(&placement, &plan.settings, fault));
    TRY(settings_check(&plan.settings, fault));
    return server_create(path, &plan, fault);
}

static int command_server_start(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        "server start", "DIR",
        .summary = "Starts the daemons that are not running, and returns once they answer."};
    const char *path;

    TRY(server_begin(&usage, argc, argv, &path, fault));
    return server_start(path, fault);
}

static int command_server_run(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        "server run", "DIR",
        .summary = "Serves in the foreground until a signal comes.\nIt restarts the policy "
                   "service, and ends if another daemon dies.",
        .details = "On Ceph it stands by while another machine serves, and then takes over."};
    const char *path;

    TRY(server_begin(&usage, argc, argv, &path, fault));
    return server_run(path, fault);
}

static int command_server_stop(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {"server stop", "DIR",
                                .summary = "Stops the daemons, and returns once they have ended."};
    const char *path;

    TRY(server_begin(&usage, argc, argv, &path, fault));
    return server_stop(path, fault);
}

static void print_json_status(const struct server_status *status)
{
    const char *comma = "";

    printf("{\"pids\": {");
    for (size_t i = 0; i < DAEMON_COUNT; i++) {
        const struct daemon_status *daemon = &status->daemons[i];

        /* Scripts can count on a key for each daemon that has a port. */
        if (!daemon->is_wanted && !daemon->pid && !daemon->has_port)
            continue;
        printf(daemon->pid ? "%s\"%s\": %d" : "%s\"%s\": null", comma, daemon->name, daemon->pid);
        comma = ", ";
    }
    printf(folder_is_shared() ? "}, \"standby\": %s}\n" : "}}\n",
           status->is_standby ? "true" : "false");
}

static int print_status(const char *path, const struct server_status *status, struct fault *fault)
{
    size_t running = 0;
    size_t stopped = 0;

    for (size_t i = 0; i < DAEMON_COUNT; i++) {
        const struct daemon_status *daemon = &status->daemons[i];

        if (daemon->is_wanted || daemon->pid)
            printf(daemon->pid ? "%s: running, pid %d\n" : "%s: stopped\n", daemon->name,
                   daemon->pid);
        running += daemon->is_wanted && daemon->pid;
        stopped += daemon->is_wanted && !daemon->pid;
    }
    if (status->is_standby)
        return FAIL(fault, FAULT_UNREACHABLE,
                    "the server in %s is standing by; it takes over when the one that serves ends",
                    path);
    if (stopped)
        return FAIL(fault, FAULT_UNREACHABLE, "the server in %s is %s; run `rtnfs server start`",
                    path, running ? "partly down" : "stopped");
    return 0;
}

static int command_server_status(int argc, char **argv, struct fault *fault)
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
    struct server_status status;
    const char *path;

    TRY(server_begin(&usage, argc, argv, &path, fault));
    TRY(folder_open(&folder, path, fault));
    /* A mistake in the settings must not get in the way. */
    if (settings_load(folder.path, SETTINGS_FILE, &folder.settings, &(struct fault){0}) < 0)
        folder.settings = settings_default();
    TRY(daemons_status(&folder, &status, fault));
    if (!json)
        return print_status(folder.path, &status, fault);
    print_json_status(&status);
    return 0;
}

static int command_server_metrics(int argc, char **argv, struct fault *fault)
{
    const char *address = NULL;
    const struct option_spec options[] = {
        {"listen", 0, "ADDR:PORT", METRICS_LISTEN_HELP, .text = &address},
        {0},
    };
    const struct usage usage = {
        "server metrics", "DIR",
        "Prints the server's metrics in Prometheus's text format, or serves them.", options,
        .details = "A daemon that is down is no failure: it has rtnfs_server_up 0."};
    const char *path;

    TRY(server_begin(&usage, argc, argv, &path, fault));
    return server_metrics(path, address, fault);
}

static int command_backup_policy(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        "server backup-policy", "DIR FILE",
        .summary = "Copies all block ACLs and groups to a new file, even while the server runs."};
    SCOPED(server_close) struct folder folder = FOLDER_CLOSED;
    const char *arguments[2];
    char path[PATH_MAX];

    TRY(server_begin(&usage, argc, argv, arguments, fault));
    TRY(path_make_absolute(arguments[1], path, fault));
    TRY(server_open(&folder, arguments[0], fault));
    TRY(realm_configure(&folder, fault));
    return policy_back_up(path, fault);
}

static void print_loss(const char *path, const char *what)
{
    printf("unreadable: %s: %s\n", path, what);
    (void)fflush(stdout); /* to come before the failure that refers to it */
}

static int command_backup(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        "server backup", "DIR DEST",
        "Copies a server as it is at one moment into a new or empty folder, even while it runs.",
        .details = "It needs no volume key. Writes wait during its last pass, and reads go on."};
    SCOPED(server_close) struct folder folder = FOLDER_CLOSED;
    int64_t paused_ns;
    const char *arguments[2];
    char path[PATH_MAX];

    TRY(server_begin(&usage, argc, argv, arguments, fault));
    TRY(path_make_absolute(arguments[1], path, fault));
    TRY(server_open(&folder, arguments[0], fault));
    TRY(backup_make(&folder, path, print_loss, &paused_ns, fault));
    printf("The backup is complete. Writes waited for %.2f seconds.\n",
           (double)paused_ns / NS_PER_S);
    return 0;
}

static int command_restore(int argc, char **argv, struct fault *fault)
{
    struct server_plan plan = {.settings = settings_default()};
    struct placement placement = {0};
    const struct option_spec options[] = {
        {"listen", 0, "ADDR", "listen on another address than the original",
         .text = &placement.listen},
        {"port", 0, "N", "use other ports; each user then needs a new profile",
         .text = &placement.port},
        CEPH_OPTIONS(placement),
        {0},
    };
    const struct usage usage = {
        "server restore", "BACKUP DIR",
        "Makes a server in a new or empty folder from a backup, which stays as it is.", options,
        .details = "Then run 'rtnfs server start DIR'. Clients must mount again."};
    SCOPED(server_close) struct folder folder = FOLDER_CLOSED;
    const char *arguments[2];
    char path[PATH_MAX];

    TRY(server_begin(&usage, argc, argv, arguments, fault));
    TRY(path_make_absolute(arguments[1], path, fault));
    TRY(place_on_ceph(&placement, &plan.settings, fault));
    TRY(server_open(&folder, arguments[0], fault));
    TRY(set_address(&placement, &folder.settings, fault));
    folder.settings.ceph = plan.settings.ceph;
    TRY(settings_check(&folder.settings, fault));
    if (!placement.ceph)
        return backup_restore(&folder, path, print_loss, fault);
    return server_create(
        path, &(struct server_plan){folder.settings, .backup = &folder, .on_loss = print_loss},
        fault);
}

int command_server(int argc, char **argv, struct fault *fault)
{
    static const struct command commands[] = {
        {"init", "write a new server into a folder", command_server_init},
        {"start", "start it in the background", command_server_start},
        {"stop", "stop it", command_server_stop},
        {"status", "show which daemons are running", command_server_status},
        {"metrics", "give its metrics to Prometheus", command_server_metrics},
        {"run", "run it in the foreground", command_server_run},
        {"add-user", "add a user", command_add_user},
        {"remove-user", "shut a user out at once", command_remove_user},
        {"list-users", "list the users", command_list_users},
        {"admit", "let a user with no key slot reach a volume", command_admit},
        {"volumes", "list the volumes, and what each uses", command_volumes},
        {"quota", "limit what a volume may hold", command_quota},
        {"snapshot", "delete a volume's snapshots, or roll it back to one",
         command_server_snapshot},
        {"remove-volume", "delete a volume for good", command_remove_volume},
        {"set-keytab", "replace the keys of a server in a site's realm", command_set_keytab},
        {"backup", "copy all of it, even while it runs", command_backup},
        {"restore", "make a server from a backup", command_restore},
        {"import", "serve a mirror's copy of a volume", command_import},
        {"writable", "let an imported volume take writes", command_writable},
        {"backup-policy", "copy only the block ACLs and groups", command_backup_policy},
        {0},
    };

    return options_dispatch("rtnfs server", commands, argc, argv, fault);
}
