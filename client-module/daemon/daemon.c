#include "client-module/daemon/daemon.h"

#include "client-module/cache/disk.h"
#include "client-module/credential/parse.h"
#include "client-module/daemon/control.h"
#include "client-module/daemon/logging.h"
#include "client-module/daemon/relay.h"
#include "client-module/daemon/state.h"
#include "client-module/daemon/task.h"
#include "client-module/daemon/unmount.h"
#include "client-module/daemon/wiping.h"
#include "client-module/plain/plain.h"
#include "client-module/volume/behind/mounted.h"
#include "client-module/volume/objects.h"
#include "client-module/volume/publisher.h"
#include "client-module/volume/snapshot/folder.h"
#include "common/clock.h"
#include "common/log.h"
#include "tools/pin/keeper.h"

#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <string.h>

/* What is not published by then stays in the ledger, for the next turn or the next mount. */
#define PUBLISH_AT_SYNC_NS (30 * NS_PER_S)
#define PUBLISH_AT_LOCK_NS (2 * NS_PER_S)
#define PINS_AT_SYNC_NS (10 * NS_PER_S)

/* Buffers of 1 MiB come and go all the time. By default each would be mapped and faulted anew. */
static void tune_malloc(void)
{
    mallopt(M_MMAP_THRESHOLD, 8 << 20);
    mallopt(M_TRIM_THRESHOLD, 32 << 20);
    mallopt(M_ARENA_MAX, 2);
}

static json_t *relay_policy(void *context, struct span request)
{
    const struct daemon *daemon = context;

    return relay_serve(daemon->share, request);
}

static int sync_mount(void *context)
{
    const struct daemon *daemon = context;

    TRY(mount_sync(daemon->mount));
    if (daemon->keyring)
        publisher_flush(daemon->store, PUBLISH_AT_SYNC_NS);
    if (daemon->keeper)
        pin_keeper_catch_up(daemon->keeper, PINS_AT_SYNC_NS);
    return 0;
}

static void run_task(void *context, struct span request, int connection, const atomic_bool *closing)
{
    struct daemon *daemon = context;
    struct task task = {
        .share = daemon->share,
        .keyring = daemon->keyring,
        .store = daemon->store,
        .snapshots = daemon->snapshots,
        .keeper = daemon->keeper,
        .read_only = daemon->settings->mount.read_only,
        .connection = connection,
        .closing = closing,
    };

    daemon->tasks++;
    task_serve(&task, request);
    daemon->tasks--;
}

static void wipe_keys(void *context)
{
    const struct daemon *daemon = context;

    publisher_flush(daemon->store, PUBLISH_AT_LOCK_NS);
    keyring_lock(daemon->keyring);
    task_quiesce();
    if (daemon->keeper)
        pin_keeper_quiesce(daemon->keeper);
    logging_forget_error(); /* which may name a file */
}

static bool is_busy(void *context)
{
    const struct daemon *daemon = context;

    return daemon->tasks > 0;
}

static int lock_mount(void *context, struct fault *fault)
{
    const struct daemon *daemon = context;

    (void)fault;
    return mount_lock(daemon->mount);
}

struct unlocking {
    const struct daemon *daemon;
    const struct credential *credential;
    int connection;
    struct fault *fault;
};

/* Whoever gave up during an outage takes the mount for locked, and may have walked away. */
static int restore_keys(void *context)
{
    const struct unlocking *unlocking = context;
    const struct daemon *daemon = unlocking->daemon;
    struct pollfd caller = {.fd = unlocking->connection};

    TRY(record_watch_reopen(daemon->share->watch, unlocking->credential, unlocking->fault));
    if (poll(&caller, 1, 0) == 0) {
        mounted_unlock(daemon->store);
        return 0;
    }
    keyring_lock(daemon->keyring);
    return -ECANCELED;
}

static int receive_credential(int connection, struct credential *out, struct fault *fault)
{
    AUTO_SECRET struct secret *text = secret_new(CREDENTIAL_BYTES_MAX);
    const ssize_t size = text ? control_read(connection, CONTROL_PATIENCE_MS, secret_bytes(text),
                                             CREDENTIAL_BYTES_MAX)
                              : -ENOMEM;

    return size < 0 ? (int)size : credential_parse(span_of(secret_bytes(text), size), out, fault);
}

