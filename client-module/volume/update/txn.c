#include "client-module/volume/update/txn.h"

#include "client-module/published/published.h"
#include "client-module/volume/behind/behind.h"
#include "client-module/volume/behind/replay.h"
#include "client-module/volume/cached/save.h"
#include "client-module/volume/ledger_check.h"
#include "client-module/volume/offline/attempt.h"
#include "client-module/volume/operations.h"
#include "client-module/volume/records.h"
#include "client-module/volume/snapshot/remote.h"
#include "common/clock.h"
#include "common/text.h"

#include <assert.h>

enum {
    RESERVE_AFTER_ROUNDS = 2
};

/* Errors that say only that a directory was not as expected. */
static bool is_about_names(int result)
{
    return result == -EEXIST || result == -ENOENT || result == -ENOTEMPTY || result == -ENOTDIR ||
           result == -EISDIR || result == -ESTALE;
}

bool retry_again(struct retry *retry, struct object *object, int *result)
{
    bool doubtful = retry->rounds == 0 && (is_about_names(*result) || *result == -ENODATA);

    if (retry->is_applied || (!verdict_is_open(*result) && !doubtful))
        return false;
    retry->since_ns = clock_now_ns();
    *result = fetch_round(object, &retry->rounds);
    return *result == 0;
}

static size_t position_of(const struct txn *txn, const struct object *object)
{
    size_t i = 0;

    while (i < txn->count && txn->objects[i] != object)
        i++;
    return i;
}

void txn_begin(struct txn *txn, struct retry *retry, struct object *const *objects, size_t count)
{
    assert(count <= TRANSACTION_OBJECTS_MAX);
    *txn = (struct txn){.retry = retry, .updates = txn->own_updates};
    for (size_t i = 0; i < count; i++) {
        if (objects[i] && position_of(txn, objects[i]) == txn->count) {
            txn->updates[txn->count].object = &objects[i]->base;
            txn->objects[txn->count++] = objects[i];
        }
    }
    assert(txn->count);
    update_join(&txn->objects[0]->volume->store, txn->updates, txn->count);
    for (size_t i = 0; i < txn->count; i++)
        update_wait_first(&txn->updates[i]);
    for (size_t i = 0; i < txn->count; i++)
        txn->views[i] = view_of(txn->objects[i]);
}

int txn_begin_pipelined(struct txn *txn, struct retry *retry, struct update *update,
                        struct view *view, const struct want *wants, size_t want_count)
{
    void *proposal;

    *txn = (struct txn){retry, 1, {view->object}, update, .views = {*view}};
    *view = (struct view){view->env, .object = view->object};
    const int inherited_error = update_wait_sent(update, &proposal);
    AUTO(version_release) struct version *ahead = proposal;

    TRY(inherited_error);
    if (!ahead)
        return fetch_current(txn->views, retry->since_ns, wants, want_count);
    txn->pipelined = true;
    view_set_version(txn->views, ahead);
    return 0;
}

/*
 * An attempt that is overtaken while it still reads would never get as far as reserving the object.
 * So it sends an empty edit of the version that it knows is out of date, which is sure to conflict.
 */
static void reserve_if_overtaken(struct txn *txn, struct view *view)
{
    AUTO(nfs_call_free) struct nfs_call *call = NULL;
    SCOPED(edit_close) struct edit edit = {0};
    struct nfs_fh fh = object_handle(view->object);

    if (txn->retry->rounds < RESERVE_AFTER_ROUNDS ||
        object_ask(view->object).generation <= view->version->generation)
        return;
    edit_open(&edit, view, volume_author(view->object->volume, view->version));
    call = nfs_call_new(view->object->volume->store.client, 0);
    if (!call || edit_seal(&edit) < 0)
        return;
    nfs_putfh(call, &fh);
    if (txn_add_edit(call, &edit, STAGE_RESERVE) < 0)
        return;
    nfs_setxattr(call, KEY_COMMIT, span_of(NULL, 0));
    nfs_call_send(call);
}

