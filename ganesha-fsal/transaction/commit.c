/* Gives a transaction its turn: waits for it, locks, and compares the headers. */
#include "ganesha-fsal/epochs.h"
#include "ganesha-fsal/guard/guard.h"
#include "ganesha-fsal/header_scan.h"
#include "ganesha-fsal/journal/journal.h"
#include "ganesha-fsal/lease/holders.h"
#include "ganesha-fsal/lease/table.h"
#include "ganesha-fsal/rights/reach.h"
#include "ganesha-fsal/rights/role.h"
#include "ganesha-fsal/transaction/edits.h"
#include "ganesha-fsal/usage/counts.h"
#include "ganesha-fsal/usage/updates.h"

#define PIPELINE_WAIT_NS (5 * NS_PER_S)

/* Whether a successor can be checked, and claim its space, before this one is applied. */
static bool can_chain(const struct transaction *transaction, const struct name_change *change)
{
    return !transaction->alone && change->kind == NAME_NONE && transaction->object_count == 1 &&
           !(transaction->objects[0]->stage.flags & STAGE_SET_MODE) &&
           !edits_punch(transaction->objects[0]);
}

static void lock_all(struct transaction *transaction, const struct name_change *change,
                     struct lock_set *locks)
{
    const struct handle *others[] = {change->from.object, change->to.object, change->victim.object,
                                     change->victim.body};

    for (unsigned i = 0; i < transaction->object_count; i++)
        lock_set_add(locks, transaction->objects[i]->version.key);
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (others[i])
            lock_set_add(locks, handle_key(others[i]));
    if (names_moves_directory(change))
        lock_set_add(locks, TREE_SHAPE);
    const bool chained = can_chain(transaction, change);
    lock_set_take(locks, chained ? LOCK_CHAINED : LOCK_ALONE);
    if (chained)
        chain_join(&transaction->link, transaction->objects[0]);
}

static void unlock_all(struct transaction *transaction, struct lock_set *locks)
{
    chain_leave(&transaction->link);
    lock_set_release(locks);
}

static const struct staged *find_reserved(const struct transaction *transaction,
                                          const struct name_change *change)
{
    /* MDCACHE keeps the holder out of a rename's directories, so that only waits when staging. */
    if (change->kind == NAME_RENAME)
        return NULL;
    for (unsigned i = 0; i < transaction->object_count; i++)
        if (reservation_blocks(transaction->writer, transaction->objects[i]->version.key) &&
            clock_now_ns() < transaction->patience_ns)
            return transaction->objects[i];
    return NULL;
}

/* With -EINPROGRESS, gives a header to wait for. */
static int compare_headers(const struct transaction *transaction, const struct name_change *change,
                           struct version *awaited)
{
    int outcome = 0;

    for (unsigned i = 0; i < transaction->object_count; i++) {
        struct staged *object = transaction->objects[i];
        int result = staged_compare(object, transaction->link.joined ? &transaction->link : NULL);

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

        if ((below_facts(body, &facts) == 0 && role_access(body, &facts, FSAL_W_OK) == 0) ||
            guard_may_write_somewhere(body, transaction->principal))
            keys[count++] = handle_key(body);
    }
    reservation_make(transaction->writer, keys, count);
}

static void update_reservations(const struct transaction *transaction, int result)
{
    /* The rest of a broken pipeline is not the retry that a reservation waits for. */
    if (result != -ECONFLICT || !has_flag(transaction, STAGE_PIPELINED))
        for (unsigned i = 0; i < transaction->object_count; i++)
            reservation_end(transaction->writer, transaction->objects[i]->version.key);
    if (result == -ECONFLICT && has_flag(transaction, STAGE_RESERVE))
        reserve(transaction);
}

static bool frees_space(const struct transaction *transaction, const struct name_change *change)
{
    for (unsigned i = 0; i < transaction->object_count && !transaction->created; i++) {
        const struct staged *object = transaction->objects[i];

        /* What compressed runs give back may be less than they take. */
        if (edits_cut(object) ||
            (edits_punch(object) && !(object->stage.flags & STAGE_COMPRESSED)) ||
            object->header.blocks < object->old_header.blocks)
            return true;
    }
    return change->victim.object != NULL;
}

static bool takes_space(const struct transaction *transaction)
{
    return transaction->created || transaction->edit_count;
}

/* Deleting can take some space before it gives any, and must work on a full disk. */
static int apply_with_spare(struct transaction *transaction, struct name_change *change)
{
    struct disk *disk = journal_disk(journal_current());
    const bool frees = frees_space(transaction, change);

    if (!frees && !disk_keep_spare(disk) && takes_space(transaction))
        return -ENOSPC;
    int result = transaction_apply(transaction, change);
    if (result != -ENOSPC || !frees)
        return result;
    disk_borrow_spare(disk);
    result = transaction_apply(transaction, change);
    disk_return_spare(disk);
    return result;
}

/* A second volume with one id could move the first on to an epoch that it does not have. */
static int enter_epoch(const struct transaction *transaction, const struct name_change *change,
                       struct epoch_pass *pass)
{
    const struct staged *created = transaction->created;

    if (!transaction->object_count)
        return created ? epochs_check_unused(created->header.volume_id) : 0;

    const struct header *first = &transaction->objects[0]->header;
    for (unsigned i = 1; i < transaction->object_count; i++)
        if (transaction->objects[i]->header.epoch != first->epoch)
            return -EWRONGEPOCH;
    if (created && created->header.epoch != first->epoch)
        return -EWRONGEPOCH;
    TRY(epochs_enter(pass, first));
    TRY(request_confirm_role());

