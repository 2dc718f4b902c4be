#include "client-module/volume/record_watch.h"

#include "client-module/ledger/volumes.h"
#include "client-module/volume/objects.h"
#include "client-module/volume/records.h"
#include "client-module/volume/snapshot/remote.h"
#include "client-module/volume/volume.h"
#include "common/clock.h"
#include "common/log.h"

#include <signal.h>
#include <string.h>

#define PERIOD_NS (2 * NS_PER_S)
#define TEND_AGAIN_NS (60 * NS_PER_S)

enum {
    STALE_ROUNDS_MAX = 16
};

struct record_watch {
    struct nfs_client *client;
    const char *volume_name;
    struct keyring *keyring;

    int64_t tends_from_ns; /* the timer's alone */

    pthread_mutex_t refreshing; /* held across the fetch; guards the next four */
    int64_t fetched_ns;         /* when the latest refresh that succeeded began */
    uint64_t serial;            /* that the prefix of the record which it took up claims */
    size_t size;                /* of that, which changes with all that no admin signs */
    uint8_t refused[RECORD_PREFIX_BYTES];

    pthread_mutex_t lock; /* guards the rest; after `refreshing` */
    pthread_cond_t wake;
    bool running;
    struct record_listener listener;
    pthread_t thread;
};

static void wake_timer(struct record_watch *watch)
{
    WITH_LOCK(&watch->lock);

    pthread_cond_signal(&watch->wake);
}

/* What the timer asks for as well. */
struct glance {
    struct nfs_attr attr;
    struct span history;
};

/* The bytes last as long as *call. A record can be replaced between the LOOKUP and the READ. */
static int read_record(struct record_watch *watch, uint32_t size, struct nfs_call **call,
                       struct span *out, struct glance *glance)
{
    int result = -ESTALE;

    for (unsigned round = 0; result == -ESTALE && round < STALE_ROUNDS_MAX; round++) {
        nfs_call_free(*call);
        *call = record_call_new(watch->client, watch->volume_name);
        if (!*call)
            return -ENOMEM;
        if (glance)
            nfs_savefh(*call);
        nfs_lookup(*call, VOLUME_RECORD_NAME);
        nfs_read(*call, 0, size, out);
        if (glance)
            nfs_getattr(*call, &glance->attr);
        const unsigned needed = nfs_call_added(*call);

        if (glance) {
            nfs_restorefh(*call);
            nfs_getxattr(*call, KEY_HISTORY, &glance->history);
        }
        result = nfs_call_run(*call);
        result = nfs_call_succeeded(*call) >= needed ? 0 : result;
    }
    if (record_call_is_refused(*call, result)) {
        keyring_revoke(watch->keyring);
        wake_timer(watch);
        return -EKEYREVOKED;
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
        volume_alarm(volume_of(watch->listener.store), kind, VOLUME_RECORD_NAME, VOLUME_RECORD_NAME,
                     reason);
    return -EBADMSG;
}

/* What was known before a record was asked for. The answer may be no older. */
struct known {
    struct record_summary held;
    struct ledger *ledger; /* NULL if there is none */
    uint64_t noted_serial;
};

static struct ledger *ledger_of(struct record_watch *watch)
{
    WITH_LOCK(&watch->lock);

    return watch->listener.store ? volume_ledger(watch->listener.store) : NULL;
}

/* The ledger reports its own failures, and they keep no record from being taken up. */
static struct known recall(struct record_watch *watch)
{
    struct known known = {keyring_summary(watch->keyring), ledger_of(watch), 0};
    struct fault fault;

    if (known.ledger && ledger_record_serial(known.ledger, &known.noted_serial, &fault) < 0)
        known.noted_serial = 0;
    return known;
}

/* Once the ledger holds a later admin key, it no longer follows an era that an earlier one signed.
 */
static int note(struct record_watch *watch, const struct record *record, struct span stored,
                const struct known *known, struct fault *fault)
{
    if (record->summary.admins > known->held.admins)
        TRY(published_look_for_era(
            (struct remote){watch->client, .volume_name = watch->volume_name}, known->ledger));
    return ledger_note_record(known->ledger, stored, known->noted_serial, fault);
}

static int judge(struct record_watch *watch, struct span stored, const struct known *known,
                 struct fault *fault)
{
    SCOPED(record_clear) struct record record = {0};
    struct fault noting = {0};
    int result = record_decode(stored, &record);

