#include "client-module/volume/behind/mounted.h"

#include "client-module/volume/behind/backlog.h"
#include "client-module/volume/behind/behind.h"
#include "client-module/volume/behind/replay.h"
#include "client-module/volume/behind/state.h"
#include "client-module/volume/lease/reports.h"
#include "client-module/volume/offline/operations.h"
#include "common/clock.h"
#include "common/log.h"

static bool is_own(const struct volume *volume, const struct spool *spool)
{
    return memcmp(spool->head.volume_id, volume->facts.volume_id, VOLUME_ID_BYTES) == 0 &&
           strcmp(spool->head.principal, volume->principal) == 0;
}

static int deliver(struct spool *spool, int read_result, void *context)
{
    struct volume *volume = context;
    SCOPED(replay_outcome_clear) struct replay_outcome outcome = {0};

    if (!spool_is_of_volume(spool, volume->facts.volume_id))
        return 0;
    if (read_result < 0)
        log_error("cannot read the spool %s: %s; %s", spool->name,
                  read_result == -EBADMSG ? "it is damaged" : strerror(-read_result),
                  read_result == -EPROTONOSUPPORT ? "upgrade rtnfs" : "see 'rtnfs spool list'");
    if (read_result < 0 || !is_own(volume, spool) || spool_take(spool) < 0 || spool_read(spool) < 0)
        return 0;
    const int result =
        reports_dismiss(volume, spool->head.mount_id) ?: replay_spool(volume, spool, &outcome);

    volume->store.doubt_ns = clock_now_ns();
    if (result == -EBADMSG)
        memcpy(volume->damaged_spool, spool->head.file_id, sizeof volume->damaged_spool);
    if (result < 0)
        return result == -ETIMEDOUT ? result : 0;
    /* The server must remember the numbers for as long as a power cut could bring the file back. */
    if (spool_remove(spool) == 0 && spool_sync(spool) == 0)
        numbers_forget(volume, spool->head.mount_id);
    return 0;
}

struct newest {
    struct volume *volume;
    struct spool *spool;
};

/* New work must not queue behind an operation that the server refuses. */
static int keep_if_own(struct spool *spool, int read_result, void *context)
{
    struct newest *newest = context;

    if (read_result < 0 || !is_own(newest->volume, spool))
        return 0;
    if (spool_was_refused(spool))
        log_warning("changes that the server has refused are not shown; see 'rtnfs spool list'");
    if (spool_was_refused(spool) || spool_take(spool) < 0)
        return 0;
    if (newest->spool)
        spool_close(TAKE(newest->spool));
    return spool_move(spool, &newest->spool);
}

static int resume_newest(struct volume *volume)
{
    struct newest newest = {.volume = volume};
    int result = spool_each(volume->spool_folder, keep_if_own, &newest);

    if (result == 0 && newest.spool)
        result = backlog_adopt(volume, &newest.spool);
    if (result == -EBADMSG) {
        memcpy(volume->damaged_spool, newest.spool->head.file_id, sizeof volume->damaged_spool);
        log_error("the spool %s is damaged, so its changes are not shown; run 'rtnfs spool save' "
                  "for what can be read of it",
                  newest.spool->name);
    }
    if (newest.spool)
        spool_close(newest.spool);
    backlog_rebuild(volume);
    return result == -EBADMSG ? 0 : result;
}

static void load_pins(struct volume *volume)
{
    const int result = volume->pins.folder < 0 ? 0 : pins_load(volume);

    if (result < 0 && result != -EPERM)
        log_error("cannot read what is pinned: %s; pin it again",
                  result == -EBADMSG ? "its file is damaged" : strerror(-result));
}

void mounted_use_cache(struct store *store, struct disk_cache *disk)
{
    struct volume *volume = volume_of(store);

    volume->cached.disk = disk;
    volume->cached_ops = *store->ops;
    offline_wrap(&volume->cached_ops);
    store->ops = &volume->cached_ops;
    if (volume->ledger) /* which says what the latest state is */
        volume->pins.folder = pin_folder_open(true);
    load_pins(volume);
}

bool mounted_takes_backlog(struct store *store)
{
    return volume_of(store)->behind && volume_of(store)->behind->settings.takes_backlog;
}

