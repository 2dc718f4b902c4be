#include "ganesha-fsal/lease/holders.h"

#include "common/files.h"
#include "ganesha-fsal/lease/state.h"
#include "ganesha-fsal/lease/table.h"
#include "ganesha-fsal/lease/writers.h"
#include "ganesha-fsal/request.h"
#include "ganesha-fsal/usage/quota.h"

#include <utlist.h>

/* An idle mount stops renewing, and keeps whatever nobody else has wanted by its next use. */
#define KEPT_NS (24 * 3600 * NS_PER_S)
#define HUSH_NS (3 * NS_PER_S)

enum {
    LAST_SECONDS = 30, /* before a slot ends, in which nothing more may run behind */
};

struct hush {
    struct members *volume;
    int64_t until_ns;
    int64_t narrowing_until_ns; /* apart, since any user can end it */
    unsigned installing;
    struct hush *next;
};

/* Under leases_lock. */
static struct holder *holders;
static struct lease_user *users;
static struct hush *hushes;

struct holder *holder_current(void)
{
    struct holder *holder = NULL;

    if (op_ctx->clientid)
        HASH_FIND(hh, holders, op_ctx->clientid, sizeof holder->clientid, holder);
    return holder && holder->user->uid == op_ctx->creds.caller_uid ? holder : NULL;
}

void holder_wake(struct holder *holder)
{
    if (holder->listener)
        pthread_cond_signal(TAKE(holder->listener));
}

static struct hush *find_hush(const struct members *volume)
{
    struct hush *hush;

    LL_SEARCH_SCALAR(hushes, hush, volume, volume);
    return hush;
}

bool holder_is_hushed(const struct holder *holder)
{
    const struct hush *hush = find_hush(holder->volume);

    return hush &&
           (hush->installing || clock_now_ns() < MAX(hush->until_ns, hush->narrowing_until_ns));
}

static void holder_free(struct holder *holder)
{
    struct lease_user *user = holder->user;

    while (holder->leases)
        lease_drop(holder->leases);
    holder_wake(holder);
    HASH_DEL(holders, holder);
    gsh_free(holder);
    if (!--user->holders) {
        HASH_DEL(users, user);
        gsh_free(user);
    }
    leases_note_return();
}

static struct lease_user *find_user(void)
{
    struct lease_user *user;

    HASH_FIND(hh, users, &op_ctx->creds.caller_uid, sizeof user->uid, user);
    return user;
}

/* Ends the caller's holder for this mount, and those that have long been silent or lack room. */
static void drop_holders(uint64_t mount_id)
{
    const int64_t now_ns = clock_now_ns();
    struct holder *holder, *next;

    HASH_ITER (hh, holders, holder, next) {
        const struct lease_user *user = holder->user;
        const bool is_own = user->uid == op_ctx->creds.caller_uid;
        const bool is_crowded =
            user->holders >= HOLDERS_PER_USER_MAX || user->leases > LEASES_PER_USER_MAX / 2;

        if ((is_own && holder->mount_id == mount_id) ||
            holder->expires_ns + (is_crowded ? 0 : KEPT_NS) < now_ns)
            holder_free(holder);
    }
}

/* Leaves *token zero if the server grants no leases, or the user has too many mounts. */
static int join(uint64_t mount_id, struct members *volume, uint64_t *token)
{
    WITH_LOCK(&leases_lock);
    struct holder *holder;

    *token = 0;
    drop_holders(mount_id);
    holder = holder_current();
    if (holder) /* under the id that it had before */
        holder_free(holder);
    struct lease_user *user = find_user();

    HASH_FIND(hh, holders, op_ctx->clientid, sizeof holder->clientid, holder);
    if (holder || !lease_term_ns() || (user && user->holders >= HOLDERS_PER_USER_MAX))
        return 0;
    TRY(random_fill(token, sizeof *token));
    *token |= 1;
    if (!user) {
        user = gsh_calloc(1, sizeof *user);
        user->uid = op_ctx->creds.caller_uid;
        HASH_ADD(hh, users, uid, sizeof user->uid, user);
    }
    holder = gsh_malloc(sizeof *holder);
    *holder = (struct holder){mount_id, *op_ctx->clientid,           user, volume,
                              *token,   .expires_ns = clock_now_ns()};
    user->holders++;
    HASH_ADD(hh, holders, clientid, sizeof holder->clientid, holder);
    if (!user->hh.tbl || !holder->hh.tbl)
        abort(); /* as gsh_malloc does */
    return 0;
}

static void leave(uint64_t mount_id)
{
    WITH_LOCK(&leases_lock);

    drop_holders(mount_id);
}

static struct holder *reporter(uint64_t token)
{
    struct holder *holder = holder_current();

    return holder && holder->token == token ? holder : NULL;
}