    if (record_explain(result, fault) < 0)
        return result == -ENOMEM ? result : refuse(watch, stored, ALARM_DAMAGE, fault->text);
    if (!record_descends(&record, &known->held)) {
        fault_set(
            fault, FAULT_INTEGRITY,
            "the server's volume record does not follow from the one that is mounted; ask its "
            "administrator whether the volume was replaced or restored");
        return refuse(watch, stored, ALARM_ROLLBACK, fault->text);
    }
    result = known->ledger ? note(watch, &record, stored, known, &noting) : 0;
    if (result == -ETIMEDOUT)
        return published_explain(result, "read", fault);
    if (result == 0 || noting.kind != FAULT_INTEGRITY)
        return 0;
    *fault = noting;
    return refuse(watch, stored, ALARM_ROLLBACK, fault->text);
}

static void note_taken(struct record_watch *watch, struct span record)
{
    struct record_summary claimed;

    watch->serial = record_peek(record, &claimed) == 0 ? claimed.serial : 0;
    watch->size = record.size;
}

static int tell_store(struct record_watch *watch)
{
    WITH_LOCK(&watch->lock);

    return watch->listener.store ? standing_follow(watch->listener.store) : 0;
}

static void tell_history(struct record_watch *watch, struct span value)
{
    WITH_LOCK(&watch->lock);

    if (watch->listener.store)
        snapshots_note_summary(watch->listener.store, value);
}

static int refresh(struct keyring *keyring, void *context)
{
    struct record_watch *watch = context;
    AUTO(nfs_call_free) struct nfs_call *call = NULL;
    int64_t asked_ns = clock_now_ns();
    WITH_LOCK(&watch->refreshing);
    struct span record = {0};
    struct known known;
    struct fault fault = {0};
    int result;

    TRY(keyring_check(keyring));
    if (watch->fetched_ns > asked_ns)
        return 0;
    asked_ns = clock_now_ns();
    known = recall(watch);
    TRY(read_record(watch, RECORD_BYTES_MAX + 1, &call, &record, NULL));
    TRY(judge(watch, record, &known, &fault));
    result = keyring_update(keyring, record);
    if (result == -EKEYREVOKED)
        wake_timer(watch);
    TRY(result);
    memset(watch->refused, 0, sizeof watch->refused);
    watch->fetched_ns = asked_ns;
    note_taken(watch, record);
    return tell_store(watch);
}

static int open_latest(__typeof__(keyring_reopen) *open_with, struct record_watch *watch,
                       const struct credential *credential, struct fault *fault)
{
    struct known known = recall(watch);
    AUTO_FREE uint8_t *record = NULL;
    size_t size = 0;

    TRY(volume_fetch_record(watch->client, watch->volume_name, &record, &size, fault));
    TRY(judge(watch, span_of(record, size), &known, fault));
    return open_with(watch->keyring, span_of(record, size), nfs_client_principal(watch->client),
                     credential, fault);
}

static bool is_offline(struct record_watch *watch)
{
    WITH_LOCK(&watch->lock);

    return watch->listener.store && volume_of(watch->listener.store)->pins.are_any &&
           nfs_client_is_away(watch->client);
}

static int reopen_held(struct record_watch *watch, const struct credential *credential,
                       struct fault *fault)
{
    AUTO_FREE uint8_t *record = NULL;
    size_t size = 0;

    TRY(record_explain(keyring_copy_record(watch->keyring, &record, &size), fault));
    if (keyring_summary(watch->keyring).serial < recall(watch).noted_serial)
        return FAIL(fault, FAULT_UNREACHABLE,
                    "the volume's keys have changed since the mount was locked, and the server is "
                    "away; unmount it, and mount it again");
    return keyring_reopen(watch->keyring, span_of(record, size),
                          nfs_client_principal(watch->client), credential, fault);
}

int record_watch_reopen(struct record_watch *watch, const struct credential *credential,
                        struct fault *fault)
{
    if (is_offline(watch))
        return reopen_held(watch, credential, fault);
    return open_latest(keyring_reopen, watch, credential, fault);
}

int record_watch_renew(struct record_watch *watch, const struct credential *credential,
                       struct fault *fault)
{
    return open_latest(keyring_renew, watch, credential, fault);
}

static bool is_news(struct record_watch *watch, struct span prefix, size_t size,
                    uint64_t noted_serial)
{
    WITH_LOCK(&watch->refreshing);
    struct record_summary claimed;

    if (span_equal(prefix, span_of(watch->refused, sizeof watch->refused)))
        return false;
    return record_peek(prefix, &claimed) < 0 || claimed.serial != watch->serial ||
           size != watch->size || keyring_summary(watch->keyring).serial < noted_serial;
}

static void tend(struct record_watch *watch)
{
    struct fault fault;

    if (clock_now_ns() < watch->tends_from_ns ||
        record_tend(watch->client, watch->volume_name, watch->keyring, &fault) == 0)
        return;
    log_warning("replaced or lapsed keys still open the volume: %s", fault.text);
    watch->tends_from_ns = clock_now_ns() + TEND_AGAIN_NS;
}

/* Whatever fails here is logged by the client or by refuse, or is tried again in a moment. */
static int poll_server(struct record_watch *watch)
{
    AUTO(nfs_call_free) struct nfs_call *call = NULL;
    struct nfs_status status;
    struct span prefix = {0};
    struct glance glance = {0};
    uint64_t noted_serial;

    nfs_client_status(watch->client, &status);
    if (!status.connected || keyring_check(watch->keyring) < 0)
        return 0;
    noted_serial = recall(watch).noted_serial;
    TRY(read_record(watch, RECORD_PREFIX_BYTES, &call, &prefix, &glance));
    tell_history(watch, glance.history);
    if (is_news(watch, prefix, glance.attr.stat.st_size, noted_serial))
        TRY(refresh(watch->keyring, watch));
    tend(watch);
    return tell_store(watch);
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
            log_error("your key slot was removed from the volume or replaced, or has ended, so "
                      "this mount has stopped; run 'rtnfs unlock' with a key that still opens it, "
                      "or unmount it");
            if (watch->listener.revoked)
                watch->listener.revoked(watch->listener.context);
        }
        was_revoked = is_revoked;
    }
    return NULL;
}

int record_watch_new(struct nfs_client *client, const char *volume_name, struct keyring *keyring,
                     struct span record, struct record_watch **out)
{
    struct record_watch *watch = malloc(sizeof *watch);

    if (!watch)
        return -ENOMEM;
    *watch = (struct record_watch){
        .client = client,
        .volume_name = volume_name,
        .keyring = keyring,
        .refreshing = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .wake = PTHREAD_COND_INITIALIZER,
    };
    note_taken(watch, record);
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
