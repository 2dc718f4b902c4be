#include "client-module/volume/behind/behind.h"

#include "client-module/volume/behind/backlog.h"
#include "client-module/volume/behind/replay.h"
#include "client-module/volume/behind/spots.h"
#include "client-module/volume/behind/state.h"
#include "client-module/volume/offline/attempt.h"
#include "client-module/volume/operations.h"
#include "common/clock.h"
#include "common/log.h"
#include "keymgmt/roles.h"

#include <sys/param.h>

#define FULL_SPOOL_PAUSE_NS (10 * NS_PER_S)

enum {
    FIRST_BATCH_BYTES = 256 * 1024,
    SPOOL_RESTART_BYTES = 64 * 1024 * 1024,
    LINKS_BEHIND_MAX = 1000, /* far below any file system's limit */
};

int behind_start(struct volume *volume, struct behind_settings settings)
{
    struct behind *behind = volume->behind = malloc(sizeof *behind);

    if (!behind)
        return -ENOMEM;
    *behind = (struct behind){
        .volume = volume,
        .settings = settings,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .sender = LOOP_THREAD_INIT(&behind->lock),
        .filling = batch_new(volume),
        .sending = batch_new(volume),

    };
    if (!behind->filling || !behind->sending)
        return -ENOMEM;
    sender_size_batches(behind, FIRST_BATCH_BYTES);
    return loop_thread_start(&behind->sender, sender_run, behind);
}

/* The functions from here to behind_stop need the lock held. */

static bool has_undelivered(const struct behind *behind)
{
    return behind->has_kept || behind->delivered < behind->accepted;
}

static void remove_spool(struct behind *behind)
{
    if (!behind->spool || has_undelivered(behind) || behind->volume->has_backlog)
        return;
    (void)!spool_remove(behind->spool); /* or else the next mount finds nothing in it to do */
    spool_close(TAKE(behind->spool));
}

int behind_need_spool(struct behind *behind)
{
    const struct volume *volume = behind->volume;
    const struct spool_owner owner = {volume->keyring, volume->principal, behind->settings.share,
                                      volume->mount_id};

    if (behind->spool)
        return 0;
    return spool_create(behind->settings.folder, &owner, behind->accepted + 1, &behind->spool);
}

/* One step of waiting for the sender. */
static int await_sender(struct behind *behind, uint64_t serial)
{
    const uint64_t failures = behind->failures;

    if (behind->sender.is_stopping || (behind->is_closed && behind->failure))
        return behind->failure ?: -ETIMEDOUT;
    if (behind->volume->has_backlog && nfs_patience_now() != NFS_AS_MOUNTED)
        return -ETIMEDOUT;
    behind->wanted = MAX(behind->wanted, serial);
    pthread_cond_signal(&behind->sender.wake);
    pthread_cond_wait(&behind->changed, &behind->lock);
    return behind->failures == failures ? 0 : behind->failure;
}

static int drain(struct behind *behind)
{
    for (const uint64_t serial = behind->accepted; behind->delivered < serial;)
        TRY(await_sender(behind, serial));
    return 0;
}

bool behind_stop(struct volume *volume)
{
    AUTO_FREE struct behind *behind = volume->behind;

    if (!behind)
        return false;
    loop_thread_stop(&behind->sender);
    behind->has_ended = true;
    backlog_end(behind, &(struct replay_outcome){0}, false);
    remove_spool(behind);
    if (behind->spool && spool_sync(behind->spool) < 0)
        log_error("cannot sync the spool; check its disk before this machine is turned off");
    if (behind->spool && !spool_folder_lasts(behind->settings.folder))
        log_error("the spool will not outlast this machine or container; mount again before that "
                  "ends, or copy the folder spool in $XDG_STATE_HOME/rtnfs to a disk");
    if (behind->spool)
        spool_close(behind->spool);
    if (behind->filling)
        batch_free(behind->filling);
    if (behind->sending)
        batch_free(behind->sending);
    volume->behind = NULL;
    return has_undelivered(behind);
}

bool behind_may_set_mode(const struct object *object, mode_t before, mode_t after)
{
    return object->mine || (standing_edits(object->volume, before) &&
                            role_keeps_audience(before, after, object->is_directory));
}

/* Shutting a directory waits for others' batches, which must not be waiting for this one. */
static bool may_set_mode(const struct object *object, mode_t before, mode_t after)
{
    return !(object->is_directory && (before & ~after & S_IXOTH) &&
             object->volume->standing.has_others) &&
           behind_may_set_mode(object, before, after);
}

/* What the server could refuse although the objects are leased, and what is left to lone changes.
 */
