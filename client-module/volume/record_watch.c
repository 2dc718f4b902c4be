#include "client-module/volume/record_watch.h"

#include "client-module/ledger/volumes.h"
#include "client-module/volume/object.h"
#include "client-module/volume/records.h"
#include "common/clock.h"
#include "common/log.h"

#include <signal.h>
#include <string.h>

#define PERIOD_NS (2 * NS_PER_S)

enum {
    STALE_ROUNDS_MAX = 16
};

struct record_watch {
    struct nfs_client *client;
    const char *volume_name;
    struct keyring *keyring;
    bool has_ledger;

    pthread_mutex_t refreshing; /* held across the fetch; guards the next two */
    int64_t fetched_ns;         /* when the latest refresh that succeeded began */
    uint8_t refused[RECORD_PREFIX_BYTES];

    pthread_mutex_t lock; /* guards the rest; after `refreshing` */
    pthread_cond_t wake;
    bool running;
    struct record_listener listener;
    pthread_t thread;
};

/* The bytes last as long as *call. A record can be replaced between the LOOKUP and the READ. */
static int read_record(struct record_watch *watch, uint32_t size, struct nfs_call **call,
                       struct span *out)
{
    int result = -ESTALE;

    for (unsigned round = 0; result == -ESTALE && round < STALE_ROUNDS_MAX; round++) {
        nfs_call_free(*call);
        *call = record_call_new(watch->client, watch->volume_name);
        if (!*call)
            return -ENOMEM;
        nfs_lookup(*call, VOLUME_RECORD_NAME);
        nfs_read(*call, 0, size, out);
        result = nfs_call_run(*call);
    }
    return result == 0 || result == -ETIMEDOUT ? result : -EIO;
}

static struct span prefix_of(struct span record)
{
    return span_of(record.data,
                   record.size < RECORD_PREFIX_BYTES ? record.size : RECORD_PREFIX_BYTES);
}

/* The ring keeps the keys that it has. */
static int refuse(struct record_watch *watch, struct span record, enum alarm_kind kind,
                  const char *reason)
{
    WITH_LOCK(&watch->lock);

    if (record.size)
        memcpy(watch->refused, record.data, prefix_of(record).size);
    if (watch->listener.store)
        volume_alarm(volume_of(watch->listener.store), kind, VOLUME_RECORD_NAME, reason);
    return -EBADMSG;
}

static void wake_timer(struct record_watch *watch)
{
    WITH_LOCK(&watch->lock);

    pthread_cond_signal(&watch->wake);
}

/* held is what the ring had before the record was asked for. */
static int take_up(struct record_watch *watch, struct span stored,
                   const struct record_summary *held)
{
    SCOPED(record_clear) struct record record = {0};
    struct fault fault;
    int result = record_decode(stored, &record);

    if (result == -ENOMEM)
        return result;
    if (record_explain(result, &fault) < 0)
        return refuse(watch, stored, ALARM_DAMAGE, fault.text);
    if (!record_descends(&record, held))
        return refuse(watch, stored, ALARM_ROLLBACK,
                      "it does not follow from the one that is mounted; ask the server's "
                      "administrator whether the volume was replaced or restored");
    if (watch->has_ledger && record.summary.serial > held->serial &&
        ledger_note_volume(NULL, stored, &fault) < 0) {
        if (fault.kind == FAULT_INTEGRITY)
            return refuse(watch, stored, ALARM_ROLLBACK, fault.text);
        log_warning("%s", fault.text);
    }
    result = keyring_update(watch->keyring, stored);
    if (result == -EKEYREVOKED)
        wake_timer(watch);
    return result;
}

