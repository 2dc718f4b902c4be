#include "cli/daemon/daemon.h"

#include "cli/control.h"
#include "cli/daemon/logging.h"
#include "cli/daemon/metrics.h"
#include "cli/daemon/status.h"
#include "cli/daemon/wiping.h"
#include "cli/output.h"
#include "cli/relay.h"
#include "cli/tasks/task.h"
#include "client-module/credential/parse.h"
#include "client-module/plain/plain.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"

#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <string.h>

/* Constant from when the control socket opens until it closes. */
struct daemon {
    struct share *share;
    const struct mount_options *options;
    struct keyring *keyring; /* NULL for a plain export */
    struct store *store;
    struct mount *mount;
    struct control *control;
    time_t started;
    atomic_uint tasks; /* that are running */
};

/* Buffers of 1 MiB come and go all the time. By default each would be mapped and faulted anew. */
static void tune_malloc(void)
{
    mallopt(M_MMAP_THRESHOLD, 8 << 20);
    mallopt(M_TRIM_THRESHOLD, 32 << 20);
    mallopt(M_ARENA_MAX, 2);
}

static json_t *json_of_count(uint64_t count)
{
    return json_integer((json_int_t)count);
}

static json_t *volume_id_of(const struct keyring *keyring)
{
    char id[2 * VOLUME_ID_BYTES + 1] = "";

    if (keyring)
        text_hex(keyring_facts(keyring).volume_id, VOLUME_ID_BYTES, id);
    return json_of_text(id);
}

/* While the connection is down, its own fault is the one that matters. */
static json_t *last_error_of(const struct nfs_status *nfs)
{
    char logged[sizeof nfs->last_fault.text];

    logging_last_error(logged, sizeof logged);
    if (nfs->last_fault.kind != FAULT_NONE && (!nfs->connected || nfs->in_trouble || !*logged))
        return json_of_text(nfs->last_fault.text);
    return json_of_text(logged);
}

static json_t *report_status(void *context)
{
    static const char *const lock_states[] = {
        [MOUNT_UNLOCKED] = "unlocked",
        [MOUNT_LOCKING] = "locking",
        [MOUNT_LOCKED] = "locked",
        [MOUNT_UNLOCKING] = "locked",
    };
    const struct daemon *daemon = context;
    json_t *status = json_object();
    struct mount_status mount;
    struct nfs_status nfs;

    nfs_client_status(daemon->share->client, &nfs);
    mount_status(daemon->mount, &mount);

    const struct {
        const char *key;
        json_t *value;
    } fields[] = {
        {"pid", json_integer(getpid())},
        {"mount_point", json_of_text(daemon->options->mount.mount_point)},
        {"share", json_of_text(daemon->share->text)},
        {"volume_id", volume_id_of(daemon->keyring)},
        {"lock_state", json_of_text(daemon->keyring ? lock_states[mount.state] : "")},
        {"security", json_of_text(mount_options_security(daemon->options))},
        {"principal", json_of_text(nfs_client_principal(daemon->share->client))},
        {"ticket_expiry", nfs.ticket_expiry ? json_integer(nfs.ticket_expiry) : json_null()},
        {"ticket_cache", json_of_text(nfs_client_ticket_cache(daemon->share->client))},
        {"connected", json_boolean(nfs.connected)},
        {"silent_seconds", json_integer(nfs.silent_ns / NS_PER_S)},
        {"reconnects", json_of_count(nfs.reconnects)},
        {"unwritten_bytes", json_of_count(mount.unwritten_bytes)},
        {"open_files", json_of_count(mount.open_files)},
        {"calls", json_of_count(nfs.calls)},
        {"bytes_sent", json_of_count(nfs.bytes_sent)},
        {"bytes_received", json_of_count(nfs.bytes_received)},
        {"last_error", last_error_of(&nfs)},
        {"log", json_of_text(logging_path())},
    };
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        json_object_set_new(status, fields[i].key, fields[i].value);
    status_add_integrity(status, daemon->options->plain ? NULL : daemon->store, &nfs);
    return status;
}

static json_t *give_metrics(void *context)
{
    const struct daemon *daemon = context;

    return report_metrics(&(struct report){daemon->mount, daemon->share->client,
                                           daemon->options->plain ? NULL : daemon->store,
                                           daemon->started});
}