static void take_returns(const struct lease_report *report)
{
    WITH_LOCK(&leases_lock);
    struct holder *holder = reporter(report->token);

    if (!holder)
        return;
    while (holder->unheard && holder->unheard->recall_serial <= report->heard) {
        struct lease *heard = holder->unheard;

        DL_DELETE2(holder->unheard, heard, unheard_prev, unheard_next);
        heard->unheard_prev = NULL;
    }
    for (unsigned i = 0; i < report->returned.count; i++) {
        const struct lease_name *name = &report->returned.items[i];
        struct lease *lease;

        HASH_FIND(hh, holder->leases, name->id, OBJECT_ID_BYTES, lease);
        if (lease && lease->number <= name->number)
            lease_drop(lease);
    }
    if (report->returned.count)
        leases_note_return();
}

/* Returns whether the token is that of a holder. */
static bool set_writer(uint64_t token, bool is_writer)
{
    WITH_LOCK(&leases_lock);
    struct holder *holder = reporter(token);

    if (!holder)
        return false;
    holder->is_writer = is_writer;
    holder->must_stop = false;
    for (struct lease *lease = holder->leases; lease && !is_writer; lease = lease->hh.next)
        lease->is_write = false;
    leases_note_return();
    return true;
}

/* A restarted server does not know what it had promised to the writers that it waits for. */
static bool promise_room(const struct lease_report *report, const struct members *volume)
{
    const uint8_t *volume_id = members_volume_id(volume);

    return (writers_check_awaited(volume) == 0 || quota_check_absent(volume_id) == 0) &&
           quota_promise(volume_id, report->mount_id);
}

static bool may_run_behind(const struct request *request)
{
    return request->membership.role >= ROLE_MEMBER &&
           request->membership.end > (uint64_t)time(NULL) + LAST_SECONDS;
}

static int start_writing(const struct lease_report *report, struct members *volume)
{
    bool may_write;

    if (!leases_may_grant(&may_write) || may_write)
        return 0;
    const int added = writers_add(volume, report->mount_id);

    /* In this order, a new quota either stops the writer or is the one that promises it room. */
    if (added > 0 && !(set_writer(report->token, true) && promise_room(report, volume))) {
        set_writer(report->token, false);
        writers_remove(volume, report->mount_id);
    }
    return MIN(added, 0);
}

int holders_take_report(struct handle *object, struct span value)
{
    struct lease_report report;
    struct request *request;

    TRY(request_current(&request));
    if (!object->volume || !op_ctx->clientid || lease_report_decode(value, &report) < 0)
        return -EINVAL;
    take_returns(&report);
    request->report = (struct last_report){true, report.kind == REPORT_LISTEN, report.token};
    if (report.kind == REPORT_RENEW || report.kind == REPORT_LISTEN)
        return 0;
    if (report.kind == REPORT_START_WRITING)
        return may_run_behind(request) ? start_writing(&report, object->volume) : 0;
    if (report.kind == REPORT_JOIN)
        TRY(join(report.mount_id, object->volume, &request->report.token));
    else if (report.kind == REPORT_LEAVE)
        leave(report.mount_id);
    else
        set_writer(report.token, false);
    quota_end_promise(members_volume_id(object->volume), report.mount_id);
    writers_remove(object->volume, report.mount_id);
    return 0;
}

/* Returns false if no thread could be spared. The holder may have gone afterwards. */
static bool listen_for_recalls(struct holder *holder)
{
    const uint64_t token = holder->token;
    pthread_cond_t woken = PTHREAD_COND_INITIALIZER;

    if (holder->unheard || holder->all_recalled_ns)
        return true;
    if (!leases_begin_wait())
        return false;
    holder_wake(holder);
    holder->listener = &woken;
    cond_wait_until(&woken, &leases_lock,
                    clock_now_ns() + MIN(LEASE_LISTEN_MS * NS_PER_MS, lease_term_ns() / 5));
    leases_end_wait();
    holder = reporter(token);
    if (holder && holder->listener == &woken)
        holder->listener = NULL;
    return true;
}

/* A holder that drains its spool needs time, so a recall of everything still renews. */
static void describe(struct holder *holder, struct lease_recalls *out)
{
    const struct lease *lease = holder->unheard;

    out->token = holder->token;
    out->state |= (holder->is_writer ? HOLDER_IS_WRITER : 0) |
                  (holder->must_stop ? HOLDER_MUST_STOP : 0) |
                  (holder->all_recalled_ns ? HOLDER_MUST_REJOIN : 0);
    for (; lease && out->recalled.count < LEASE_NAMES_MAX; lease = lease->unheard_next) {
        struct lease_name *name = &out->recalled.items[out->recalled.count++];

        memcpy(name->id, lease->id, OBJECT_ID_BYTES);
        name->number = lease->number;
        out->serial = lease->recall_serial;
    }
    if (lease)
        return;
    holder->expires_ns = clock_now_ns() + lease_term_ns();
    out->term_ms = lease_term_ns() / NS_PER_MS;
}

