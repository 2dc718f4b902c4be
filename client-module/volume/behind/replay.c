#include "client-module/volume/behind/replay.h"

#include "client-module/volume/behind/behind.h"
#include "client-module/volume/behind/redo.h"
#include "client-module/volume/offline/attempt.h"
#include "client-module/volume/volume.h"
#include "common/clock.h"
#include "common/log.h"

#include <sys/param.h>

enum {
    TRIES_MAX = 16
};

struct pass {
    struct spool *spool;
    const struct spool_survey *survey;
    struct replay_outcome *outcome;
    struct replay replay;
};

static bool calls_for_another_look(int result)
{
    return result == REPLAY_OVERTAKEN || result == -EEXIST || result == -ENOENT ||
           result == -ESTALE || result == -ENOTDIR || result == -EISDIR;
}

static int redo_until_settled(struct redo *redo)
{
    int result = REPLAY_OVERTAKEN;

    for (unsigned tries = 0; calls_for_another_look(result) && tries < TRIES_MAX; tries++) {
        redo->since_ns = tries ? clock_now_ns() : INT64_MIN;
        result = redo_operation(redo);
    }
    return result;
}

static int redo_all(struct pass *pass)
{
    struct volume *volume = pass->outcome->volume;
    SCOPED(spool_cursor_close)
    struct spool_cursor cursor = {pass->spool, volume->keyring,
                                  .in = reader_of(pass->survey->sound)};
    uint64_t applied[NUMBER_SLOTS];
    int more;

    TRY(numbers_ask(volume, volume->mount_id, applied));
    while ((more = spool_next(&cursor, MAX(applied[SPOOL_SLOT], pass->survey->delivered))) > 0) {
        const struct operation *operation = &cursor.operation;
        struct redo redo = {volume, pass->spool, operation, cursor.serial,
                            .outcome = pass->outcome};

        if (operation->number && applied[operation->slot] >= operation->number)
            continue;
        volume->writer_id = operation->writer_id;
        TRY(redo_until_settled(&redo));
    }
    return more < 0 ? more : behind_drain(volume);
}

static bool is_shown_offline(const struct pin_paths *pins, const struct operation *operation)
{
    return (operation_has_from(operation) &&
            pins_reach_path(pins, operation->from.path) != PIN_OUTSIDE) ||
           (operation_has_to(operation) &&
            pins_reach_path(pins, operation->to.path) != PIN_OUTSIDE);
}

/* It goes on with the last operation's writer id, so that the rest are not another client's to it.
 */
int replay_locally(struct volume *volume, const struct spool *spool)
{
    SCOPED(attempt_leave) struct attempt attempt = {volume, .is_rebuilding = true};
    SCOPED(spool_cursor_close)
    struct spool_cursor cursor = {spool, volume->keyring, .in = reader_of(spool->frames)};
    SCOPED(replay_outcome_clear) struct replay_outcome outcome = {0};
    struct spool_survey survey;
    struct pin_paths pins;
    bool has_skipped = false;
    int more;

    TRY(spool_survey(NULL, &spool->head, spool->frames, false, &survey));
    pins_copy(volume, &pins);
    attempt_enter_offline(&attempt);
    while ((more = spool_next(&cursor, survey.delivered)) > 0) {
        struct redo redo = {volume, spool, &cursor.operation, cursor.serial, .outcome = &outcome};

        volume->writer_id = cursor.operation.writer_id;
        if (is_shown_offline(&pins, &cursor.operation))
            TRY(redo_until_settled(&redo));
        else
            has_skipped = true;
    }
    return more ?: has_skipped;
}

void replay_note_applied(struct volume *volume, const struct update_number *number)
{
    const struct replay *replay = volume->replay;

    if (!replay || !number->last)
        return;
    if (replay->noted_in)
        spool_note_delivered(replay->noted_in, volume->keyring, number->last);
    if (replay->beside->has_backlog)
        replay->beside->replayed = number->last;
}

void replay_outcome_rest(struct replay_outcome *outcome)
{
    if (outcome->volume)
        outcome->volume->store.ops->free(&outcome->volume->store);
    outcome->volume = NULL;
}

