#include "client-module/volume/publisher.h"

#include "client-module/published/publish.h"
#include "client-module/volume/objects.h"
#include "common/clock.h"
#include "common/log.h"

#include <sys/param.h>

/* A mount that is over sooner would only give a large merge up half-way. */
#define SETTLED_IN_NS (30 * NS_PER_S)
#define SILENCE_NS (2 * NS_PER_S)
#define LOOK_NS (100 * NS_PER_MS)

enum {
    PERIOD_MS = 2000
};

void publisher_raise_alarm(struct volume *volume)
{
    const struct refusal refusal = published_refusal(volume->published);

    if (refusal.verdict != VERDICT_SOUND)
        volume_alarm(volume, refusal.verdict == VERDICT_DAMAGED ? ALARM_DAMAGE : ALARM_ROLLBACK,
                     PUBLISHED_NAME, PUBLISHED_NAME, refusal.fault.text);
}

static void set_trouble(struct publisher *publisher, const struct fault *fault)
{
    WITH_LOCK(&publisher->lock);

    if (fault->kind != FAULT_NONE && strcmp(fault->text, publisher->trouble.text) != 0)
        log_error("%s", fault->text);
    publisher->trouble = *fault;
}

/* An outage, a locked ring and a refusal are each told of elsewhere, and the ledger logs its own.
 */
static void conclude(struct volume *volume, int result, struct fault *fault)
{
    publisher_raise_alarm(volume);
    if (result == -ETIMEDOUT || result == -EINTR || keyring_check(volume->keyring) < 0)
        return;
    if (result >= 0 || published_is_refused(volume->published) ||
        ledger_trouble(volume->ledger).kind != FAULT_NONE)
        *fault = (struct fault){0};
    if (fault->kind == FAULT_NONE)
        published_explain_bar(volume->published, fault);
    set_trouble(&volume->publisher, fault);
}

static int raise_fork(void *context, const struct ledger_entry *own)
{
    volume_alarm_by_id(context, own->id, VERDICT_FORK);
    return 0;
}

static int publish_own(struct volume *volume, bool is_hurried, struct fault *fault)
{
    return publish(volume->published,
                   &(struct publication){is_hurried, raise_fork, .context = volume}, fault);
}

static bool is_reachable(struct volume *volume)
{
    struct nfs_status status;

    nfs_client_status(volume->store.client, &status);
    return status.connected && status.silent_ns < SILENCE_NS;
}

static bool is_due(struct volume *volume)
{
    return volume->publisher.may_write && standing_now(&volume->store).role >= ROLE_CONTRIBUTOR &&
           keyring_check(volume->keyring) == 0 && publish_is_due(volume->published);
}

static void take_turn(struct volume *volume, bool is_awaited)
{
    const bool is_hurried =
        is_awaited || clock_now_ns() - volume->publisher.started_ns < SETTLED_IN_NS;
    struct fault fault = {0};

    if (!is_reachable(volume) || keyring_check(volume->keyring) < 0)
        return;
    int result = published_was_read(volume->published)
                     ? 0
                     : published_read(volume->published, PUBLISHED_WHOLE, &fault);

    result = result || is_awaited ? result : published_poll(volume->published, &fault);

    if (result == 0 && is_due(volume))
        result = publish_own(volume, is_hurried, &fault);
    conclude(volume, result, &fault);
}

static void *run(void *argument)
{
    struct volume *volume = argument;
    struct publisher *publisher = &volume->publisher;
    WITH_LOCK(&publisher->lock);

    while (publisher->turns_asked > publisher->turns_done
               ? !publisher->thread.is_stopping
               : loop_thread_sleep(&publisher->thread, PERIOD_MS)) {
        const uint64_t asked = publisher->turns_asked;
        const bool is_awaited = asked > publisher->turns_done;

        pthread_mutex_unlock(&publisher->lock);
        take_turn(volume, is_awaited);
        pthread_mutex_lock(&publisher->lock);
        publisher->turns_done = asked;
        pthread_cond_broadcast(&publisher->done);
    }
    return NULL;
}

void publisher_prepare(struct volume *volume)
{
    struct fault fault = {0};

    volume->publisher.may_write = volume->ledger;
    if (!volume->ledger)
        return;
    publish_as(volume->published, volume->principal);
    if (!published_was_read(volume->published))
        return;
    const bool has_index = published_head(volume->published).position;

    conclude(volume, !has_index && is_due(volume) ? publish_own(volume, true, &fault) : 0, &fault);
}

int publisher_start(struct volume *volume)
{
    volume->publisher.started_ns = clock_now_ns();
    return volume->ledger ? loop_thread_start(&volume->publisher.thread, run, volume) : 0;
}

void publisher_stop(struct volume *volume)
{
    if (!volume->publisher.thread.is_running)
        return;
    publish_stop_merging(volume->published);
    loop_thread_stop(&volume->publisher.thread);
    take_turn(volume, true);
}

static uint64_t ask_for_turn(struct publisher *publisher)
{
    WITH_LOCK(&publisher->lock);

    pthread_cond_signal(&publisher->thread.wake);
    return ++publisher->turns_asked;
}

static bool has_had_turn(struct publisher *publisher, uint64_t turn)
{
    WITH_LOCK(&publisher->lock);

    if (publisher->turns_done < turn)
        cond_wait_until(&publisher->done, &publisher->lock, clock_now_ns() + LOOK_NS);
    return publisher->turns_done >= turn;
}

void publisher_flush(struct store *store, int64_t patience_ns)
{
    struct volume *volume = volume_of(store);
    const int64_t deadline_ns = clock_now_ns() + patience_ns;

    if (!is_due(volume))
        return;
    const uint64_t turn = ask_for_turn(&volume->publisher);

    while (is_reachable(volume) && !has_had_turn(&volume->publisher, turn) &&
           clock_now_ns() < deadline_ns)
        continue;
}

struct fault publisher_trouble(struct store *store)
{
    struct volume *volume = volume_of(store);
    const struct fault local = volume->ledger ? ledger_trouble(volume->ledger) : (struct fault){0};
    WITH_LOCK(&volume->publisher.lock);

    return local.kind != FAULT_NONE ? local : volume->publisher.trouble;
}