int holders_answer(struct writer *out)
{
    struct lease_recalls recalls = {0};
    struct request *request;

    TRY(request_current(&request));
    if (!request->report.is_made)
        return -EINVAL;
    WITH_LOCK(&leases_lock);
    struct holder *holder = reporter(request->report.token);

    if (holder && request->report.listens) {
        request->report.listens = false;
        recalls.state = listen_for_recalls(holder) ? 0 : HOLDER_WAS_NOT_HELD;
        holder = reporter(request->report.token);
    }
    if (holder && holder->is_writer && !may_run_behind(request))
        holder->must_stop = true;
    if (holder)
        describe(holder, &recalls);
    else
        recalls.state = HOLDER_MUST_REJOIN;
    lease_recalls_encode(out, &recalls);
    return 0;
}

/* Returns when the first holder that is in the way will have run out, or zero if none is. */
static int64_t recall_holders(const struct members *volume, bool only_other_writers)
{
    const int64_t now_ns = clock_now_ns();
    int64_t first_ns = 0;

    for (struct holder *holder = holders; holder; holder = holder->hh.next) {
        if (holder->volume != volume || !holder->leases ||
            (only_other_writers &&
             (!holder->is_writer || holder->user->uid == op_ctx->creds.caller_uid)))
            continue;
        if (!holder->all_recalled_ns) {
            holder->all_recalled_ns = now_ns;
            holder_wake(holder);
        }
        const int64_t free_ns = lease_binds_until(holder, holder->all_recalled_ns);

        if (free_ns > now_ns && (!first_ns || free_ns < first_ns))
            first_ns = free_ns;
    }
    return first_ns;
}

static struct hush *hush_of(struct members *volume)
{
    struct hush *hush = find_hush(volume);

    if (!hush) {
        hush = gsh_calloc(1, sizeof *hush);
        hush->volume = volume;
        LL_PREPEND(hushes, hush);
    }
    return hush;
}

void holders_recall_other_writers(struct lease_conflict *conflict)
{
    struct request *request;

    if (request_current(&request) < 0)
        return;
    WITH_LOCK(&leases_lock);
    const int64_t free_ns = recall_holders(request->volume, true);

    if (!free_ns)
        return;
    /* So that the caller gets its turn. */
    hush_of(request->volume)->narrowing_until_ns = clock_now_ns() + HUSH_NS;
    lease_conflict_add(conflict, free_ns);
}

void holders_admit_other_writers(void)
{
    struct request *request;
    WITH_LOCK(&leases_lock);
    struct hush *hush = request_current(&request) == 0 ? find_hush(request->volume) : NULL;

    if (hush)
        hush->narrowing_until_ns = 0;
}

int holders_recall_all(struct members *volume)
{
    const int64_t deadline_ns = clock_now_ns() + LEASE_PATIENCE_NS;

    TRY(writers_check_awaited(volume));
    WITH_LOCK(&leases_lock);

    for (;;) {
        struct hush *hush = hush_of(volume);
        const int64_t free_ns = recall_holders(volume, false);

        hush->until_ns = deadline_ns + HUSH_NS;
        hush->installing += !free_ns;
        if (!free_ns)
            return 0;
        TRY(leases_wait(free_ns, deadline_ns));
    }
}

void holders_resume(struct members *volume)
{
    WITH_LOCK(&leases_lock);
    struct hush *hush = find_hush(volume);

    if (hush && (!hush->installing || !--hush->installing)) {
        LL_DELETE(hushes, hush);
        gsh_free(hush);
    }
}

uint64_t holders_own_writer(void)
{
    WITH_LOCK(&leases_lock);
    const struct holder *holder = holder_current();

    return holder && holder->is_writer ? holder->mount_id : 0;
}

void holders_stop_own_writer(void)
{
    WITH_LOCK(&leases_lock);
    struct holder *holder = holder_current();

    if (holder && holder->is_writer) {
        holder->must_stop = true;
        holder_wake(holder);
    }
}

void holders_stop_writers(const uint8_t *volume_id)
{
    WITH_LOCK(&leases_lock);

    for (struct holder *holder = holders; holder; holder = holder->hh.next) {
        if (holder->is_writer && !holder->must_stop &&
            memcmp(members_volume_id(holder->volume), volume_id, VOLUME_ID_BYTES) == 0) {
            holder->must_stop = true;
            holder_wake(holder);
        }
    }
}

bool holders_give_up_on_writer(uint64_t mount_id)
{
    WITH_LOCK(&leases_lock);
    bool is_writing = false;

    for (struct holder *holder = holders; holder; holder = holder->hh.next) {
        if (holder->mount_id != mount_id || !holder->is_writer)
            continue;
        if (clock_now_ns() < holder->expires_ns)
            is_writing = true;
        else
            holder->must_stop = true;
    }
    return !is_writing;
}

MODULE_FINI static void drop_all(void)
{
    while (holders)
        holder_free(holders);
    while (hushes)
        holders_resume(hushes->volume);
}
