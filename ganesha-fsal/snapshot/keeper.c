#include "ganesha-fsal/snapshot/keeper.h"

#include "common/clock.h"
#include "common/loop_thread.h"
#include "ganesha-fsal/below_xattr.h"
#include "ganesha-fsal/journal/journal.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/snapshot/expire.h"
#include "ganesha-fsal/snapshot/rollback.h"
#include "ganesha-fsal/snapshot/take.h"
#include "ganesha-fsal/usage/counts.h"

#define IDLE_NS (10 * NS_PER_S) /* after which a catalog is closed */
#define RETRY_NS (10 * NS_PER_S)
#define CLAIM_NS NS_PER_S /* it lapses, since another volume may take the keeper's time */
#define SWEEP_GAP_NS (3600 * NS_PER_S)

enum {
    IDLE_MS = 250,
    BUSY_MS = 1, /* lets the updates that wait for a catalog have it */
};

struct keeper {
    struct rtp_export *export;
    pthread_mutex_t lock; /* only for the thread's pauses */
    struct loop_thread thread;
    int64_t search_ns; /* when to look for the volumes that nobody uses; INT64_MAX once it has */
};

int keeper_give_default(struct handle *directory)
{
    uint8_t bytes[SCHEDULE_BYTES_MAX];
    struct writer value = writer_of(bytes, sizeof bytes);
    struct schedule schedule;

    TRY(schedule_parse(SCHEDULE_DEFAULT, &schedule, &(struct fault){0}));
    schedule.start = time(NULL);
    schedule_encode(&value, &schedule);
    TRY(below_xattr_set(directory, KEY_SCHEDULE, writer_span(&value), SETXATTR4_CREATE));
    return below_sync_on_ceph(directory, NULL);
}

/* Gives zero if there is none. */
static int find_newest_scheduled(struct history *history, int64_t *out)
{
    SCOPED(history_use_end) struct history_use use = {0};

    *out = 0;
    if (!history_facts(history).has_catalog)
        return 0;
    TRY(history_use(history, false, &use));
    return database_number(
        use.catalog,
        "SELECT number FROM snapshots WHERE kind = ?1 AND +name NOT NULL ORDER BY number DESC",
        VALUES(value_number(SNAPSHOT_SCHEDULED)), out);
}

static int is_taken(struct history *history, const char *name)
{
    SCOPED(history_use_end) struct history_use use = {0};

    TRY(history_use(history, false, &use));
    return catalog_find_snapshot(use.catalog, name, &(struct snapshot){0});
}

/* If nothing has changed, the newest stands for the one that is due, and is kept as long. */
static int take_or_extend(struct history *history, int64_t now, uint32_t keep)
{
    struct snapshot snapshot = {.kind = SNAPSHOT_SCHEDULED, .time = now, .ends = now + keep};
    struct disk *disk = journal_disk(journal_current());
    int64_t newest;

    TRY(find_newest_scheduled(history, &newest));
    int result = newest ? take_is_outdated(history, newest) : 1;

    if (result <= 0)
        return result ?: take_extend(history, newest, snapshot.ends, "");
    snapshot_name_of_time(now, snapshot.name);
    TRY(result = newest ? is_taken(history, snapshot.name) : 0);
    result = result ? -EEXIST : take_snapshot(history, &snapshot, "");
    if (result != -ENOSPC)
        return result;
    /* Or else the one before it could never end, and give its room back. */
    disk_borrow_spare(disk);
    result = take_snapshot(history, &snapshot, "");
    disk_return_spare(disk);
    return result;
}

int keeper_follow_schedule(struct history *history)
{
    struct history_facts facts = history_facts(history);
    struct schedule *schedule = &facts.summary.schedule;
    const int64_t now = time(NULL);

    schedule_tidy(schedule, now);
    /* A volume that is new has nothing to keep at the start. */
    const uint32_t keep = schedule_keep_due(schedule, facts.last_run ?: schedule->start, now);

    if (keep)
        TRY(take_or_extend(history, now, keep));
    if (keep || facts.last_run > now) /* the clock has been put back */
        history_note_run(history, now);
    return 0;
}

static int expire(struct history *history)
{
    struct history_facts facts = history_facts(history);
    const int64_t now = time(NULL);
    int64_t spared = 0;

    if (!facts.summary.first_end || facts.summary.first_end > now)
        return 0;
    /* While the schedule has failed to take another, the last one is all that there is. */
    schedule_tidy(&facts.summary.schedule, now);
    if (facts.summary.schedule.count)
        TRY(find_newest_scheduled(history, &spared));
    return expire_due(history, now, spared);
}