void txn_end(struct txn *txn)
{
    struct volume *volume = txn->objects[0]->volume;

    for (size_t i = 0; i < txn->count && !txn->sent_ns && !txn->is_behind; i++)
        if (txn->edits[i].env)
            reserve_if_overtaken(txn, &txn->views[i]);
    if (txn->call)
        nfs_call_free(txn->call);
    number_release(volume, &txn->number);
    if (txn->is_in_burst)
        burst_leave(volume);
    edit_close(&txn->created);
    for (size_t i = 0; i < txn->count; i++) {
        edit_close(&txn->edits[i]);
        view_close(&txn->views[i]);
        if (txn->updates == txn->own_updates)
            update_leave(&txn->updates[i]);
    }
}

struct view *txn_view(struct txn *txn, const struct object *object)
{
    size_t i = position_of(txn, object);

    assert(i < txn->count);
    return &txn->views[i];
}

struct edit *txn_edit(struct txn *txn, const struct object *object)
{
    struct view *view = txn_view(txn, object);
    struct edit *edit = &txn->edits[view - txn->views];

    if (!edit->env)
        edit_open(edit, view, volume_author(object->volume, view->version));
    return edit;
}

uint32_t txn_server_mode(mode_t mode)
{
    if (S_ISLNK(mode))
        return 0644;
    return mode & (S_ISDIR(mode) ? 01777 : 0777);
}

static int add_writes(struct nfs_call *call, const struct edit *edit)
{
    AUTO_FREE struct iovec *vector = calloc(edit->piece_count + 1, sizeof *vector);
    size_t first = 0;

    if (!vector)
        return -ENOMEM;
    for (size_t i = 0; i < edit->piece_count; i++) {
        const struct piece *piece = &edit->pieces[i];

        vector[i] = (struct iovec){(void *)piece->data.data, piece->data.size};
        if (i + 1 < edit->piece_count &&
            piece[1].place.at == piece->place.at + piece->data.size / BLOCK_BYTES)
            continue;
        nfs_write(call, edit->pieces[first].place.at * BLOCK_BYTES, vector + first, i + 1 - first);
        first = i + 1;
    }
    return 0;
}

void txn_add_hint(struct object *object, struct nfs_fh *fh, struct stage *stage)
{
    char unused[NAME_MAX + 1];
    AUTO(object_release) struct object *parent = object_parent(object, unused);
    WITH_LOCK(&object->volume->lock);

    if (!parent || !object->has_stored_name || object->is_directory)
        return;
    *fh = parent->fh;
    memcpy(stage->name, object->stored_name, sizeof stage->name);
    stage->directory = span_of(fh->data, fh->size);
}

int txn_add_edit(struct nfs_call *call, const struct edit *edit, uint32_t flags)
{
    uint8_t bytes[STAGE_BYTES_MAX];
    struct writer value = writer_of(bytes, sizeof bytes);
    struct nfs_fh directory;
    struct stage stage = {
        .flags = flags | (edit->has_compressed ? STAGE_COMPRESSED : 0),
        .mode = txn_server_mode(edit->meta.stat.st_mode),
        .header = edit->sealed->stored,
    };

    if (edit->view) {
        memcpy(stage.expected, edit->view->version->digest, DIGEST_BYTES);
        stage.flags |= edit->mode_changed ? STAGE_SET_MODE : 0;
        if (edit->view->object)
            txn_add_hint(edit->view->object, &directory, &stage);
    } else {
        stage.flags |= STAGE_CREATE;
    }
    stage_encode(&value, &stage);
    TRY(writer_end(&value));
    nfs_setxattr(call, KEY_STAGE, writer_span(&value));
    if (edit->space.count)
        (edit->space.allocate ? nfs_allocate : nfs_deallocate)(
            call, edit->space.first.at * BLOCK_BYTES, edit->space.count * BLOCK_BYTES);
    for (size_t i = 0; i < edit->vacancy_count; i++)
        nfs_deallocate(call, edit->vacancies[i].first.at * BLOCK_BYTES,
                       edit->vacancies[i].count * BLOCK_BYTES);
    return add_writes(call, edit);
}

static bool is_checked(const struct replay *replay, const struct view *view)
{
    for (size_t i = 0; i < replay->checked_count; i++)
        if (replay->checked[i].object == view->object &&
            replay->checked[i].generation == view->version->generation)
            return true;
    return view->object->is_directory;
}

