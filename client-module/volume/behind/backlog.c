#include "client-module/volume/behind/backlog.h"

#include "client-module/cache/disk.h"
#include "client-module/volume/behind/replay.h"
#include "client-module/volume/behind/spots.h"
#include "client-module/volume/behind/state.h"
#include "client-module/volume/offline/attempt.h"
#include "client-module/volume/offline/local.h"
#include "common/clock.h"
#include "common/log.h"

#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define LOOK_NS (20 * NS_PER_MS)

enum {
    /* While it is being delivered, programs may add so many operations, and one for each few that
     * go. */
    ROUND_OPERATIONS = 256,
    DELIVERED_FOR_ONE = 4,
};

/* The functions from here to backlog_accept need the lock held. */

bool backlog_is_possible(const struct behind *behind)
{
    return behind->volume->has_backlog ||
           (behind->volume->pins.are_any && behind->settings.takes_backlog);
}

static void enlist(struct behind *behind, struct object *object)
{
    if (object->is_in_backlog)
        return;
    object_hold(object);
    object->is_in_backlog = true;
    object->next_in_backlog = behind->drafted;
    behind->drafted = object;
}

static void take_batch(struct behind *behind, struct batch *batch)
{
    struct drafts *drafts = &behind->volume->drafts;

    for (const struct batch_object *each = batch->objects;
         each < batch->objects + batch->object_count; each++) {
        enlist(behind, each->object);
        for (const struct batch_piece *stored = each->pieces; stored; stored = stored->next) {
            const struct piece piece = {{stored->at},
                                        .data = span_of(stored->page->data, BLOCK_BYTES)};

            if (drafts_reserve(drafts, behind->settings.folder, each->object->id, &piece, 1) == 0)
                drafts_put(drafts, each->object->id, &piece, 1);
        }
    }
    batch_clear(batch);
}

void backlog_take_batches(struct behind *behind)
{
    take_batch(behind, behind->sending);
    take_batch(behind, behind->filling);
    behind->volume->has_backlog = behind->has_taken_batches = true;
    behind->is_closed = behind->has_kept;
    pthread_cond_broadcast(&behind->changed);
}

static bool is_drafted(const uint8_t *id, void *context)
{
    const struct object *object = ((const struct behind *)context)->drafted;

    while (object && memcmp(object->id, id, OBJECT_ID_BYTES) != 0)
        object = object->next_in_backlog;
    return object;
}

/* What was written to it since it lost its name is only here, so the server's copy is of no use. */
static bool stays_as_orphan(struct object *object)
{
    WITH_LOCK(&object->volume->lock);

    if (object->is_orphan)
        object->fh.size = 0;
    return object->is_orphan && object->references > 1;
}

static void let_go(struct object *object, const struct replay_outcome *outcome, bool is_held)
{
    object->is_in_backlog = false;
    object->is_unfound = !object->is_orphan;
    object_start_afresh(object,
                        object->is_orphan ? (struct nfs_fh){0} : replay_handle_of(outcome, object),
                        is_held || replay_has_copied(outcome, object));
    object->is_orphan = false;
    object_release(object);
}

static void drop_drafts(struct behind *behind, const struct replay_outcome *outcome, bool is_held,
                        bool keeps_orphans)
{
    for (struct object **link = &behind->drafted, *object; (object = *link);) {
        if (stays_as_orphan(object) && keeps_orphans) {
            link = &object->next_in_backlog;
            continue;
        }
        *link = object->next_in_backlog;
        let_go(object, outcome, is_held);
    }
    drafts_drop(&behind->volume->drafts, behind->drafted ? is_drafted : NULL, behind);
}

void backlog_end(struct behind *behind, const struct replay_outcome *outcome, bool is_held)
{
    struct volume *volume = behind->volume;

    drop_drafts(behind, outcome, is_held, !behind->has_ended);
    for (unsigned slot = 0; slot < NUMBER_SLOTS; slot++)
        if (behind->kept_slots >> slot & 1)
            number_release(volume, &(struct update_number){.slot = (uint8_t)slot});
    behind->kept_slots = 0;
    behind->is_shelved = behind->has_taken_batches = false;
    volume->cached.gaps += volume->has_backlog;
    volume->backlogs_ended++;
    volume->replayed = 0;
    volume->has_backlog = volume->lacks_drafts = volume->hides_backlog = false;
}

void backlog_tidy(struct behind *behind)
{
    if (behind->drafted && !behind->volume->has_backlog)
        drop_drafts(behind, &(struct replay_outcome){0}, false, true);
}

static bool is_a_directory_of(const struct offer *offer, const struct object *object)
{
    for (size_t i = 0; i < offer->step_count; i++)
        if (offer->steps[i].directory == object)
            return true;
    return false;
}