static int refresh(struct keyring *keyring, void *context)
{
    struct record_watch *watch = context;
    AUTO(nfs_call_free) struct nfs_call *call = NULL;
    int64_t asked_ns = clock_now_ns();
    WITH_LOCK(&watch->refreshing);
    struct record_summary held = keyring_summary(keyring);
    struct span record = {0};

    TRY(keyring_check(keyring));
    if (watch->fetched_ns > asked_ns)
        return 0;
    asked_ns = clock_now_ns();
    TRY(read_record(watch, RECORD_BYTES_MAX + 1, &call, &record));
    TRY(take_up(watch, record, &held));
    watch->fetched_ns = asked_ns;
    return 0;
}

static bool was_refused(struct record_watch *watch, struct span prefix)
{
    WITH_LOCK(&watch->refreshing);

    return span_equal(prefix, span_of(watch->refused, sizeof watch->refused));
}

/* Whatever fails here is logged by the client or by refuse, or is tried again in a moment. */
static int poll_server(struct record_watch *watch)
{
    AUTO(nfs_call_free) struct nfs_call *call = NULL;
    uint64_t serial = keyring_summary(watch->keyring).serial;
    struct record_summary claimed;
    struct nfs_status status;
    struct span prefix = {0};

    nfs_client_status(watch->client, &status);
    if (!status.connected || keyring_check(watch->keyring) < 0)
        return 0;
    TRY(read_record(watch, RECORD_PREFIX_BYTES, &call, &prefix));
    if ((record_peek(prefix, &claimed) == 0 && claimed.serial == serial) ||
        was_refused(watch, prefix))
        return 0;
    return refresh(watch->keyring, watch);
}

/* False once it is to stop. */
static bool await_turn(struct record_watch *watch, bool was_revoked)
{
    WITH_LOCK(&watch->lock);

    if (watch->running && was_revoked == (keyring_check(watch->keyring) == -EKEYREVOKED))
        cond_wait_until(&watch->wake, &watch->lock, clock_now_ns() + PERIOD_NS);
    return watch->running;
}

static void *run_timer(void *argument)
{
    struct record_watch *watch = argument;
    bool was_revoked = false;

    while (await_turn(watch, was_revoked)) {
        bool is_revoked;

        (void)poll_server(watch);
        is_revoked = keyring_check(watch->keyring) == -EKEYREVOKED;
        if (is_revoked && !was_revoked) {
            log_error("your key slot was removed from the volume or replaced, so this mount has "
                      "stopped; run 'rtnfs unlock' with a key that still opens it, or unmount it");
            if (watch->listener.revoked)
                watch->listener.revoked(watch->listener.context);
        }
        was_revoked = is_revoked;
    }
    return NULL;
}

int record_watch_new(struct nfs_client *client, const char *volume_name, struct keyring *keyring,
                     bool has_ledger, struct record_watch **out)
{
    struct record_watch *watch = malloc(sizeof *watch);

    if (!watch)
        return -ENOMEM;
    *watch = (struct record_watch){
        .client = client,
        .volume_name = volume_name,
        .keyring = keyring,
        .has_ledger = has_ledger,
        .refreshing = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .wake = PTHREAD_COND_INITIALIZER,
    };
    keyring_set_refresher(keyring, refresh, watch);
    *out = watch;
    return 0;
}

int record_watch_start(struct record_watch *watch, struct record_listener listener)
{
    WITH_LOCK(&watch->lock);
    sigset_t before;
    sigset_t all;
    int error;

    watch->listener = listener;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    error = pthread_create(&watch->thread, NULL, run_timer, watch);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    watch->running = error == 0;
    return -error;
}

static bool ask_to_stop(struct record_watch *watch)
{
    WITH_LOCK(&watch->lock);
    bool was_running = watch->running;

    watch->running = false;
    watch->listener.store = NULL;
    pthread_cond_signal(&watch->wake);
    return was_running;
}

void record_watch_stop(struct record_watch *watch)
{
    if (watch && ask_to_stop(watch))
        pthread_join(watch->thread, NULL);
}

void record_watch_free(struct record_watch *watch)
{
    record_watch_stop(watch);
    free(watch);
}
