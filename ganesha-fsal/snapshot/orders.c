#include "ganesha-fsal/snapshot/orders.h"

#include "common/clock.h"
#include "common/text.h"
#include "ganesha-fsal/journal/journal.h"
#include "ganesha-fsal/request.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/rights/role.h"
#include "ganesha-fsal/snapshot/expire.h"
#include "ganesha-fsal/snapshot/keeper.h"
#include "ganesha-fsal/snapshot/rollback.h"
#include "ganesha-fsal/snapshot/take.h"

static int history_of(struct handle *directory, struct history **out)
{
    TRY(reserved_check_volume(directory));
    return history_find(members_volume_id(directory->volume), out);
}

void orders_sum_up(struct history *history, struct writer *out)
{
    struct history_summary summary = history_facts(history).summary;

    schedule_tidy(&summary.schedule, time(NULL));
    history_summary_encode(out, &summary);
}

int orders_list(struct history *history, int64_t after, struct writer *out)
{
    SCOPED(history_use_end) struct history_use use = {0};
    struct snapshot snapshot = {.number = after};
    int result = history_use(history, false, &use);

    if (result < 0)
        return result == -ENOENT ? 0 : result;
    while (snapshot_list_has_room(writer_span(out)) && writer_end(out) == 0 &&
           (result = catalog_next_snapshot(use.catalog, snapshot.number, &snapshot)) > 0)
        snapshot_encode(out, &snapshot);
    return MIN(result, 0);
}

int orders_get(struct handle *directory, const char *key, struct writer *out)
{
    const bool lists = strncmp(key, KEY_SNAPSHOTS, strlen(KEY_SNAPSHOTS)) == 0;
    struct history *history;
    int64_t after;

    if (!lists && strcmp(key, KEY_HISTORY) != 0)
        return 1;
    TRY(history_of(directory, &history));
    if (!lists) {
        orders_sum_up(history, out);
        return 0;
    }
    key += strlen(KEY_SNAPSHOTS);
    TRY(snapshot_unspell(&key, &after));
    return history_judge(history, orders_list(history, after, out));
}

/* Gives zero for a volume that has no catalog. */
static int ask(struct history *history, const char *sql, const struct value *values, int64_t *out)
{
    SCOPED(history_use_end) struct history_use use = {0};
    const int result = history_use(history, false, &use);

    *out = 0;
    return result == -ENOENT ? 0 : result ?: database_number(use.catalog, sql, values, out);
}

int orders_check_epoch(const uint8_t *volume_id, uint32_t min_epoch)
{
    struct history *history;
    int64_t found;

    TRY(history_find(volume_id, &history));
    if (!history_facts(history).latest)
        return 0;
    TRY(ask(history,
            "SELECT 1 FROM snapshots WHERE oldest_epoch BETWEEN 1 AND ?1 - 1 AND number >="
            " (SELECT min(number) FROM snapshots WHERE name NOT NULL AND NOT is_foreign)",
            VALUES(value_number(min_epoch)), &found));
    return found ? -EBUSY : 0;
}

static int find(struct history *history, const char *name, struct snapshot *out)
{
    SCOPED(history_use_end) struct history_use use = {0};

    TRY(history_use(history, false, &use));
    TRY(catalog_find_snapshot(use.catalog, name, out) ?: -ENOENT);
    return 0;
}

/* Returns 1 if the caller has made it. */
static int is_callers(struct history *history, const struct snapshot *snapshot,
                      const struct request *request)
{
    return ask(history, "SELECT 1 FROM snapshots WHERE number = ?1 AND maker = ?2",
               VALUES(value_number(snapshot->number), value_text(request->principal)),
               &(int64_t){0});
}

static int check_order(const struct snapshot_order *order)
{
    if (order->kind == SNAPSHOT_SCHEDULED || snapshot_name_is_time(order->name))
        return -EINVAL;
    if (order->keep_seconds >
        (order->kind == SNAPSHOT_TEMPORARY ? SNAPSHOT_TEMPORARY_SECONDS_MAX : HOLD_SECONDS_MAX))
        return -EFBIG;
    return order->kind == SNAPSHOT_TEMPORARY ? 0 : role_require(ROLE_MEMBER);
}