static bool is_sure(const struct object *object, const struct edit *edit)
{
    const struct version *old = edit->view->version;
    const struct stat *stat = &edit->sealed->meta.stat;

    if (S_ISREG(stat->st_mode) && edit->piece_count && stat->st_size > BEHIND_FILE_BYTES_MAX)
        return false;
    /* A conflict's copy could stand for only one of its names. */
    if (S_ISREG(stat->st_mode) && stat->st_nlink > 1 && edit_changes_bytes(edit))
        return false;
    return old->meta.stat.st_nlink && !old->spill_bytes && !old->has_sealed_ranges &&
           !edit->sealed->spill_bytes &&
           (!edit->mode_changed || may_set_mode(object, old->meta.stat.st_mode, stat->st_mode)) &&
           (object->is_directory || stat->st_nlink < LINKS_BEHIND_MAX);
}

bool behind_may_take_name(struct txn *txn, const struct name_step *step)
{
    return !step->before || step->before->mine || step->directory->mine ||
           !(txn_view(txn, step->directory)->version->meta.stat.st_mode & S_ISVTX) ||
           standing_edits(step->before->volume,
                          txn_view(txn, step->before)->version->meta.stat.st_mode);
}

/* A replay needs no leases, since it can try again. */
static bool is_acceptable(const struct offer *offer)
{
    struct txn *txn = offer->txn;
    struct volume *volume = txn->objects[0]->volume;
    WITH_LOCK(&volume->lock);

    for (size_t i = 0; i < txn->count; i++) {
        struct object *object = txn->objects[i];
        const struct version *latest = object->draft ?: object->version;

        if (!txn->edits[i].sealed || !is_sure(object, &txn->edits[i]) || !latest ||
            !version_equal(latest, txn->views[i].version) ||
            !(volume->replay || lease_allows(object, LEASE_WRITE)) ||
            (object->local_opens && !txn->edits[i].sealed->meta.stat.st_nlink))
            return false;
    }
    for (size_t i = 0; i < offer->step_count; i++)
        if (!behind_may_take_name(txn, &offer->steps[i]))
            return false;
    return !txn->created.sealed || !txn->created.sealed->spill_bytes;
}

static bool fits(const struct behind *behind, const struct batch_update *update)
{
    return batch_has_room(behind->filling, update) &&
           batch_bytes(behind->filling, update) <= behind->bytes_max &&
           (!behind->spool || behind->spool->size < SPOOL_RESTART_BYTES);
}

/* Returns 1 once the batch that is filling has room. */
static int make_room(struct behind *behind, const struct batch_update *update)
{
    while (!behind->is_closed && !behind->has_kept && !behind->volume->has_backlog) {
        if (fits(behind, update))
            return 1;
        if (behind->spool && behind->spool->size >= SPOOL_RESTART_BYTES) {
            TRY(drain(behind));
            remove_spool(behind);
        } else if (behind->filling->update_count) {
            TRY(await_sender(behind, behind->accepted));
        } else {
            break;
        }
    }
    return 0;
}

static int write_to_spool(struct behind *behind, const struct offer *offer)
{
    struct volume *volume = behind->volume;

    TRY(spots_describe(offer));
    const int result =
        behind_need_spool(behind)
            ?: spool_append(behind->spool, volume->keyring, behind->accepted + 1, offer->operation);

    if (result < 0) {
        WITH_LOCK(&volume->lock);

        volume->leases.burst = 0;
        volume->burst.not_before_ns = clock_now_ns() + FULL_SPOOL_PAUSE_NS;
    }
    return result;
}

void behind_show(struct offer *offer)
{
    struct txn *txn = offer->txn;
    WITH_LOCK(&txn->objects[0]->volume->lock);

    for (size_t i = 0; i < txn->count; i++)
        object_set_draft(txn->objects[i], txn->edits[i].sealed);
    if (offer->made)
        object_set_draft(offer->made, txn->created.sealed);
    if (offer->open)
        open_made(offer->open, offer->made);
    for (size_t i = 0; i < offer->step_count; i++) {
        const struct name_step *step = &offer->steps[i];

        if (step->before && step->before->name && step->before->draft->meta.stat.st_nlink &&
            strcmp(step->before->name, step->name->text) == 0 &&
            memcmp(step->before->parent_id, step->directory->id, OBJECT_ID_BYTES) == 0)
            free(TAKE(step->before->name));
        if (step->after)
            object_rename(step->after, step->directory, step->name);
    }
}

static void number_batch(struct batch *batch, const struct volume *volume, uint64_t serial)
{
    batch->number.mount_id = volume->mount_id;
    batch->number.first = batch->number.first ?: serial;
    batch->number.last = MAX(batch->number.last, serial);
}