void mounted_unlock(struct store *store)
{
    load_pins(volume_of(store));
    backlog_rebuild(volume_of(store));
}

int mounted_start(struct store *store, struct mounted_settings settings, struct fault *fault)
{
    struct volume *volume = volume_of(store);
    const int folder = volume->spool_folder = spool_folder_open(!settings.read_only);
    int result = 0;

    if (!settings.read_only)
        publisher_prepare(volume);
    if (folder >= 0 && !settings.read_only) {
        AUTO_CLOSE __attribute__((unused)) int turn =
            spool_folder_await_turn(folder, volume->facts.volume_id);

        result = settings.is_offline ? 0 : spool_each(folder, deliver, volume);
        if (result == -ETIMEDOUT)
            return FAIL(fault, FAULT_UNREACHABLE,
                        "the server stopped answering while it was given what an earlier mount "
                        "left in the spool; check the network and try again");
        const bool may_spool = !settings.no_write_behind && spool_folder_lasts(folder);

        volume->burst.is_allowed = may_spool && volume->actimeo_ns;
        result = result
                     ?: behind_start(volume,
                                     (struct behind_settings){folder, settings.share, may_spool});
        if (result == 0 && settings.is_offline)
            result = resume_newest(volume);
    }
    if (result == 0 && volume->actimeo_ns)
        result = reports_start(volume);
    result = result ?: publisher_start(volume);
    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "cannot start the mount: %s; try again", strerror(-result));
    return 0;
}

void mounted_stop(struct store *store)
{
    struct volume *volume = volume_of(store);

    behind_note_leaving(volume);
    loop_thread_stop(&volume->leases.steward);
    const bool has_spool = behind_stop(volume);

    publisher_stop(volume);
    reports_stop(volume);
    const bool is_removal_durable = !volume->leases.bursts || fsync(volume->spool_folder) == 0;

    if (!has_spool && is_removal_durable && store->root &&
        (volume->numbering.last || volume->leases.bursts))
        numbers_forget(volume, volume->mount_id);
    close_scoped(&volume->spool_folder);
    close_scoped(&volume->pins.folder);
}

struct counting {
    struct volume *volume;
    struct spool_status status;
};

static int count(struct spool *spool, int read_result, void *context)
{
    struct counting *counting = context;
    struct spool_survey survey;

    if (!spool_is_of_volume(spool, counting->volume->facts.volume_id))
        return 0;
    counting->status.damaged_spools += read_result < 0;
    if (read_result < 0 || !is_own(counting->volume, spool) ||
        spool_survey(NULL, &spool->head, spool->frames, spool->after_reboot, &survey) < 0)
        return 0;
    counting->status.held_operations += survey.last_serial - survey.delivered;
    counting->status.damaged_spools +=
        survey.is_damaged ||
        memcmp(counting->volume->damaged_spool, spool->head.file_id, OBJECT_ID_BYTES) == 0;
    return 0;
}

struct spool_status mounted_status(struct store *store)
{
    struct counting counting = {.volume = volume_of(store)};

    if (counting.volume->burst.is_allowed)
        counting.status.write_behind =
            burst_is_on(counting.volume) ? WRITE_BEHIND_RUNNING : WRITE_BEHIND_READY;
    if (counting.volume->spool_folder < 0)
        return counting.status;
    (void)!spool_each(counting.volume->spool_folder, count, &counting);
    counting.status.operations = counting.status.held_operations + behind_count(counting.volume);
    if (counting.volume->has_backlog)
        counting.status.offline_operations = behind_count(counting.volume);
    if (counting.volume->has_been_refused)
        counting.status.refused_operations = counting.status.held_operations;
    counting.status.conflicts =
        conflicts_count(counting.volume->spool_folder, counting.volume->keyring);
    return counting.status;
}

int mounted_each_conflict(struct store *store, void (*visit)(const struct conflict *, void *),
                          void *context)
{
    const struct volume *volume = volume_of(store);

    return volume->spool_folder < 0
               ? 0
               : conflicts_each(volume->spool_folder, volume->keyring, visit, context);
}

int mounted_clear_conflicts(struct store *store)
{
    const struct volume *volume = volume_of(store);

    return volume->spool_folder < 0 ? 0 : conflicts_clear(volume->spool_folder, volume->keyring);
}
