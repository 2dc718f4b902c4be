#include "client-module/volume/lease/reports.h"

#include "client-module/nfs/call.h"
#include "client-module/volume/behind/behind.h"
#include "client-module/volume/lease/opens.h"
#include "common/clock.h"

#include <sys/param.h>

/* After that, its next use costs one round trip, and meanwhile it holds nobody up. */
#define UNUSED_NS (60 * NS_PER_S)
#define LOCAL_OPEN_NS NS_PER_S
#define BURST_IDLE_NS (2 * NS_PER_S)
#define BURST_RECALLED_IDLE_NS (50 * NS_PER_MS)

enum {
    TICK_MS = 250,
    PAUSE_MS = 100,       /* after a failure, or if the server could not hold the call */
    NO_LEASES_MS = 60000, /* before asking a server that grants none again */
    REFUSED_WRITER_MS = 5000,
    FIRST_JOIN_MS = 200,
};

void reports_init(struct volume *volume)
{
    volume->leases.joined = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    volume->leases.listener = (struct loop_thread)LOOP_THREAD_INIT(&volume->lock);
    volume->leases.steward = (struct loop_thread)LOOP_THREAD_INIT(&volume->lock);
}

void reports_rejoin(struct volume *volume)
{
    struct leases *leases = &volume->leases;

    leases->token = 0;
    leases->burst = leases->count = 0;
    leases->must_rejoin = true;
    pthread_cond_signal(&leases->steward.wake);
}

static int send_report(struct volume *volume, const struct lease_report *report, unsigned flags,
                       struct lease_recalls *out)
{
    AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(volume->store.client, flags);
    const struct nfs_fh root = object_handle(object_of(volume->store.root));
    uint8_t bytes[LEASE_MESSAGE_BYTES_MAX];
    struct writer value = writer_of(bytes, sizeof bytes);
    struct span answer = {0};

    if (!call)
        return -ENOMEM;
    lease_report_encode(&value, report);
    nfs_putfh(call, &root);
    nfs_setxattr(call, KEY_REPORT, writer_span(&value));
    nfs_getxattr(call, KEY_RECALLS, &answer);
    TRY(nfs_call_run(call));
    return lease_recalls_decode(answer, out);
}

int reports_dismiss(struct volume *volume, uint64_t mount_id)
{
    struct lease_recalls ignored;

    return send_report(volume, &(struct lease_report){REPORT_LEAVE, .mount_id = mount_id}, 0,
                       &ignored);
}

static void begin_anew(struct leases *leases, uint64_t token)
{
    leases->token = token;
    leases->count = leases->heard = leases->returns.count = leases->unsettled.count = 0;
    leases->must_rejoin = !token;
    leases->join_not_before_ns = token ? 0 : clock_now_ns() + NO_LEASES_MS * NS_PER_MS;
    leases->is_writer = leases->must_stop = false;
    memset(leases->given_up, 0, sizeof leases->given_up);
    pthread_cond_broadcast(&leases->joined);
    pthread_cond_signal(&leases->listener.wake);
}

static void take_recalls(struct volume *volume, const struct lease_recalls *recalls,
                         int64_t sent_ns)
{
    struct leases *leases = &volume->leases;

    if (recalls->state & HOLDER_MUST_REJOIN) {
        reports_rejoin(volume);
        return;
    }
    for (unsigned i = 0; recalls->serial > leases->heard && i < recalls->recalled.count; i++)
        leases_note_recall(volume, &recalls->recalled.items[i]);
    leases->heard = MAX(leases->heard, recalls->serial);
    if ((recalls->state & HOLDER_MUST_STOP) && leases->burst) {
        leases->burst = 0;
        leases->must_stop = true;
        pthread_cond_signal(&leases->steward.wake);
    }
    if (recalls->term_ms)
        leases->trusted_until_ns =
            MAX(leases->trusted_until_ns, sent_ns + recalls->term_ms * NS_PER_MS);
}

/* From here on the volume's lock is held, and let go of for each wait. */