static int sweep(struct history *history)
{
    if (history->is_swept || clock_now_ns() < history->sweep_ns ||
        !history_facts(history).has_catalog)
        return 0;
    history->is_swept = true;
    history->sweep_ns = clock_now_ns() + SWEEP_GAP_NS;
    return expire_sweep(history);
}

/* Returns 1 if there is more to do at once. */
static int tend(struct history *history)
{
    const struct history_facts facts = history_facts(history);

    if (facts.summary.is_damaged || journal_check(journal_current()) < 0)
        return 0;
    if (facts.rollback)
        return rollback_finish(history);
    if (facts.has_deleted)
        TRY(expire_step(history));
    const int scheduled = keeper_follow_schedule(history);

    TRY(expire(history));
    TRY(sweep(history));
    return history_facts(history).has_deleted ? 1 : scheduled;
}

static bool tend_if_free(struct history *history)
{
    history_rest(history, clock_now_ns() - IDLE_NS);
    if (pthread_mutex_trylock(&history->managing)) {
        history->claimed_ns = clock_now_ns() + CLAIM_NS;
        return !history_facts(history).rollback;
    }
    history->claimed_ns = 0;
    AUTO(pthread_mutex_unlock) __attribute__((unused)) pthread_mutex_t *held = &history->managing;
    const int result =
        clock_now_ns() < history->retry_ns ? 0 : history_judge(history, tend(history));

    if (result >= 0 || result == -EAGAIN)
        return result > 0;
    history->retry_ns = clock_now_ns() + RETRY_NS;
    if (result != -ESTALE && result != -ECANCELED && result != -EEXIST)
        LogWarn(COMPONENT_FSAL,
                "cannot keep up a volume's snapshots: %s; check the export's disk and its room",
                strerror(-result));
    return false;
}

static int meet_volume(struct handle *root, const char *name, struct handle *entry, void *unused)
{
    AUTO(handle_release) struct handle *folder = NULL;
    struct record_summary record;
    struct xattr_value schedule;
    struct account *account;
    struct history *history;

    (void)root, (void)unused;
    if (export_current()->is_ending)
        return -ECANCELED;
    if (handle_is_directory(entry) && !reserved_is_name(name) &&
        (below_xattr_get(entry, KEY_SCHEDULE, &schedule) == 0 ||
         below_lookup(entry, HISTORY_NAME, NULL, &folder) == 0) &&
        epochs_peek_record(entry, &record) == 0 &&
        counts_find_at(record.volume_id, entry, &account) >= 0 &&
        history_find(record.volume_id, &history) == 0)
        history_rest(history, INT64_MAX); /* there may be more volumes than descriptors */
    return 0;
}

static bool take_turn(struct keeper *keeper)
{
    AUTO(handle_release) struct handle *root = NULL;
    bool is_busy = false;
    AS_SERVER;

    if (clock_now_ns() >= keeper->search_ns)
        keeper->search_ns = below_lookup(keeper->export->temp_dir, "..", NULL, &root) == 0 &&
                                    below_list(root, meet_volume, NULL) == 0
                                ? INT64_MAX
                                : clock_now_ns() + RETRY_NS;
    for (struct history *history = NULL;
         !keeper->export->is_ending && (history = history_next(history));)
        is_busy |= tend_if_free(history);
    return is_busy;
}

static bool pause_for(struct keeper *keeper, int duration_ms)
{
    WITH_LOCK(&keeper->lock);

    return loop_thread_sleep(&keeper->thread, duration_ms);
}

static void *run(void *argument)
{
    struct keeper *keeper = argument;

    for (bool is_busy = false; pause_for(keeper, is_busy ? BUSY_MS : IDLE_MS);) {
        struct req_op_context context;

        is_busy = false;
        if (!export_enter(keeper->export, &context))
            continue;
        is_busy = take_turn(keeper);
        release_op_context();
    }
    return NULL;
}

int keeper_start(struct keeper **out)
{
    AUTO_FREE struct keeper *keeper = gsh_malloc(sizeof *keeper);

    *keeper = (struct keeper){export_current(), PTHREAD_MUTEX_INITIALIZER,
                              .thread = LOOP_THREAD_INIT(&keeper->lock)};
    TRY(loop_thread_start(&keeper->thread, run, keeper));
    *out = TAKE(keeper);
    return 0;
}

void keeper_stop(struct keeper *keeper)
{
    if (!keeper)
        return;
    keeper->export->is_ending = true;
    loop_thread_stop(&keeper->thread);
    gsh_free(keeper);
}
