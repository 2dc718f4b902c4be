/* What a mount's daemon gives as its metrics. */
#include "client-module/cache/disk.h"
#include "client-module/daemon/state.h"
#include "client-module/volume/alarms.h"
#include "client-module/volume/behind/mounted.h"
#include "client-module/volume/objects.h"
#include "client-module/volume/offline/attempt.h"
#include "client-module/volume/publisher.h"
#include "common/clock.h"
#include "tools/pin/keeper.h"

static void write_connection(struct metrics *metrics, struct nfs_client *client)
{
    struct nfs_status nfs;

    nfs_client_status(client, &nfs);
    metrics_single(metrics, "rtnfs_mount_connected", nfs.connected,
                   "1 while the mount has a session with its server.");
    metrics_single(metrics, "rtnfs_mount_silent_seconds", nfs.silent_ns / NS_PER_S,
                   "How long calls have waited with no sign of the server.");
    metrics_single(metrics, "rtnfs_mount_reconnects_total", nfs.reconnects,
                   "Connections made again after a loss.");
    if (nfs.ticket_expiry)
        metrics_single(metrics, "rtnfs_mount_ticket_expiry_time_seconds", nfs.ticket_expiry,
                       "When the Kerberos ticket in use expires.");
    metrics_single(metrics, "rtnfs_mount_sent_bytes_total", nfs.bytes_sent,
                   "Bytes of calls to the server.");
    metrics_single(metrics, "rtnfs_mount_received_bytes_total", nfs.bytes_received,
                   "Bytes of replies from the server.");
    metrics_single(metrics, "rtnfs_mount_calls_total", nfs.calls, "NFS calls sent.");
    metrics_histogram_family(metrics, "rtnfs_mount_call_duration_seconds", NULL,
                             "Time from sending an NFS call to its reply, or its loss.");
    metrics_histogram(metrics, NULL, nfs_client_round_trips(client));
}

static void write_integrity(struct metrics *metrics, struct store *volume)
{
    metrics_family(metrics, "rtnfs_mount_alarms_total", "kind",
                   "Alarms about the volume's integrity.");
    for (enum alarm_kind kind = 0; kind < ALARM_KINDS; kind++)
        metrics_sample(metrics, alarm_kind_name(kind), volume_alarms_raised(volume, kind));
    metrics_single(metrics, "rtnfs_mount_ledger_failing",
                   publisher_trouble(volume).kind != FAULT_NONE,
                   "1 while this machine's ledger or the published one cannot be kept.");
}

static void write_spool(struct metrics *metrics, struct spool_status spool)
{
    metrics_single(metrics, "rtnfs_mount_spooled_operations", spool.operations,
                   "Operations that have returned, and that the server does not have yet.");
    metrics_single(metrics, "rtnfs_mount_held_operations", spool.held_operations,
                   "Those of them that could not be delivered, and wait for the user.");
    metrics_single(metrics, "rtnfs_mount_conflicts", spool.conflicts,
                   "Conflicts that have not been cleared.");
}

static void write_cache(struct metrics *metrics, const struct daemon *daemon)
{
    struct volume *volume = volume_of(daemon->store);

    metrics_single(metrics, "rtnfs_mount_disk_cache_bytes",
                   room_used(disk_cache_room(daemon->disk)),
                   "What the disk cache holds, for all the mounts that share it.");
    metrics_single(metrics, "rtnfs_mount_disk_cache_hit_bytes_total", volume->cached.hit_bytes,
                   "Stored bytes that came from the disk cache.");
    metrics_single(metrics, "rtnfs_mount_disk_cache_miss_bytes_total", volume->cached.miss_bytes,
                   "Stored bytes that came from the server.");
    metrics_single(
        metrics, "rtnfs_mount_pins_stale",
        volume->pins.are_any && !pin_keeper_state(daemon->keeper).is_current,
        "1 while something that is pinned is missing from the disk cache, or out of date.");
    metrics_single(metrics, "rtnfs_mount_offline", volume->pins.are_any && offline_is_due(volume),
                   "1 while what is pinned is served with no server.");
}

static void write_metrics(struct metrics *metrics, void *context)
{
    const struct daemon *daemon = context;
    struct mount_status mount;

    mount_status(daemon->mount, &mount);
    metrics_single(metrics, "rtnfs_mount_start_time_seconds", daemon->started,
                   "When the mount's daemon started.");
    metrics_single(metrics, "rtnfs_mount_unwritten_bytes", mount.unwritten_bytes,
                   "Bytes that programs have written and the server does not have yet.");
    metrics_single(metrics, "rtnfs_mount_open_files", mount.open_files, "Files that are open.");
    write_connection(metrics, daemon->share->client);
    if (!daemon->settings->plain) {
        metrics_single(metrics, "rtnfs_mount_locked", mount.state != MOUNT_UNLOCKED,
                       "1 while the mount is locked, and refuses requests.");
        write_integrity(metrics, daemon->store);
        write_spool(metrics, mounted_status(daemon->store));
    }
    if (daemon->disk)
        write_cache(metrics, daemon);
    mount_write_metrics(daemon->mount, metrics);
}

json_t *metrics_report(void *context)
{
    AUTO_FREE char *text = metrics_text(write_metrics, context);

    return text ? json_pack("{ss}", "text", text) : json_pack("{si}", "errno", ENOMEM);
}
