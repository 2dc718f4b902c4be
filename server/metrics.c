#include "server/metrics.h"

#include "common/metrics_socket.h"
#include "exporter/exporter.h"
#include "exporter/exposition.h"
#include "server/daemons.h"
#include "server/manage.h"
#include "server/process.h"
#include "server/stored_volume.h"

#include <string.h>

#define LABEL "dir"

enum {
    PATIENCE_MS = 3000,
    NFS_DAEMON = 0,
};

static const struct daemon {
    const char *name;
    const char *socket; /* NULL for the KDC, which is not ours and counts nothing */
} daemons[] = {
    [NFS_DAEMON] = {"nfs", METRICS_SOCKET("nfs")},
    {"policy", METRICS_SOCKET("policy")},
    {"kdc", NULL},
};

struct watch {
    char path[PATH_MAX];
    bool has_kdc; /* a server in a site's realm has never started one */
    bool is_standby;
    bool is_down[COUNT_OF(daemons)];
};

static bool is_running(const char *name)
{
    SCOPED(process_close) struct process process = PROCESS_NONE;
    struct fault unseen;

    return process_find(name, &process, &unseen) == 0 && process.pid;
}

static int ask(const struct watch *watch, const struct daemon *daemon, struct exposition *out,
               struct fault *fault)
{
    AUTO_FREE char *text = NULL;
    int result;

    if (daemon->socket) {
        result = metrics_socket_ask(daemon->socket, PATIENCE_MS, &text);
        if (result == 0)
            result = exposition_add(out, LABEL, watch->path, text);
    } else {
        result = is_running(daemon->name) ? 0 : -ESRCH;
    }
    if (result < 0)
        return FAIL(fault, FAULT_UNREACHABLE,
                    "the %s daemon in %.500s does not answer: %s; see `rtnfs server status`",
                    daemon->name, watch->path, strerror(-result));
    return 0;
}

static void write_up(struct metrics *metrics, void *context)
{
    const struct watch *watch = context;

    metrics_family(metrics, "rtnfs_server_up", "daemon", "1 while the daemon runs.");
    for (size_t i = 0; i < COUNT_OF(daemons); i++)
        if (daemons[i].socket || watch->has_kdc)
            metrics_sample(metrics, daemons[i].name, !watch->is_down[i]);
    metrics_single(metrics, "rtnfs_server_standby", watch->is_standby,
                   "1 while this server waits to take over from another.");
}

static void write_volumes(struct metrics *metrics, void *context)
{
    static const char *const families[][2] = {
        {"rtnfs_server_volume_bytes", "What the volume's files count for against its quota."},
        {"rtnfs_server_volume_files", "Files and directories in the volume."},
        {"rtnfs_server_volume_quota_bytes", "The volume's quota, if it has one."},
        {"rtnfs_server_volume_snapshot_bytes", "What the volume's snapshots count for besides."},
    };
    const struct volume_list *volumes = context;
    char name[EXPOSITION_VALUE_BYTES_MAX];

    for (size_t family = 0; family < COUNT_OF(families); family++) {
        metrics_family(metrics, families[family][0], "volume", families[family][1]);
        for (size_t i = 0; i < volumes->count; i++) {
            const struct volume_usage *volume = &volumes->items[i];
            const int64_t values[] = {volume->is_counted ? volume->used.bytes : -1,
                                      volume->is_counted ? volume->used.files : -1,
                                      volume->quota == QUOTA_NONE ? -1 : volume->quota,
                                      volume->snapshot_bytes};

            exposition_quote(stored_volume_show(volume->name).text, name);
            if (values[family] >= 0)
                metrics_sample(metrics, name, values[family]);
        }
    }
}

/* While Ganesha is busy with a count, the rest of a scrape is of use without them. */
static int add_volumes(const struct watch *watch, struct exposition *out)
{
    SCOPED(volume_list_clear) struct volume_list volumes = {0};

    if (watch->is_down[NFS_DAEMON] || manage_glance(PATIENCE_MS, &volumes) < 0 || !volumes.count)
        return 0;
    return exposition_add_from(out, LABEL, watch->path, write_volumes, &volumes);
}

/* The folder is entered anew each time, since a restored server may have taken its place. */
static int gather(void *context, struct exposition *out)
{
    struct watch *watch = context;
    SCOPED(folder_close) struct folder folder = FOLDER_CLOSED;
    struct fault fault;
    const bool entered = folder_open(&folder, watch->path, &fault) == 0;

    if (entered)
        watch->has_kdc = access("run/kdc.lock", F_OK) == 0;
    watch->is_standby = entered && is_running(STANDBY_DAEMON);
    for (size_t i = 0; i < COUNT_OF(daemons); i++) {
        if (watch->is_standby)
            watch->is_down[i] = true;
        else if (daemons[i].socket || watch->has_kdc)
            exporter_note(&watch->is_down[i],
                          entered && ask(watch, &daemons[i], out, &fault) == 0 ? NULL : &fault);
    }
    const int result = add_volumes(watch, out);

    /* Or else the exporter would keep the server's disk from being unmounted. */
    if (chdir("/"))
        return -errno;
    return result ?: exposition_add_from(out, LABEL, watch->path, write_up, watch);
}

static int find_server(const char *path, struct watch *watch, struct fault *fault)
{
    SCOPED(folder_close) struct folder folder = FOLDER_CLOSED;

    TRY(folder_open(&folder, path, fault));
    memcpy(watch->path, folder.path, sizeof watch->path);
    return chdir("/") ? -errno : 0;
}

int server_metrics(const char *path, const char *address, struct fault *fault)
{
    struct watch watch = {0};

    TRY(find_server(path, &watch, fault));
    return exporter_run(address, gather, &watch, fault);
}
