/* rtnfs metrics: asks the daemons of some mounts. */
#include "cli/command.h"
#include "cli/options.h"
#include "client-module/daemon/control.h"
#include "common/clock.h"
#include "exporter/exporter.h"
#include "exporter/exposition.h"

#include <string.h>
#include <sys/param.h>

#define LABEL "mountpoint" /* as in node_exporter */

enum {
    MOUNTS_MAX = 256
};

struct target {
    char path[PATH_MAX];
    bool is_down;
    int connection; /* during a scrape; negative with a fault */
    struct fault fault;
};

struct targets {
    struct target *each;
    size_t count;
};

static int fail_to_ask(struct target *target, int result)
{
    const char *cause = result == -ESRCH        ? "has died, or is in another network namespace"
                        : result == -ETIMEDOUT  ? "does not answer"
                        : result == -EOPNOTSUPP ? "gives no metrics"
                                                : strerror(-result);

    return FAIL(&target->fault, FAULT_OTHER, "the daemon of '%.500s': %s; see 'rtnfs status'",
                target->path, cause);
}

static int send_request(struct target *target)
{
    struct mount_entry mount;

    TRY(mount_table_find_own(target->path, &mount, &target->fault));

    const int connection = control_send(&mount, CONTROL_METRICS);
    return connection < 0 ? fail_to_ask(target, connection) : connection;
}

static int take_reply(struct target *target, int64_t deadline_ns, struct exposition *out)
{
    AUTO(json_decref) json_t *reply = NULL;
    AUTO_CLOSE int connection = target->connection;
    const int64_t left_ms = (deadline_ns - clock_now_ns()) / NS_PER_MS;

    TRY(connection);
    int result = control_receive(connection, (int)MAX(left_ms, 0), &reply);
    const char *text = json_string_value(json_object_get(reply, "text"));
    if (result == 0)
        result = text ? exposition_add(out, LABEL, target->path, text) : -EOPNOTSUPP;
    return result < 0 ? fail_to_ask(target, result) : 0;
}

static void write_up(struct metrics *metrics, void *context)
{
    const struct target *target = context;

    metrics_single(metrics, "rtnfs_mount_up", !target->is_down,
                   "1 while the path is mounted and its daemon answers.");
}

/* All are asked before any is waited for, so that stuck daemons share one time-out. */
static int gather(void *context, struct exposition *out)
{
    const struct targets *targets = context;
    int result = 0;

    for (size_t i = 0; i < targets->count; i++)
        targets->each[i].connection = send_request(&targets->each[i]);

    const int64_t deadline_ns = clock_now_ns() + CONTROL_PATIENCE_MS * NS_PER_MS;
    for (size_t i = 0; i < targets->count; i++) {
        struct target *target = &targets->each[i];

        exporter_note(&target->is_down,
                      take_reply(target, deadline_ns, out) < 0 ? &target->fault : NULL);
        if (result == 0)
            result = exposition_add_from(out, LABEL, target->path, write_up, target);
    }
    return result;
}

/* A path that is not mounted may come to be, but another user's mount is a mistake. */
static int add_target(struct targets *targets, const char *path, struct fault *fault)
{
    struct mount_entry mount;

    TRY(mount_table_look_up(path, &mount, fault));
    if (mount.is_rtnfs)
        TRY(mount_table_find_own(path, &mount, fault));
    for (size_t i = 0; i < targets->count; i++)
        if (strcmp(targets->each[i].path, mount.path) == 0)
            return 0;
    memcpy(targets->each[targets->count++].path, mount.path, sizeof mount.path);
    return 0;
}

int command_metrics(int argc, char **argv, struct fault *fault)
{
    AUTO_FREE const char **paths = calloc(argc + 1, sizeof *paths);
    const char *address = NULL;
    size_t more = 0;
    const struct option_spec specs[] = {
        {"listen", .value = "ADDR:PORT", .text = &address, .help = METRICS_LISTEN_HELP},
        {0},
    };
    const struct usage usage = {
        .command = "metrics",
        .arguments = "MNT [MNT...]",
        .summary =
            "Prints the metrics of these mounts in Prometheus's text format, or serves them.",
        .options = specs,
        .details = "A path that is not mounted is no failure: it has rtnfs_mount_up 0.",
        .more = &more,
    };

    if (!paths)
        return -ENOMEM;
    TRY(options_parse(&usage, argc, argv, paths, fault));
    if (more >= MOUNTS_MAX)
        return FAIL(fault, FAULT_USAGE,
                    "there are over %d mounts; share them among several commands", MOUNTS_MAX);

    AUTO_FREE struct target *each = calloc(more + 1, sizeof *each);
    struct targets targets = {each, 0};
    if (!each)
        return -ENOMEM;
    for (size_t i = 0; i <= more; i++)
        TRY(add_target(&targets, paths[i], fault));
    return exporter_run(address, gather, &targets, fault);
}