/* So that the next step does not take this one for another client's change. */
static void note_checked(struct replay *replay, const struct edit *edit)
{
    for (size_t i = 0; i < replay->checked_count; i++)
        if (replay->checked[i].object == edit->view->object)
            replay->checked[i].generation = edit->sealed->generation;
}

bool edit_changes_bytes(const struct edit *edit)
{
    return edit->piece_count || edit->space.count ||
           edit->sealed->meta.stat.st_size != edit->view->version->meta.stat.st_size;
}

int txn_seal(struct txn *txn)
{
    const struct replay *replay = txn->objects[0]->volume->replay;

    for (size_t i = 0; i < txn->count; i++) {
        if (!txn->edits[i].env || txn->edits[i].sealed)
            continue;
        if (replay && (txn->is_in_burst || txn->is_step) && !is_checked(replay, &txn->views[i]))
            return REPLAY_OVERTAKEN;
        TRY(edit_seal(&txn->edits[i]));
        if (txn->objects[i]->stale_opens && edit_changes_bytes(&txn->edits[i]))
            return -EIO;
    }
    return txn->created.env && !txn->created.sealed ? edit_seal(&txn->created) : 0;
}

/* A replay has the numbers of its spool. Its other updates are safe to make twice. */
static struct update_number number_for(const struct txn *txn)
{
    struct volume *volume = txn->objects[0]->volume;

    if (!volume->replay)
        return number_take(volume);
    const uint64_t serial = txn->is_in_burst ? volume->replay->serial : 0;

    return (struct update_number){volume->mount_id, SPOOL_SLOT, serial, serial};
}

int txn_begin_call(struct txn *txn)
{
    struct store *store = &txn->objects[0]->volume->store;

    TRY(offline_is_on() ? OFFLINE_MISS : behind_drain(volume_of(store)));
    TRY(volume_require_head(volume_of(store)));
    for (size_t i = 0; i < txn->count; i++)
        TRY(behind_await_handle(txn->objects[i]));
    /* The transaction's own objects may have gone by the time that it is sent again. */
    const struct nfs_fh any = object_handle(store->root ? object_of(store->root) : txn->objects[0]);

    txn->call =
        nfs_call_new(store->client, NFS_CALL_CHUNKS | (txn->pipelined ? NFS_CALL_FOLLOWS : 0));
    if (!txn->call)
        return -ENOMEM;
    txn->number = number_for(txn);
    /* An unanswered write in the spool would look applied if a later one in its slot were. */
    if (volume_of(store)->has_given_up)
        return -ETIMEDOUT;
    number_add(txn->call, &any, &txn->number);
    return 0;
}

int txn_stage(struct txn *txn)
{
    uint32_t flags = (txn->pipelined ? STAGE_PIPELINED : 0) |
                     (txn->retry->rounds >= RESERVE_AFTER_ROUNDS ? STAGE_RESERVE : 0);

    TRY(txn_seal(txn));
    TRY(txn_begin_call(txn));
    for (size_t i = 0; i < txn->count; i++) {
        struct object *object = txn->objects[i];
        struct edit *edit = &txn->edits[i];
        struct nfs_fh fh = object_handle(object);

        if (!edit->env)
            continue;
        nfs_putfh(txn->call, &fh);
        if (object->is_directory && (edit->piece_count || (i == 0 && txn->created.env)))
            nfs_lookup(txn->call, DIRECTORY_BODY_NAME);
        TRY(txn_add_edit(txn->call, edit, flags));
        if (i == 0 && txn->created.env)
            TRY(txn_add_edit(txn->call, &txn->created, 0));
    }
    return 0;
}

/* The ring may have moved on while the edits were being made. */
static uint32_t oldest_epoch(const struct txn *txn)
{
    uint32_t oldest = txn->created.env ? txn->created.header.epoch : UINT32_MAX;

    for (size_t i = 0; i < txn->count; i++)
        if (txn->edits[i].env && txn->edits[i].header.epoch < oldest)
            oldest = txn->edits[i].header.epoch;
    return oldest;
}

/* If the update goes on offline, the spool gets its number. */
static bool leave_doubt_to_attempt(struct txn *txn)
{
    struct attempt *attempt = attempt_current();

    if (!attempt || !txn->is_operation)
        return false;
    attempt->doubt = txn->number;
    txn->number = (struct update_number){0};
    return true;
}