static int check_count(struct history *history, enum snapshot_kind kind, const char *maker)
{
    int64_t count;

    TRY(ask(history,
            "SELECT count(name) FROM snapshots WHERE kind = ?1 AND (maker = ?2 OR kind = ?3)",
            VALUES(value_number(kind), value_text(maker), value_number(SNAPSHOT_MANUAL)), &count));
    return count < (kind == SNAPSHOT_MANUAL ? SNAPSHOTS_MANUAL_MAX : SNAPSHOTS_TEMPORARY_MAX)
               ? 0
               : -EMLINK;
}

static int take(struct history *history, const struct request *request, struct span value)
{
    struct snapshot_order order;
    struct snapshot snapshot;

    if (snapshot_order_decode(value, &order) < 0)
        return -EINVAL;
    TRY(check_order(&order));
    const bool is_temporary = order.kind == SNAPSHOT_TEMPORARY;
    const uint32_t keep = order.keep_seconds ?: is_temporary ? SNAPSHOT_TEMPORARY_SECONDS : 0;
    const int64_t now = time(NULL);
    int result = find(history, order.name, &snapshot);

    /* Asking for one's own temporary snapshot again renews it. */
    if (result == 0 && is_temporary && snapshot.kind == SNAPSHOT_TEMPORARY &&
        is_callers(history, &snapshot, request) > 0)
        return take_extend(history, snapshot.number, now + keep, "");
    if (result != -ENOENT)
        return result ?: -EEXIST;
    TRY(check_count(history, order.kind, request->principal));
    /* On CephFS it takes copies. A temporary one may be what saves the data from a full cluster. */
    if (!is_temporary && !disk_keep_spare(journal_disk(journal_current())))
        return -ENOSPC;
    snapshot = (struct snapshot){.kind = order.kind, .time = now, .ends = keep ? now + keep : 0};
    memcpy(snapshot.name, order.name, sizeof snapshot.name);
    return take_snapshot(history, &snapshot, request->principal);
}

static int check_may_delete(struct history *history, const struct snapshot *snapshot,
                            const struct request *request)
{
    return is_callers(history, snapshot, request) ?: request->membership.is_admin ? 0 : -EACCES;
}

/* A scheduled snapshot has a maker once someone has kept it. */
static int check_kept_count(struct history *history, const struct snapshot *snapshot)
{
    int64_t others;

    TRY(ask(history,
            "SELECT count(name) FROM snapshots WHERE kind = ?1 AND maker != '' AND number != ?2",
            VALUES(value_number(SNAPSHOT_SCHEDULED), value_number(snapshot->number)), &others));
    return others < SNAPSHOTS_KEPT_MAX ? 0 : -EMLINK;
}

static int keep_longer(struct history *history, const struct request *request, struct span value)
{
    struct snapshot_order order;
    struct snapshot snapshot;

    if (snapshot_order_decode(value, &order) < 0 || order.kind != SNAPSHOT_MANUAL ||
        !order.keep_seconds)
        return -EINVAL;
    if (order.keep_seconds > HOLD_SECONDS_MAX)
        return -EFBIG;
    TRY(role_require(ROLE_MEMBER));
    TRY(find(history, order.name, &snapshot));
    const int64_t ends = time(NULL) + order.keep_seconds;

    if (snapshot.kind == SNAPSHOT_TEMPORARY)
        return -EINVAL;
    if (snapshot.ends >= ends)
        return 0;
    /* A hold gives an end to one that had none. */
    TRY(snapshot.ends ? 0 : check_may_delete(history, &snapshot, request));
    TRY(snapshot.kind == SNAPSHOT_SCHEDULED ? check_kept_count(history, &snapshot) : 0);
    return take_extend(history, snapshot.number, ends, request->principal);
}