static json_t *relay_policy(void *context, struct span request)
{
    const struct daemon *daemon = context;

    return relay_serve(daemon->share, request);
}

static int sync_mount(void *context)
{
    const struct daemon *daemon = context;

    return mount_sync(daemon->mount);
}

static void run_task(void *context, struct span request, int connection, const atomic_bool *closing)
{
    struct daemon *daemon = context;
    struct task task = {
        .share = daemon->share,
        .keyring = daemon->keyring,
        .store = daemon->store,
        .read_only = daemon->options->mount.read_only,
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

    keyring_lock(daemon->keyring);
    task_quiesce();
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
    if (poll(&caller, 1, 0) == 0)
        return 0;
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

static int unlock_mount(void *context, int connection, struct fault *fault)
{
    const struct daemon *daemon = context;
    AUTO_CREDENTIAL struct credential credential = {0};

    TRY(receive_credential(connection, &credential, fault));
    return mount_unlock(daemon->mount, restore_keys,
                        &(struct unlocking){daemon, &credential, connection, fault});
}

static bool is_attached(void *context)
{
    const struct daemon *daemon = context;

    return mount_is_attached(daemon->mount);
}

static int open_store(struct daemon *daemon, struct fault *fault)
{
    struct share *share = daemon->share;
    struct store_settings settings = {
        .actimeo_ns = daemon->options->actimeo_ns,
        .cache_bytes = daemon->options->cache_bytes / 2,
        .no_ledger = daemon->options->no_ledger,
    };

    if (daemon->options->plain)
        return plain_open(share->client, share->path, &settings, &daemon->store, fault);
    return share_open_volume(share, &settings, &daemon->keyring, &daemon->store, fault);
}

static int open_control(struct daemon *daemon, struct fault *fault)
{
    bool is_volume = !daemon->options->plain;
    struct control_handlers handlers = {
        .status = report_status,
        .metrics = give_metrics,
        .sync = sync_mount,
        .policy = is_volume ? relay_policy : NULL,
        .task = is_volume ? run_task : NULL,
        .lock = is_volume ? lock_mount : NULL,
        .unlock = is_volume ? unlock_mount : NULL,
        .is_attached = is_attached,
        .context = daemon,
    };
    struct mount_entry entry;
    int result;

    TRY(mount_table_find_own(daemon->options->mount.mount_point, &entry, fault));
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

    mount_lock_soon(daemon->mount, -EKEYREVOKED);
}

static int watch_record(struct daemon *daemon, struct fault *fault)
{
    int result = record_watch_start(daemon->share->watch,
                                    (struct record_listener){daemon->store, on_revoked, daemon});

    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "cannot start a thread: %s; check 'ulimit -a'",
                    strerror(-result));
    return 0;
}

static int start_mount(struct daemon *daemon, struct fault *fault)
{
    struct mount_settings settings = daemon->options->mount;
    struct mount_entry entry;

    settings.keeper = (struct key_keeper){wipe_keys, is_busy, daemon};
    settings.source = daemon->share->text;
    settings.cache_bytes = daemon->options->cache_bytes / 2;
    /* Once more, since a prompt may have waited for any time. */
    TRY(mount_table_require_free(settings.mount_point, &entry, fault));
    hold_ending_signals();
    TRY(mount_new(daemon->store, &settings, &daemon->mount, fault));
    if (daemon->keyring)
        TRY(watch_record(daemon, fault));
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
    if (daemon->mount)
        mount_free(daemon->mount);
    if (daemon->store)
        daemon->store->ops->free(daemon->store);
    share_clear(daemon->share);
    keyring_free(daemon->keyring);
}

int daemon_run(struct share *share, const struct mount_options *options,
               struct background *background, struct fault *fault)
{
    SCOPED(daemon_clear)
    struct daemon daemon = {.share = share, .options = options, .started = time(NULL)};
    const char *mount_point = options->mount.mount_point;
    int result;

    tune_malloc();
    if (!options->plain)
        wiping_start();
    if (background)
        TRY(logging_open(mount_point, fault));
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
    return 0;
}