/* Gives the state in the answer. */
static int report(struct volume *volume, enum lease_report_kind kind, bool with_returns)
{
    struct leases *leases = &volume->leases;
    struct lease_report report = {kind, volume->mount_id, leases->token, .heard = leases->heard};
    const uint64_t epoch = nfs_client_epoch(volume->store.client);
    const int64_t sent_ns = clock_boot_ns();
    struct lease_recalls recalls;

    while (with_returns && leases->returns.count && report.returned.count < LEASE_NAMES_MAX)
        report.returned.items[report.returned.count++] =
            leases->returns.items[--leases->returns.count];
    pthread_mutex_unlock(&volume->lock);
    const int result = send_report(volume, &report, NFS_CALL_URGENT, &recalls);
    pthread_mutex_lock(&volume->lock);

    if (result < 0) {
        for (unsigned i = 0; i < report.returned.count; i++)
            lease_list_add(&leases->returns, &report.returned.items[i]);
        leases->trusted_until_ns = 0;
        return result;
    }
    if (kind == REPORT_JOIN) {
        begin_anew(leases, recalls.token);
        leases->client_epoch = epoch;
        leases->trusted_until_ns = 0;
    } else if (report.token != leases->token) {
        return 0;
    }
    if (leases->token)
        take_recalls(volume, &recalls, sent_ns);
    if (leases->token && leases->client_epoch != nfs_client_epoch(volume->store.client))
        reports_rejoin(volume);
    return recalls.state;
}

static bool is_in_use(const struct volume *volume)
{
    const struct leases *leases = &volume->leases;

    return leases->is_writer || volume->opens.local ||
           clock_boot_ns() - leases->used_ns < UNUSED_NS;
}

/* Someone who was removed gets the first, and a mount of a volume that was the second. */
static int pause_ms_after(int result)
{
    return result == -EKEYREVOKED || result == -ESTALE ? 10 * TICK_MS : PAUSE_MS;
}

static void *run_listener(void *argument)
{
    struct volume *volume = argument;
    struct leases *leases = &volume->leases;
    WITH_LOCK(&volume->lock);

    while (!leases->listener.is_stopping) {
        leases->is_asleep = !is_in_use(volume);
        if (leases->is_asleep || !leases->token) {
            pthread_cond_signal(&leases->steward.wake);
            pthread_cond_wait(&leases->listener.wake, &volume->lock);
            pthread_cond_signal(&leases->steward.wake);
            continue;
        }
        const bool may_wait =
            leases->trusted_until_ns - clock_boot_ns() > LEASE_LISTEN_MS * NS_PER_MS;
        const int state = report(volume, may_wait ? REPORT_LISTEN : REPORT_RENEW, false);

        if (state < 0 || (state & HOLDER_WAS_NOT_HELD))
            loop_thread_sleep(&leases->listener, pause_ms_after(state));
    }
    return NULL;
}

/* It holds a mutex that an operation on its way offline may want. */
static int make_real(struct volume *volume, const struct lease_list *which, int64_t by_ns)
{
    NFS_PATIENCE(pins_patience(volume));

    return opens_make_real(volume, which, by_ns);
}

/* Leaves nothing that rests on these leases, or with NULL on any. */
static int settle(struct volume *volume, const struct lease_list *which, bool ends_burst)
{
    pthread_mutex_unlock(&volume->lock);
    int result = ends_burst ? behind_end_burst(volume) : behind_drain(volume);

    if (result == 0)
        result = make_real(volume, which, INT64_MAX);
    pthread_mutex_lock(&volume->lock);
    return result;
}

static int rejoin(struct volume *volume)
{
    struct leases *leases = &volume->leases;

    TRY(settle(volume, NULL, true));
    leases->wants_to_write = false;
    volume->burst.changes = 0;
    return MIN(report(volume, REPORT_JOIN, false), 0);
}

static int stop_writing(struct volume *volume)
{
    struct leases *leases = &volume->leases;

    leases->burst = 0;
    leases->must_stop = true;
    TRY(settle(volume, NULL, true));
    TRY(report(volume, REPORT_STOP_WRITING, true));
    leases->is_writer = leases->must_stop = leases->wants_to_write = false;
    volume->burst.changes = 0;
    return 0;
}

static int start_writing(struct volume *volume)
{
    struct leases *leases = &volume->leases;
    const uint64_t token = leases->token;

    leases->wants_to_write = false;
    volume->burst.not_before_ns = clock_now_ns() + REFUSED_WRITER_MS * NS_PER_MS;
    leases->is_writer = true; /* whatever becomes of the call */
    const int state = report(volume, REPORT_START_WRITING, true);

    TRY(state);
    leases->is_writer = state & HOLDER_IS_WRITER;
    if (leases->is_writer && leases->token == token && !(state & HOLDER_MUST_STOP)) {
        leases->burst = ++leases->bursts;
        volume->burst.not_before_ns = 0;
    }
    return 0;
}