/* A refusal over names means that the directory has changed, unless it comes twice for one state.
 */
int txn_explain_refusal(struct txn *txn, int result)
{
    uint8_t state[DIGEST_BYTES] = {0};

    for (size_t i = 0; i < txn->count; i++) /* or else the next attempt would not look again */
        lease_drop(txn->objects[i]);
    /* It may yet be applied, and must then be taken for another client's work. */
    if (result == -ETIMEDOUT && !behind_give_up(txn->objects[0]->volume) &&
        !leave_doubt_to_attempt(txn))
        txn->objects[0]->volume->writer_id++;
    if (result == -ENOSPC || result == -EDQUOT)
        snapshots_log_room(&txn->objects[0]->volume->store, result);
    if (result == NFS_CONFLICT)
        return VERDICT_OVERTAKEN;
    /* The file has got rules since it was opened, so the next attempt stores it plain. */
    if (result == -EACCES && txn->edits[0].has_compressed && guard_refresh(txn->objects[0]) == 0 &&
        txn->objects[0]->guarded)
        return VERDICT_OVERTAKEN;
    if (result == NFS_WRONG_EPOCH)
        return record_catch_up(txn->objects[0]->volume->keyring, oldest_epoch(txn));
    if (!is_about_names(result))
        return server_result(result);
    for (size_t i = 0; i < txn->count; i++)
        for (size_t at = 0; txn->views[i].version && at < DIGEST_BYTES; at++)
            state[at] ^= txn->views[i].version->digest[at];
    if (memcmp(state, txn->retry->refused_state, DIGEST_BYTES) != 0) {
        memcpy(txn->retry->refused_state, state, DIGEST_BYTES);
        return VERDICT_OVERTAKEN;
    }
    if (result == -ENOTEMPTY || result == -ESTALE)
        return result;
    return object_alarm(txn->objects[0], NULL, "the server's names differ from its entries");
}

int txn_run(struct txn *txn, unsigned commit_ops)
{
    struct update *update = txn->updates;
    int result;

    txn->sent_ns = clock_now_ns();
    nfs_call_send(txn->call);
    if (update->is_pipelined && !txn->is_step)
        update_propose(update, txn->edits[0].sealed);
    result = nfs_call_wait(txn->call);
    update_wait_first(update);
    if (result < 0 && nfs_call_succeeded(txn->call) < commit_ops &&
        !(result == -EALREADY && nfs_call_repeated(txn->call)))
        return txn_explain_refusal(txn, result);
    txn->reply_lost = result < 0;
    for (size_t i = 0; i < txn->count; i++) {
        struct edit *edit = &txn->edits[i];

        if (!edit->sealed)
            continue;
        TRY(object_accept(txn->objects[i], edit->sealed, (struct asked){txn->sent_ns, 0}));
        cached_save_edit(txn->objects[i], edit);
        edit_applied(edit);
    }
    if (txn->is_step && txn->objects[0]->volume->replay)
        note_checked(txn->objects[0]->volume->replay, txn->edits);
    if (!txn->created.sealed)
        replay_note_applied(txn->objects[0]->volume, &txn->number);
    return 0;
}

int txn_commit(struct txn *txn)
{
    TRY(txn_stage(txn));
    nfs_setxattr(txn->call, KEY_COMMIT, span_of(NULL, 0));
    return txn_run(txn, nfs_call_added(txn->call));
}

static int attempt_update(struct object *object, struct retry *retry,
                          int (*change)(struct edit *, const void *), const void *argument)
{
    SCOPED(txn_end) struct txn txn;

    txn_begin(&txn, retry, &object, 1);
    TRY(fetch_current(txn.views, retry->since_ns, NULL, 0));
    TRY(change(txn_edit(&txn, object), argument));
    return txn_commit(&txn);
}

int txn_update(struct object *object, int (*change)(struct edit *, const void *),
               const void *argument)
{
    struct retry retry = RETRY_START;
    int result;

    do
        result = attempt_update(object, &retry, change, argument);
    while (retry_again(&retry, object, &result));
    return result;
}