static int run_pass(struct volume *beside, struct pass *pass)
{
    struct store *store;

    replay_outcome_rest(pass->outcome);
    TRY(volume_open_beside(&beside->store, &store));
    struct volume *volume = pass->outcome->volume = volume_of(store);

    volume->mount_id = pass->spool->head.mount_id;
    volume->replay = &pass->replay;
    /* So that an offline mount finds in the cache all that the spool calls delivered, and no more.
     */
    volume->cached.disk = beside->cached.disk;
    volume->cached.pins_all = beside->pins.are_any;
    if (beside->pins.are_any && pass->survey->sound.size == pass->spool->frames.size)
        pass->replay.noted_in = pass->spool;
    pass->replay.beside = beside;
    pass->replay.patience = nfs_patience_now();
    const int result =
        behind_start(volume, (struct behind_settings){.folder = -1}) ?: redo_all(pass);

    behind_stop(volume);
    volume->replay = NULL;
    return result;
}

/* So that only the rest counts as held. Nothing may follow a torn frame. */
static void note_progress(const struct pass *pass, struct spool *spool)
{
    struct volume *volume = pass->outcome->volume;
    uint64_t applied[NUMBER_SLOTS];

    if (volume && pass->survey->sound.size == spool->frames.size &&
        numbers_ask(volume, spool->head.mount_id, applied) == 0 &&
        applied[SPOOL_SLOT] > pass->survey->delivered)
        spool_note_delivered(spool, volume->keyring,
                             MIN(applied[SPOOL_SLOT], pass->survey->last_serial));
}

static int deliver(struct volume *beside, struct spool *spool, struct replay_outcome *out)
{
    struct spool_survey survey;
    struct pass pass = {spool, &survey, out, {.runs_behind = true}};

    TRY(spool_survey(beside->keyring, &spool->head, spool->frames, spool->after_reboot, &survey));
    if (survey.is_damaged)
        return -EBADMSG;
    int result = run_pass(beside, &pass);

    if (result == 0 || result == -ETIMEDOUT || result == -ENOKEY)
        return result;
    /* A batch does not say which of its operations was refused. */
    pass.replay = (struct replay){.runs_behind = false};
    result = run_pass(beside, &pass);
    if (result < 0 && result != -ETIMEDOUT)
        note_progress(&pass, spool);
    return result;
}

int replay_spool(struct volume *beside, struct spool *spool, struct replay_outcome *out)
{
    const uint64_t before = out->conflicts;
    const int result = deliver(beside, spool, out);

    if (result < 0 && result != -ETIMEDOUT && result != -ENOKEY && result != -ENOMEM &&
        result != -EBADMSG)
        spool_note_refused(spool);
    if (result == 0 && out->conflicts > before)
        log_warning("another client had changed what this machine was changing, and both sides "
                    "were kept; see 'rtnfs status'");
    if (result == -EBADMSG)
        log_error("the spool %s is damaged, and is left as it is; run 'rtnfs spool save' for what "
                  "can be read of it",
                  spool->name);
    else if (result < 0 && result != -ETIMEDOUT && result != -ENOKEY)
        log_error("changes stay in the spool, since the server refuses one: %s; put that right and "
                  "mount again, or run 'rtnfs spool save'",
                  strerror(-result));
    return result;
}

struct nfs_fh replay_handle_of(const struct replay_outcome *outcome, const struct object *object)
{
    AUTO(object_release)
    struct object *met = outcome->volume ? object_find(outcome->volume, object->id) : NULL;

    return met ? object_handle(met) : (struct nfs_fh){0};
}

bool replay_has_copied(const struct replay_outcome *outcome, const struct object *object)
{
    for (size_t i = 0; i < outcome->copied.count; i++)
        if (memcmp(outcome->copied.items[i].id, object->id, OBJECT_ID_BYTES) == 0)
            return true;
    return false;
}

void replay_outcome_clear(struct replay_outcome *outcome)
{
    replay_outcome_rest(outcome);
    free(outcome->copied.items);
    *outcome = (struct replay_outcome){0};
}
