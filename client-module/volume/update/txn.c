#include "client-module/volume/update/txn.h"

#include "client-module/volume/records.h"
#include "common/clock.h"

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
    edit_open(&edit, view, view->object->volume->writer_id);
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
    for (size_t i = 0; i < txn->count && !txn->sent_ns; i++)
        if (txn->edits[i].env)
            reserve_if_overtaken(txn, &txn->views[i]);
    if (txn->call)
        nfs_call_free(txn->call);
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
        edit_open(edit, view, object->volume->writer_id);
    return edit;
}

/* The server's copy of the mode only keeps other principals out. */
static uint32_t server_mode(mode_t mode)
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

int txn_add_edit(struct nfs_call *call, const struct edit *edit, uint32_t flags)
{
    uint8_t bytes[HEADER_BYTES_MAX + 64];
    struct writer value = writer_of(bytes, sizeof bytes);
    struct stage stage = {
        .flags = flags,
        .mode = server_mode(edit->meta.stat.st_mode),
        .header = edit->sealed->stored,
    };

    if (edit->view) {
        memcpy(stage.expected, edit->view->version->digest, DIGEST_BYTES);
        stage.flags |= edit->mode_changed ? STAGE_SET_MODE : 0;
    } else {
        stage.flags |= STAGE_CREATE;
    }
    stage_encode(&value, &stage);
    TRY(writer_end(&value));
    nfs_setxattr(call, KEY_STAGE, writer_span(&value));
    if (edit->space.count)
        (edit->space.allocate ? nfs_allocate : nfs_deallocate)(
            call, edit->space.first.at * BLOCK_BYTES, edit->space.count * BLOCK_BYTES);
    return add_writes(call, edit);
}

int txn_stage(struct txn *txn)
{
    uint32_t flags = (txn->pipelined ? STAGE_PIPELINED : 0) |
                     (txn->retry->rounds >= RESERVE_AFTER_ROUNDS ? STAGE_RESERVE : 0);

    txn->call = nfs_call_new(txn->objects[0]->volume->store.client, NFS_CALL_CHUNKS);
    if (!txn->call)
        return -ENOMEM;
    for (size_t i = 0; i < txn->count; i++) {
        struct object *object = txn->objects[i];
        struct edit *edit = &txn->edits[i];
        struct nfs_fh fh = object_handle(object);

        if (!edit->env)
            continue;
        TRY(edit_seal(edit));
        nfs_putfh(txn->call, &fh);
        if (object->is_directory && (edit->piece_count || (i == 0 && txn->created.env)))
            nfs_lookup(txn->call, DIRECTORY_BODY_NAME);
        TRY(txn_add_edit(txn->call, edit, flags));
        if (i == 0 && txn->created.env) {
            TRY(edit_seal(&txn->created));
            TRY(txn_add_edit(txn->call, &txn->created, 0));
        }
    }
    return 0;
}

/* After a repeated call has failed: returns 1 if an earlier copy of it was applied, 0 if not. */
static int was_applied(const struct edit *edit)
{
    struct object *object = edit->view->object;
    SCOPED(view_close) struct view view = view_of(object);
    uint64_t generation = edit->sealed->generation;
    struct header header;

    TRY(fetch_current(&view, clock_now_ns(), NULL, 0));
    version_header(view.version, &header);
    for (unsigned i = 0; i < header.writer_count; i++) {
        if (header.writers[i].id == edit->header.writers[0].id)
            return header.writers[i].generation >= generation;
        if (header.writers[i].generation <= generation)
            return 0;
    }
    if (header.writer_count < HEADER_WRITERS_MAX)
        return 0;
    object_log_error(object, "a reply was lost, and too many clients have written since to tell "
                             "whether the update was made; check its contents");
    return -EIO;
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

/* A refusal over names means that the directory has changed, unless it comes twice for one state.
 */
static int explain_refusal(struct txn *txn, int result)
{
    uint8_t state[DIGEST_BYTES] = {0};

    if (result == NFS_CONFLICT)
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
    if (update->is_pipelined)
        update_propose(update, txn->edits[0].sealed);
    result = nfs_call_wait(txn->call);
    update_wait_first(update);
    if (result < 0 && nfs_call_succeeded(txn->call) < commit_ops) {
        bool in_doubt =
            nfs_call_repeated(txn->call) && !update->base_has_failed && result != -ETIMEDOUT;
        int applied = in_doubt ? was_applied(txn->edits) : 0;

        /* It may yet be applied, and must then be taken for another client's work. */
        if (applied < 0 || result == -ETIMEDOUT)
            txn->objects[0]->volume->writer_id++;
        if (applied <= 0)
            return applied < 0 ? applied : explain_refusal(txn, result);
    }
    txn->reply_lost = result < 0;
    for (size_t i = 0; i < txn->count; i++) {
        struct edit *edit = &txn->edits[i];

        if (!edit->sealed)
            continue;
        TRY(object_accept(txn->objects[i], edit->sealed, (struct asked){txn->sent_ns, 0}));
        edit_applied(edit);
    }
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