static int check_edit(const struct offer *offer, const struct object *object,
                      const struct edit *edit)
{
    const struct version *old = edit->view->version;
    const struct stat *stat = &edit->sealed->meta.stat;

    if (!old->meta.stat.st_nlink && !object->is_orphan)
        return OFFLINE_MISS;
    if (edit->mode_changed && !behind_may_set_mode(object, old->meta.stat.st_mode, stat->st_mode))
        return -EPERM;
    if (object->guarded || !cached_may_hold(old) ||
        ((!offer->step_count || is_a_directory_of(offer, object)) &&
         !offline_allows(object, old, W_OK)))
        return -EACCES;
    return 0;
}

/* Whatever the server is sure to refuse would hold up all that follows it. */
static int check_offer(const struct offer *offer, bool is_judged)
{
    struct txn *txn = offer->txn;
    WITH_LOCK(&txn->objects[0]->volume->lock);

    for (size_t i = 0; i < txn->count; i++) {
        const struct object *object = txn->objects[i];
        const uint8_t *latest = object->draft ? object->draft->digest : object->digest;

        if (!txn->edits[i].sealed)
            return OFFLINE_MISS;
        if (memcmp(latest, txn->views[i].version->digest, DIGEST_BYTES) != 0)
            return VERDICT_OVERTAKEN;
        TRY(is_judged ? check_edit(offer, object, &txn->edits[i]) : 0);
    }
    for (size_t i = 0; is_judged && i < offer->step_count; i++)
        if (!behind_may_take_name(txn, &offer->steps[i]))
            return -EPERM;
    return 0;
}

static bool has_batches(const struct behind *behind)
{
    return behind->filling->update_count || behind->sending->update_count;
}

static bool outruns_delivery(const struct behind *behind)
{
    const uint64_t replayed = MAX(behind->volume->replayed, behind->round_replayed);

    return behind->is_replaying &&
           behind->accepted - behind->round_accepted >
               ROUND_OPERATIONS + (replayed - behind->round_replayed) / DELIVERED_FOR_ONE;
}

/* Until the sender has delivered its batches, or has given them up to the backlog. */
static int await_turn(struct behind *behind, const struct attempt *attempt)
{
    while (!behind->has_ended && !behind->has_kept &&
           (behind->is_closed || has_batches(behind) || outruns_delivery(behind))) {
        behind->wanted = behind->accepted;
        if (!behind->volume->has_backlog)
            pthread_cond_signal(&behind->sender.wake);
        cond_wait_until(&behind->changed, &behind->lock, clock_now_ns() + LOOK_NS);
    }
    return behind->has_ended || behind->has_kept ||
                   attempt->backlogs_ended != behind->volume->backlogs_ended
               ? OFFLINE_MISS
               : 0;
}

static int write_to_spool(struct behind *behind, struct offer *offer, struct attempt *attempt)
{
    struct volume *volume = behind->volume;

    if (spots_describe(offer) < 0)
        return OFFLINE_MISS;
    TRY(behind_need_spool(behind));
    if (attempt->doubt.last && attempt->doubt.mount_id != behind->spool->head.mount_id)
        return OFFLINE_MISS;
    offer->operation->slot = attempt->doubt.slot;
    offer->operation->number = attempt->doubt.last;
    TRY(spool_append(behind->spool, volume->keyring, behind->accepted + 1, offer->operation));
    behind->kept_slots |= (uint64_t)(attempt->doubt.last != 0) << attempt->doubt.slot;
    attempt->doubt = (struct update_number){0};
    behind->accepted++;
    if (!atomic_exchange(&volume->has_backlog, true))
        pthread_cond_signal(&behind->sender.wake);
    return 0;
}

static int reserve(struct behind *behind, const struct edit *edit)
{
    return edit->sealed ? drafts_reserve(&behind->volume->drafts, behind->settings.folder,
                                         edit->sealed->object_id, edit->pieces, edit->piece_count)
                        : 0;
}

static void keep(struct behind *behind, struct object *object, const struct edit *edit,
                 bool may_be_open)
{
    enlist(behind, object);
    drafts_put(&behind->volume->drafts, object->id, edit->pieces, edit->piece_count);

    object->is_orphan = may_be_open && !object->is_directory && !edit->sealed->meta.stat.st_nlink;
}