static int64_t idle_ns(const struct volume *volume)
{
    return volume->burst.in_progress ? 0 : clock_now_ns() - volume->burst.last_ns;
}

static int settle_recalled(struct volume *volume)
{
    struct leases *leases = &volume->leases;
    struct lease_list taken = leases->unsettled;
    AUTO_FREE struct lease_name *items = taken.items;

    leases->unsettled = (struct lease_list){0};
    const int result = settle(volume, &taken, false);

    for (size_t i = 0; i < taken.count; i++)
        lease_list_add(result < 0 ? &leases->unsettled : &leases->returns, &items[i]);
    /* Whoever wants one of an idle mount's objects is likely to want the rest. */
    leases->must_stop |=
        leases->are_returns_awaited && leases->burst && idle_ns(volume) > BURST_RECALLED_IDLE_NS;
    leases->are_returns_awaited = true;
    return result;
}

static void make_old_opens_real(struct volume *volume)
{
    pthread_mutex_unlock(&volume->lock);
    (void)!make_real(volume, NULL, clock_now_ns() - LOCAL_OPEN_NS); /* or at the next tick */
    pthread_mutex_lock(&volume->lock);
}

/* Returns 1 if there was nothing to do. */
static int do_next(struct volume *volume)
{
    struct leases *leases = &volume->leases;

    leases->are_returns_awaited &= leases->returns.count || leases->unsettled.count;
    if (leases->must_rejoin)
        return is_in_use(volume) && clock_now_ns() >= leases->join_not_before_ns ? rejoin(volume)
                                                                                 : 1;
    if (leases->is_writer && (!leases->burst || leases->must_stop) && !leases->unsettled.count)
        return stop_writing(volume);
    if (leases->returns.count >= (leases->are_returns_awaited ? 1 : LEASE_NAMES_MAX))
        return MIN(report(volume, REPORT_RENEW, true), 0);
    if (leases->unsettled.count)
        return settle_recalled(volume);
    if (leases->is_writer && idle_ns(volume) > BURST_IDLE_NS)
        return stop_writing(volume);
    if (leases->wants_to_write && !leases->is_writer)
        return start_writing(volume);
    return 1;
}

static void *run_steward(void *argument)
{
    struct volume *volume = argument;
    struct leases *leases = &volume->leases;
    WITH_LOCK(&volume->lock);

    for (int64_t ticked_ns = 0; !leases->steward.is_stopping;) {
        const int result = do_next(volume);

        if (result < 0) {
            loop_thread_sleep(&leases->steward, pause_ms_after(result));
        } else if (result > 0 && clock_now_ns() - ticked_ns >= TICK_MS * NS_PER_MS) {
            ticked_ns = clock_now_ns();
            leases->are_returns_awaited = !leases->is_asleep;
            make_old_opens_real(volume);
        } else if (result > 0) {
            loop_thread_sleep(&leases->steward, leases->is_asleep ? NO_LEASES_MS : TICK_MS);
        }
    }
    return NULL;
}

int reports_start(struct volume *volume)
{
    struct leases *leases = &volume->leases;
    struct nfs_status status;

    leases->is_on = leases->must_rejoin = true;
    leases->used_ns = clock_boot_ns();
    nfs_client_add_urgent_link(volume->store.client);
    nfs_client_status(volume->store.client, &status);
    TRY(loop_thread_start(&leases->steward, run_steward, volume));
    TRY(loop_thread_start(&leases->listener, run_listener, volume));
    const int64_t deadline_ns = clock_now_ns() + 2 * status.fastest_ns + FIRST_JOIN_MS * NS_PER_MS;
    WITH_LOCK(&volume->lock);

    while (!leases->token && cond_wait_until(&leases->joined, &volume->lock, deadline_ns))
        continue;
    return 0;
}

/* Leaving also ends the listener's call. */
void reports_stop(struct volume *volume)
{
    struct leases *leases = &volume->leases;

    loop_thread_stop(&leases->steward);
    pthread_mutex_lock(&volume->lock);
    leases->listener.is_stopping = true;
    leases->token = leases->burst = 0;
    if (leases->is_on)
        (void)!report(volume, REPORT_LEAVE, false); /* or else they run out */
    pthread_mutex_unlock(&volume->lock);
    loop_thread_stop(&leases->listener);
    free(TAKE(leases->returns.items));
    free(TAKE(leases->unsettled.items));
}