static int unlock_mount(void *context, int connection, bool afresh, struct fault *fault)
{
    const struct daemon *daemon = context;
    AUTO_CREDENTIAL struct credential credential = {0};

    TRY(receive_credential(connection, &credential, fault));
    if (afresh && keyring_check(daemon->keyring) == 0)
        return record_watch_renew(daemon->share->watch, &credential, fault);
    return mount_unlock(daemon->mount, restore_keys,
                        &(struct unlocking){daemon, &credential, connection, fault});
}

static bool is_attached(void *context)
{
    const struct daemon *daemon = context;

    return mount_is_attached(daemon->mount);
}

static int open_online(struct daemon *daemon, const struct store_settings *settings,
                       struct fault *fault)
{
    const uint64_t bytes = daemon->settings->disk_cache_bytes;

    TRY(share_open_volume(daemon->share, settings, &daemon->keyring, &daemon->store, fault));
    const struct volume *volume = volume_of(daemon->store);
    const int result =
        bytes ? disk_cache_open(volume->facts.volume_id, volume->principal, bytes, &daemon->disk)
              : 0;

    if (result < 0)
        log_warning("mounting with no disk cache, since its folder cannot be made: %s; set "
                    "XDG_CACHE_HOME, or give disk_cache=0",
                    strerror(-result));
    if (daemon->disk)
        mounted_use_cache(daemon->store, daemon->disk);
    return 0;
}

/* Whoever made compression the volume's default has been warned already. */
static void choose_compression(struct volume *volume, enum compression wanted)
{
    if (wanted == COMPRESSION_ON && !volume->facts.compresses)
        log_warning(COMPRESSION_WARNING);
    if (wanted != COMPRESSION_AS_VOLUME)
        volume->env.compresses = wanted == COMPRESSION_ON;
}

static int open_store(struct daemon *daemon, struct fault *fault)
{
    struct share *share = daemon->share;
    struct store_settings settings = {
        .actimeo_ns = daemon->settings->actimeo_ns,
        .cache_bytes = daemon->settings->cache_bytes / 2,
    };

    if (daemon->settings->plain)
        return plain_open(share->client, share->path, &settings, &daemon->store, fault);
    const bool is_offline = share->outage.kind != FAULT_NONE;

    TRY(is_offline ? share_open_offline(share, &settings, daemon->settings->disk_cache_bytes,
                                        &daemon->keyring, &daemon->disk, &daemon->store, fault)
                   : open_online(daemon, &settings, fault));
    choose_compression(volume_of(daemon->store), daemon->settings->compression);
    TRY(snapshot_folder_new(daemon->store, daemon->settings->snapshot_folder,
                            daemon->settings->mount.allow_other, &daemon->snapshots));
    share_ledger_key(share, daemon->share_key);
    return mounted_start(daemon->store,
                         (struct mounted_settings){daemon->share_key,
                                                   daemon->settings->mount.read_only,
                                                   daemon->settings->no_write_behind, is_offline},
                         fault);
}

static int open_control(struct daemon *daemon, struct fault *fault)
{
    bool is_volume = !daemon->settings->plain;
    struct control_handlers handlers = {
        .status = status_report,
        .metrics = metrics_report,
        .share = share_report,
        .sync = sync_mount,
        .policy = is_volume ? relay_policy : NULL,
        .task = is_volume ? run_task : NULL,
        .conflicts = is_volume ? conflicts_serve : NULL,
        .lock = is_volume ? lock_mount : NULL,
        .unlock = is_volume ? unlock_mount : NULL,
        .is_attached = is_attached,
        .context = daemon,
    };
    struct mount_entry entry;
    int result;

    TRY(mount_table_find_own(daemon->settings->mount.mount_point, &entry, fault));
    result = control_new(entry.device, handlers, &daemon->control);
    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "cannot open the control socket: %s; check 'ulimit -a'",
                    strerror(-result));
    return 0;
}

/* They wait for mount_serve to take them. Until then, one would leave a mount with no daemon. */
static void hold_ending_signals(void)
{
    sigset_t endings;

    sigemptyset(&endings);
    sigaddset(&endings, SIGTERM);
    sigaddset(&endings, SIGINT);
    sigaddset(&endings, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &endings, NULL);
}