int backlog_accept(struct offer *offer)
{
    struct txn *txn = offer->txn;
    struct behind *behind = txn->objects[0]->volume->behind;
    struct attempt *attempt = attempt_current();
    const bool is_spooled = !attempt->is_rebuilding && !txn->objects[0]->is_orphan;
    AUTO(object_release) struct object *made = NULL;

    if (!behind || !(behind->settings.takes_backlog || attempt->is_rebuilding))
        return OFFLINE_MISS;
    WITH_LOCK(&behind->lock);

    TRY(is_spooled ? await_turn(behind, attempt) : 0);
    TRY(check_offer(offer, !attempt->is_rebuilding));
    for (size_t i = 0; i < txn->count; i++)
        TRY(reserve(behind, &txn->edits[i]));
    TRY(reserve(behind, &txn->created));
    if (txn->created.sealed) {
        made = offer->steps[0].after = object_make_behind(txn->objects[0], txn->created.sealed);
        TRY(made ? 0 : OFFLINE_MISS);
    }
    TRY(is_spooled ? write_to_spool(behind, offer, attempt) : 0);
    for (size_t i = 0; i < txn->count; i++)
        keep(behind, txn->objects[i], &txn->edits[i], !attempt->is_rebuilding);
    if (made)
        keep(behind, made, &txn->created, false);
    offer->made = TAKE(made);
    behind_show(offer);
    return 1;
}

void backlog_await_drafts(struct volume *volume)
{
    if (!volume->behind)
        return;
    WITH_LOCK(&volume->behind->lock);
}

/* Needs the lock held. A write may rest on bytes that only the cache has here. */
static int make_durable(struct behind *behind)
{
    disk_cache_sync(behind->volume->cached.disk);
    return behind->spool ? spool_sync(behind->spool) : 0;
}

int backlog_sync(struct volume *volume)
{
    struct behind *behind = volume->behind;

    if (!behind)
        return 0;
    WITH_LOCK(&behind->lock);
    const bool has_strayed = behind->has_strayed;

    TRY(make_durable(behind));
    behind->has_strayed = false;
    return has_strayed ? -EIO : 0;
}

int backlog_drain(struct volume *volume)
{
    struct behind *behind = volume->behind;

    if (!behind || !backlog_is_possible(behind))
        return behind_drain(volume);
    WITH_LOCK(&behind->lock);

    for (const uint64_t serial = behind->accepted; behind->delivered < serial;) {
        if (volume->has_backlog && !behind->has_kept &&
            (behind->is_shelved || behind->has_ended || nfs_client_is_away(volume->store.client)))
            return make_durable(behind);
        if (behind->has_ended || behind->has_kept)
            return -ETIMEDOUT;
        behind->wanted = MAX(behind->wanted, serial);
        if (!volume->has_backlog)
            pthread_cond_signal(&behind->sender.wake);
        cond_wait_until(&behind->changed, &behind->lock, clock_now_ns() + LOOK_NS);
    }
    return 0;
}

int backlog_adopt(struct volume *volume, struct spool **taken)
{
    struct behind *behind = volume->behind;
    struct spool *spool = *taken;
    struct spool_survey survey;

    TRY(spool_read(spool));
    TRY(spool_survey(volume->keyring, &spool->head, spool->frames, spool->after_reboot, &survey));
    TRY(survey.is_damaged ? -EBADMSG : spool_cut(spool, survey.sound));
    WITH_LOCK(&behind->lock);

    behind->spool = TAKE(*taken);
    behind->accepted = survey.last_serial;
    behind->delivered = survey.delivered;
    behind->is_shelved = true;
    volume->has_backlog = true;
    return 0;
}

void backlog_shelve(struct volume *volume)
{
    struct behind *behind = volume->behind;

    if (!behind)
        return;
    WITH_LOCK(&behind->lock);

    while (behind->is_replaying)
        pthread_cond_wait(&behind->changed, &behind->lock);
    behind->is_shelved = volume->has_backlog;
    if (behind->is_shelved)
        drop_drafts(behind, &(struct replay_outcome){0}, false, false);
}

static bool is_shelved(struct behind *behind)
{
    WITH_LOCK(&behind->lock);

    return behind->is_shelved;
}

/* A program that had it open has lost what it wrote since it lost its name. */
static void drop_if_nameless(struct object *object)
{
    AUTO(version_release) struct version *draft = object_version(object, INT64_MIN);

    if (draft && !draft->meta.stat.st_nlink && !object->is_directory && object->local_opens)
        object_lose(object);
}

void backlog_rebuild(struct volume *volume)
{
    struct behind *behind = volume->behind;

    if (!behind || !is_shelved(behind))
        return;
    const int result = spool_read(behind->spool) ?: replay_locally(volume, behind->spool);
    WITH_LOCK(&behind->lock);

    if (result < 0)
        log_error("the disk cache lacks something that this machine's changes were made to, so "
                  "nothing works "
                  "offline; they are safe in the spool, and are delivered when the server is back");
    for (struct object *object = behind->drafted; object; object = object->next_in_backlog)
        drop_if_nameless(object);
    volume->hides_backlog = result < 0;
    volume->lacks_drafts = result != 0;
    behind->is_shelved = false;
    pthread_cond_signal(&behind->sender.wake);
}
