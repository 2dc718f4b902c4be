/* Gives a transaction its turn: waits for it, locks, and compares the headers. */
#include "format/digest.h"
#include "ganesha-fsal/transaction.h"

#define PIPELINE_WAIT_NS (5 * NS_PER_S)

static void lock_all(const struct transaction *transaction, const struct name_change *change,
                     struct lock_set *locks)
{
    const struct handle *others[] = {change->from.object, change->to.object, change->victim.object,
                                     change->victim.body};

    for (unsigned i = 0; i < transaction->object_count; i++)
        lock_set_add(locks, transaction->objects[i]->version.key);
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (others[i])
            lock_set_add(locks, handle_key(others[i]));
    lock_set_take(locks, true);
}

static const struct staged *find_reserved(const struct transaction *transaction,
                                          const struct name_change *change)
{
    /* MDCACHE keeps the holder out of a rename's directories, so that only waits when staging. */
    if (change->kind == NAME_RENAME)
        return NULL;
    for (unsigned i = 0; i < transaction->object_count; i++)
        if (reservation_blocks(transaction->claimant, transaction->objects[i]->version.key) &&
            clock_now_ns() < transaction->patience_ns)
            return transaction->objects[i];
    return NULL;
}

/* -EINPROGRESS if the expected header may still come. */
static int compare_header(struct staged *object)
{
    struct xattr_value *stored = &object->old_bytes;
    uint8_t digest[DIGEST_BYTES];
    struct span sealed;

    int result = below_xattr_get(object->body, KEY_HEADER, stored);
    if (result < 0)
        return result == -ENODATA ? -ECONFLICT : result;
    TRY(digest_of(span_of(stored->bytes, stored->size), digest));
    bool readable =
        header_decode(span_of(stored->bytes, stored->size), &object->old_header, &sealed) == 0;
    if (memcmp(digest, object->stage.expected, DIGEST_BYTES) == 0)
        return readable ? below_facts(object->body, &object->facts) : -EIO;
    if (readable && (object->stage.flags & STAGE_PIPELINED) && object->header.generation &&
        object->old_header.generation < object->header.generation - 1)
        return -EINPROGRESS;
    return -ECONFLICT;
}

/* With -EINPROGRESS, gives a header to wait for. */
static int compare_headers(const struct transaction *transaction, const struct name_change *change,
                           struct version *awaited)
{
    int outcome = 0;

    for (unsigned i = 0; i < transaction->object_count; i++) {
        struct staged *object = transaction->objects[i];
        int result = compare_header(object);

        if (result == -EINPROGRESS) {
            *awaited = (struct version){object->version.key, object->header.generation - 1, {0}};
            memcpy(awaited->digest, object->stage.expected, DIGEST_BYTES);
            outcome = result;
        } else if (result < 0) {
            /* An object that has lost its last name is one more way to be out of date. */
            return result == -ESTALE && change->kind != NAME_NONE ? -ECONFLICT : result;
        }
    }
    return outcome;
}

static bool has_flag(const struct transaction *transaction, enum stage_flag flag)
{
    for (unsigned i = 0; i < transaction->object_count; i++)
        if (transaction->objects[i]->stage.flags & flag)
            return true;
    return false;
}

/* Only what the caller may write: a mere reader must not be able to hold writers up. */
static void reserve(const struct transaction *transaction)
{
    struct inode_key keys[TRANSACTION_OBJECTS_MAX];
    unsigned count = 0;

    for (unsigned i = 0; i < transaction->object_count; i++) {
        struct handle *body = transaction->objects[i]->body;
        struct facts facts;

        if (below_facts(body, &facts) == 0 && below_access(body, &facts, FSAL_W_OK) == 0)
            keys[count++] = handle_key(body);
    }
    reservation_make(transaction->claimant, keys, count);
}

static void update_reservations(const struct transaction *transaction, int result)
{
    /* The rest of a broken pipeline is not the retry that a reservation waits for. */
    if (result != -ECONFLICT || !has_flag(transaction, STAGE_PIPELINED))
        for (unsigned i = 0; i < transaction->object_count; i++)
            reservation_end(transaction->claimant, transaction->objects[i]->version.key);
    if (result == -ECONFLICT && has_flag(transaction, STAGE_RESERVE))
        reserve(transaction);
}