    const struct staged *moved = transaction_find(transaction, change->subject.body);
    if (change->subject.object && (!moved || handle_is_directory(change->subject.object) ||
                                   header_oldest_epoch(&moved->header) < first->epoch))
        header_scan_note_move(first->volume_id, change->subject.object);
    return 0;
}

/* An object that loses its name need not be staged. */
static void recall_leases(const struct transaction *transaction, const struct name_change *change,
                          struct lease_conflict *conflict)
{
    const struct handle *others[] = {change->subject.body, change->victim.body};

    for (unsigned i = 0; i < transaction->object_count; i++)
        leases_recall(transaction->objects[i]->version.key, USE_WRITE, transaction->number.mount_id,
                      conflict);
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (others[i])
            leases_recall(handle_key(others[i]), USE_WRITE, transaction->number.mount_id, conflict);
}

static bool narrows_reach(const struct transaction *transaction, const struct name_change *change)
{
    for (unsigned i = 0; i < transaction->object_count; i++)
        if (reach_narrows_by_mode(transaction->objects[i]))
            return true;
    return names_moves_directory(change) && reach_narrows_by_moving_to(change->to.object);
}

/* Does nothing, and succeeds, if a lease is in the way. */
static int check_and_apply(struct transaction *transaction, struct name_change *change,
                           struct lease_conflict *conflict)
{
    SCOPED(epochs_leave) struct epoch_pass pass = {0};
    AUTO(history_leave)
    __attribute__((unused)) struct history_pass *history = &transaction->history;
    AUTO(quota_end) __attribute__((unused)) struct usage_pass *usage = &transaction->usage;

    TRY(names_confirm(change));
    TRY(transaction_check_stored(transaction, change));
    if (transaction->created || change->kind == NAME_LINK)
        TRY(names_check_absent(change->to.object, change->to_name));
    const bool narrows = narrows_reach(transaction, change);

    recall_leases(transaction, change, conflict);
    if (narrows)
        holders_recall_other_writers(conflict);
    if (conflict->free_ns)
        return 0;
    TRY(enter_epoch(transaction, change, &pass));
    if (transaction->object_count)
        TRY(history_enter(transaction->objects[0]->header.volume_id, &transaction->history));
    TRY(updates_charge_transaction(transaction, change));
    TRY(guard_pass_on_rules(transaction, change));
    int result = apply_with_spare(transaction, change);
    if (result == 0)
        guard_note_applied(change);
    if (narrows || names_moves_directory(change)) /* whose target may have been shut meanwhile */
        reach_note_narrowing();
    if (narrows)
        holders_admit_other_writers();
    /* While they are still locked, so that no READ meets a new body with its old size. */
    for (unsigned i = 0; i < transaction->object_count; i++)
        handle_invalidate(transaction->objects[i]->body, FSAL_UP_INVALIDATE_ATTRS);
    return result;
}

/* -EINPROGRESS to be called again. It lets go of the locks in order to wait. */
static int take_turn(struct transaction *transaction, struct name_change *change,
                     struct lock_set *locks, int64_t deadline_ns)
{
    struct lease_conflict conflict = {0};
    struct pipeline_waiter waiter;
    struct version awaited;

    const struct staged *reserved = find_reserved(transaction, change);
    if (reserved) {
        unlock_all(transaction, locks);
        reservation_wait(transaction->writer, reserved->version.key, transaction->patience_ns);
        return -EINPROGRESS;
    }

    int result = compare_headers(transaction, change, &awaited);
    if (result == -EINPROGRESS) {
        pipeline_join(&waiter, &awaited);
        unlock_all(transaction, locks);
        if (pipeline_wait(&waiter, deadline_ns))
            return -EINPROGRESS;
        result = -ECONFLICT;
    }
    /* A cut would take with it whatever a successor had written beyond the end. */
    if (result == 0 && transaction->link.joined && frees_space(transaction, change)) {
        transaction->alone = true;
        return -EINPROGRESS;
    }
    if (result == 0)
        result = check_and_apply(transaction, change, &conflict);
    if (conflict.free_ns) {
        unlock_all(transaction, locks);
        /* MDCACHE has the directories locked, and the holder may need to look in them. */
        if (change->kind == NAME_RENAME)
            return -EAGAIN;
        return leases_await(&conflict, deadline_ns - PIPELINE_WAIT_NS + LEASE_PATIENCE_NS)
                   ?: -EINPROGRESS;
    }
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
    if (change->victim.body)
        handle_forget(change->victim.body);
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
    do {
        struct lock_set locks = {0};

        lock_all(transaction, change, &locks);
        result = take_turn(transaction, change, &locks, deadline_ns);
        unlock_all(transaction, &locks);
    } while (result == -EINPROGRESS);
    invalidate_others(transaction, change);
    TRY(result);

    transaction->applied = true;
    for (unsigned i = 0; i < transaction->object_count; i++)
        pipeline_reached(&transaction->objects[i]->version);
    return 0;
}

static int commit_creation(struct name_change *change)
{
    struct members *volume = change->to.object->volume;
    struct request *request;

    TRY(request_current(&request));
    if (!volume && *request->membership.acts_as.principal) /* which holds in one volume only */
        return -EPERM;
    TRY(transaction_commit(change));
    /* If this fails, its handle has no tag, and serves all the same. */
    if (volume || members_of_directory(change->new_object, &volume) == 0)
        change->new_object->volume = volume;
    if (handle_is_export_root(change->to.object))
        counts_note_new(change->new_object);
    return 0;
}

int transaction_commit_creation(struct name_change *change, struct fsal_obj_handle **out)
{
    int result = commit_creation(change);

    *out = result < 0 ? NULL : &TAKE(change->new_object)->base;
    return result;
}