static void on_revoked(void *context)
{
    const struct daemon *daemon = context;

    if (daemon->keeper)
        pin_keeper_unpin_all(daemon->keeper);
    mount_lock_soon(daemon->mount, -EKEYREVOKED);
}

static int start_watching(struct daemon *daemon, struct fault *fault)
{
    int result = daemon->disk ? pin_keeper_start(daemon->store, &daemon->keeper) : 0;

    result = result
                 ?: record_watch_start(daemon->share->watch,
                                       (struct record_listener){daemon->store, on_revoked, daemon});

    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "cannot start a thread: %s; check 'ulimit -a'",
                    strerror(-result));
    return 0;
}

static int start_mount(struct daemon *daemon, struct fault *fault)
{
    struct mount_settings settings = daemon->settings->mount;
    struct mount_entry entry;

    settings.key_holder = (struct key_holder){wipe_keys, is_busy, daemon};
    settings.source = daemon->share->text;
    settings.unlisted = daemon->snapshots;
    settings.unlisted_name = daemon->settings->snapshot_folder;
    settings.cache_bytes = daemon->settings->cache_bytes / 2;
    /* Once more, since a prompt may have waited for any time. */
    TRY(mount_table_require_free(settings.mount_point, &entry, fault));
    hold_ending_signals();
    TRY(mount_new(daemon->store, &settings, &daemon->mount, fault));
    if (daemon->keyring)
        TRY(start_watching(daemon, fault));
    return open_control(daemon, fault);
}

static void daemon_clear(struct daemon *daemon)
{
    /* First, so that nothing below waits for ever on a server that is away. */
    if (daemon->share->client)
        nfs_client_set_patient(daemon->share->client, false);
    record_watch_stop(daemon->share->watch);
    if (daemon->control)
        control_free(daemon->control);
    if (daemon->keeper)
        pin_keeper_stop(daemon->keeper);
    if (daemon->mount)
        mount_free(daemon->mount);
    if (daemon->keeper)
        pin_keeper_free(daemon->keeper);
    if (daemon->snapshots)
        daemon->snapshots->ops->free(daemon->snapshots);
    if (daemon->store)
        daemon->store->ops->free(daemon->store);
    if (daemon->disk) {
        disk_cache_sync(daemon->disk);
        disk_cache_free(daemon->disk);
    }
    share_clear(daemon->share);
    keyring_free(daemon->keyring);
}

int daemon_run(struct share *share, const struct daemon_settings *settings,
               struct background *background, struct fault *fault)
{
    SCOPED(daemon_clear)
    struct daemon daemon = {.share = share, .settings = settings, .started = time(NULL)};
    const char *mount_point = settings->mount.mount_point;
    int result;

    tune_malloc();
    if (!settings->plain)
        wiping_start();
    if (background)
        TRY(logging_open(mount_point, fault));
    share->no_ledger = settings->no_ledger;
    share->may_be_offline = !settings->plain && settings->disk_cache_bytes;
    TRY(share_connect(share, fault));
    TRY(open_store(&daemon, fault));
    TRY(start_mount(&daemon, fault));
    logging_start(mount_point);
    if (background) {
        TRY(background_detach(background, fault));
        log_info("mounted %s at %s", share->text, mount_point);
    }
    nfs_client_set_patient(share->client, true);
    result = mount_serve(daemon.mount);
    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "the mount at '%.500s' failed: %s; mount it again",
                    mount_point, strerror(-result));
    result = mount_drain(daemon.mount);
    if (result < 0)
        return FAIL(fault, result == -ETIMEDOUT ? FAULT_UNREACHABLE : FAULT_OTHER,
                    "the mount at '%.500s' ended with unwritten data, which is lost: %s; write "
                    "again the files that its log names",
                    mount_point, strerror(-result));
    if (store_drain(daemon.store) < 0) /* a backlog is no failure: it was meant for the spool */
        return FAIL(fault, FAULT_UNREACHABLE,
                    "the mount at '%.500s' ended before the server had all its changes, which are "
                    "kept in this machine's spool; mount it again to deliver them",
                    mount_point);
    if (!settings->plain && mounted_status(daemon.store).refused_operations)
        return FAIL(fault, FAULT_OTHER, "the mount at '%.500s' " UNMOUNT_REFUSED_TEXT, mount_point);
    return 0;
}