static int check_and_apply(struct transaction *transaction, struct name_change *change)
{
    TRY(names_confirm(change));
    TRY(transaction_check_stored(transaction, change));
    int result = transaction_apply(transaction, change);
    /* While they are still locked, so that no READ meets a new body with its old size. */
    for (unsigned i = 0; i < transaction->object_count; i++)
        handle_invalidate(transaction->objects[i]->body, FSAL_UP_INVALIDATE_ATTRS);
    return result;
}

/* -EINPROGRESS after a wait, for which it lets go of the locks. */
static int take_turn(struct transaction *transaction, struct name_change *change,
                     int64_t deadline_ns)
{
    SCOPED(lock_set_release) struct lock_set locks = {0};
    struct pipeline_waiter waiter;
    struct version awaited;

    lock_all(transaction, change, &locks);
    const struct staged *reserved = find_reserved(transaction, change);
    if (reserved) {
        lock_set_release(&locks);
        reservation_wait(transaction->claimant, reserved->version.key, transaction->patience_ns);
        return -EINPROGRESS;
    }

    int result = compare_headers(transaction, change, &awaited);
    if (result == -EINPROGRESS) {
        pipeline_join(&waiter, &awaited);
        lock_set_release(&locks);
        if (pipeline_wait(&waiter, deadline_ns))
            return -EINPROGRESS;
        result = -ECONFLICT;
    }
    if (result == 0)
        result = check_and_apply(transaction, change);
    update_reservations(transaction, result);
    return result;
}

/* What MDCACHE does not expect to have changed, apart from the staged bodies. */
static void invalidate_others(const struct transaction *transaction,
                              const struct name_change *change)
{
    for (unsigned i = 0; i < transaction->object_count; i++)
        if (transaction->objects[i]->directory)
            handle_invalidate(transaction->objects[i]->directory, FSAL_UP_INVALIDATE_ATTRS);
    if (change->kind == NAME_LINK)
        handle_invalidate(change->to.object, FSAL_UP_INVALIDATE_ATTRS);
    if (!handle_is_directory(change->victim.object))
        return;
    handle_invalidate(change->victim.object, FSAL_UP_INVALIDATE_CACHE);
    /* A cached descriptor would keep the body, and its space, after the directory has gone. */
    if (change->victim.body)
        handle_invalidate(change->victim.body, FSAL_UP_INVALIDATE_ATTRS | FSAL_UP_INVALIDATE_CLOSE);
}

static int sync_all(const struct transaction *transaction)
{
    for (unsigned i = 0; i < transaction->object_count; i++) {
        int result = below_sync(transaction->objects[i]->body);

        /* The transaction may have removed it. */
        if (result < 0 && result != -ESTALE)
            return -EIO;
    }
    return 0;
}

int transaction_commit(struct name_change *change)
{
    const int64_t deadline_ns = clock_now_ns() + PIPELINE_WAIT_NS;
    struct transaction *transaction;
    int result;

    TRY(transaction_current(&transaction));
    transaction->committed = true;
    TRY(names_resolve(change));
    TRY(transaction_check_form(transaction, change));
    do
        result = take_turn(transaction, change, deadline_ns);
    while (result == -EINPROGRESS);
    invalidate_others(transaction, change);
    TRY(result);

    transaction->applied = true;
    for (unsigned i = 0; i < transaction->object_count; i++)
        pipeline_applied(&transaction->objects[i]->version);
    return transaction->durable ? sync_all(transaction) : 0;
}

int transaction_commit_creation(struct name_change *change, struct fsal_obj_handle **out)
{
    int result = transaction_commit(change);

    /* A failing disk can stop a transaction after its creation. Ganesha then frees the state. */
    if (result < 0 && change->new_object && change->open_state)
        CALL_BELOW(change->new_object, close2, change->open_state);
    *out = result < 0 ? NULL : &TAKE(change->new_object)->base;
    return result;
}