static int accept_update(struct behind *behind, struct offer *offer)
{
    struct volume *volume = behind->volume;
    struct txn *txn = offer->txn;
    struct batch_update update = {txn, NULL, offer->steps, offer->step_count};
    AUTO(object_release) struct object *made = NULL;
    WITH_LOCK(&behind->lock);
    const int has_room = make_room(behind, &update);

    if (has_room <= 0 || !is_acceptable(offer))
        return MIN(has_room, 0);
    if (txn->created.sealed) {
        made = object_make_behind(txn->objects[0], txn->created.sealed);
        if (!made)
            return 0;
        offer->steps[0].after = made;
    }
    if (!volume->replay && write_to_spool(behind, offer) < 0)
        return 0;
    update.made = offer->made = TAKE(made);
    batch_add(behind->filling, &update);
    behind->accepted++;
    number_batch(behind->filling, volume,
                 volume->replay ? volume->replay->serial : behind->accepted);
    behind_show(offer);
    if (behind->filling->update_count == 1 ||
        batch_bytes(behind->filling, NULL) >= behind->bytes_max / 2)
        pthread_cond_signal(&behind->sender.wake);
    return 1;
}

int behind_offer(struct offer *offer)
{
    struct txn *txn = offer->txn;
    struct volume *volume = txn->objects[0]->volume;

    TRY(txn_seal(txn));
    if (!txn->may_run_behind || txn->pipelined ||
        (!offline_is_on() && (!batch_can_carry(txn) || !is_acceptable(offer))))
        return 0;
    const int result =
        offline_is_on() ? backlog_accept(offer) : accept_update(volume->behind, offer);

    for (size_t i = 0; result > 0 && i < txn->count; i++)
        edit_applied(&txn->edits[i]);
    txn->is_behind = result > 0;
    return result;
}

int behind_drain(struct volume *volume)
{
    struct behind *behind = volume->behind;

    if (!behind)
        return 0;
    WITH_LOCK(&behind->lock);

    return drain(behind);
}

int behind_await_object(struct object *object)
{
    return object_has_draft(object) || object->volume->lacks_drafts ? behind_drain(object->volume)
                                                                    : 0;
}

/* The server had it from a batch whose answer was lost. */
static int find_by_name(struct object *object)
{
    char name[NAME_MAX + 1];
    AUTO(object_release) struct object *parent = object_parent(object, name);
    struct store_found found;
    const int result =
        parent && *name ? lookup_since(parent, name, clock_now_ns(), &found) : -ENOENT;

    if (result == 0)
        object_release(object_of(found.object));
    return result == -ETIMEDOUT ? result : 0;
}

int behind_await_handle(struct object *object)
{
    if (!object_handle(object).size)
        TRY(behind_drain(object->volume));
    if (!object_handle(object).size && object->is_unfound)
        TRY(find_by_name(object));
    if (object_handle(object).size)
        return 0;
    return object->is_stand_in ? STORE_DAMAGED : -ESTALE;
}

int behind_end_burst(struct volume *volume)
{
    struct behind *behind = volume->behind;

    if (!behind)
        return 0;
    WITH_LOCK(&behind->lock);

    TRY(drain(behind));
    remove_spool(behind);
    return 0;
}

int behind_sync(struct volume *volume)
{
    struct behind *behind = volume->behind;

    if (!behind)
        return 0;
    WITH_LOCK(&behind->lock);

    TRY(drain(behind));
    const bool has_strayed = behind->has_strayed;

    behind->has_strayed = false;
    return behind->has_kept ? -ETIMEDOUT : has_strayed ? -EIO : 0;
}

void behind_note_leaving(struct volume *volume)
{
    if (volume->behind)
        volume->behind->is_leaving = true;
}

bool behind_give_up(struct volume *volume)
{
    if (volume->behind && volume->behind->is_leaving)
        volume->has_given_up = true;
    return volume->has_given_up;
}

int behind_keep_write(struct object *object, const struct store_write *write,
                      const struct update_number *number)
{
    struct behind *behind = object->volume->behind;
    struct operation operation = {OPERATION_WRITE, .write = *write};

    if (!behind || !behind->is_leaving || behind->settings.folder < 0)
        return -ETIMEDOUT;
    if (object->stale_opens && write->extent_count)
        return -EIO;
    WITH_LOCK(&behind->lock);

    if (number->mount_id == object->volume->mount_id) {
        operation.slot = number->slot;
        operation.number = number->last;
    }
    if (spots_describe_lone(object, &operation) < 0 || behind_need_spool(behind) < 0 ||
        spool_append(behind->spool, object->volume->keyring, behind->accepted + 1, &operation) < 0)
        return -ETIMEDOUT;
    behind->accepted++;
    behind->has_kept = behind->is_closed = true;
    behind->failure = -ETIMEDOUT;
    pthread_cond_broadcast(&behind->changed);
    return 0;
}

uint64_t behind_count(struct volume *volume)
{
    const struct behind *behind = volume->behind;
    const uint64_t delivered = behind ? MAX(behind->delivered, volume->replayed) : 0;

    return behind ? behind->accepted - delivered : 0;
}