static int drop(struct history *history, const struct request *request, struct span value)
{
    char name[SNAPSHOT_NAME_BYTES];
    struct snapshot snapshot;

    if (text_format(name, sizeof name, "%.*s", (int)value.size, (const char *)value.data) < 0)
        return -EINVAL;
    TRY(find(history, name, &snapshot));
    /* One that is past its time and still there has yet to be followed by another. */
    if (snapshot.kind == SNAPSHOT_SCHEDULED || snapshot_keep_until(&snapshot) > time(NULL))
        return -EPERM;
    TRY(check_may_delete(history, &snapshot, request));
    return expire_delete(history, snapshot.number);
}

static int store_schedule(struct history *history, const struct schedule *wanted, bool waits)
{
    struct schedule schedule = history_facts(history).summary.schedule;
    uint8_t bytes[SCHEDULE_BYTES_MAX];
    struct writer value = writer_of(bytes, sizeof bytes);
    const int64_t now = time(NULL);

    schedule_tidy(&schedule, now);
    const bool was_off = !schedule.count;

    schedule.count = waits ? schedule.count : 0;
    if (schedule_change(&schedule, wanted, now) < 0)
        return -EMLINK;
    schedule_encode(&value, &schedule);
    TRY(history_store(history, KEY_SCHEDULE,
                      schedule.count ? writer_span(&value) : span_of(NULL, 0)));
    /* So that all its rules are due. If this fails, the keeper tries again. */
    if (was_off) {
        history_note_run(history, now - 1);
        (void)!keeper_follow_schedule(history);
    }
    return 0;
}

/* Until the schedule has taken a snapshot, there is nothing for its holds to protect. */
static int change_schedule(struct history *history, const struct request *request,
                           struct span value)
{
    struct schedule wanted;
    int64_t has_begun = true;

    if (schedule_decode(value, &wanted) < 0 || wanted.count > SCHEDULE_GIVEN_MAX)
        return -EINVAL;
    for (unsigned i = 0; i < wanted.count; i++)
        if (wanted.rules[i].ends)
            return -EINVAL;
    if (!request->membership.is_admin)
        return -EACCES;
    if (!history_facts(history).summary.is_damaged)
        TRY(ask(history, "SELECT 1 FROM counters WHERE last_run", NULL, &has_begun));
    return store_schedule(history, &wanted, has_begun);
}

int orders_set(struct handle *directory, const char *key, struct span value)
{
    __typeof__(take) *const obey = strcmp(key, KEY_TAKE) == 0       ? take
                                   : strcmp(key, KEY_HOLD) == 0     ? keep_longer
                                   : strcmp(key, KEY_DROP) == 0     ? drop
                                   : strcmp(key, KEY_SCHEDULE) == 0 ? change_schedule
                                                                    : NULL;
    struct history *history;
    struct request *request;

    if (!obey)
        return 1;
    TRY(request_current(&request));
    TRY(obey == change_schedule ? request_may_write() : request_may_write_export());
    TRY(request_confirm_role());
    TRY(history_of(directory, &history));
    if (history_facts(history).rollback || clock_now_ns() < history->claimed_ns)
        return -EAGAIN;
    WITH_LOCK(&history->managing);

    return history_judge(history, obey(history, request, value));
}

int orders_delete(struct history *history, const char *name)
{
    WITH_LOCK(&history->managing);
    struct snapshot snapshot;

    TRY(find(history, name, &snapshot));
    history->retry_ns = 0;
    return snapshot.number == history_facts(history).rollback
               ? -EBUSY
               : expire_delete(history, snapshot.number);
}

int orders_schedule(struct history *history, const struct schedule *wanted)
{
    WITH_LOCK(&history->managing);

    return history_facts(history).rollback ? -EBUSY : store_schedule(history, wanted, false);
}

int orders_roll_back(struct history *history, const char *name, bool discards)
{
    WITH_LOCK(&history->managing);
    struct snapshot snapshot;

    TRY(find(history, name, &snapshot));
    return rollback_begin(history, snapshot.number, discards) ?: rollback_finish(history);
}

int orders_reset(struct history *history)
{
    WITH_LOCK(&history->managing);

    TRY(expire_everything(history));
    history_note_run(history, 1);
    return 0;
}
