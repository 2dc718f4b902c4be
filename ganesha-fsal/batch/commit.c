/* Gives a batch its turn, and holds it to the rules in docs/reference/batches.md. */
#include "common/text.h"
#include "ganesha-fsal/batch/batch.h"
#include "ganesha-fsal/epochs.h"
#include "ganesha-fsal/guard/caller_rights.h"
#include "ganesha-fsal/guard/vacated.h"
#include "ganesha-fsal/header_scan.h"
#include "ganesha-fsal/journal/journal.h"
#include "ganesha-fsal/kept.h"
#include "ganesha-fsal/lease/holders.h"
#include "ganesha-fsal/lease/table.h"
#include "ganesha-fsal/lease/writers.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/rights/reach.h"
#include "ganesha-fsal/rights/role.h"
#include "ganesha-fsal/usage/updates.h"

#include <semaphore.h>

/* Each can hold a descriptor for every one of its objects. */
enum {
    BATCHES_AT_ONCE = 4
};

static sem_t turns;

MODULE_INIT static void start(void)
{
    sem_init(&turns, 0, BATCHES_AT_ONCE);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): they declare their first argument. */
#define EACH_ITEM(item, batch)                                                                     \
    for (struct batch_item *item = (batch)->items;                                                 \
         item < (batch)->items + (batch)->manifest->object_count; item++)
#define EACH_NAME(name, batch)                                                                     \
    for (const struct manifest_name *name = (batch)->manifest->names;                              \
         name < (batch)->manifest->names + (batch)->manifest->name_count; name++)
/* NOLINTEND(bugprone-macro-parentheses) */

static int check_form(const struct batch *batch, const struct batch_item *item,
                      const char *principal)
{
    const struct header *header = &item->staged.header;

    if (memcmp(header->volume_id, members_volume_id(batch->volume), VOLUME_ID_BYTES) != 0)
        return -EXDEV;
    if (header->epoch != batch->items->staged.header.epoch)
        return -EWRONGEPOCH;
    if (item->is_new) {
        if (strcmp(header->principal, principal) != 0)
            return -EPERM;
        return header->generation - 1 < BATCH_STEPS_MAX ? 0 : -EINVAL;
    }
    for (const struct batch_item *earlier = batch->items; earlier < item; earlier++)
        if (handle_same(earlier->staged.body, item->staged.body))
            return -EINVAL;
    const int reserved =
        item->is_directory ? -ENODATA : reserved_check(item->object, DIRECTORY_BODY_NAME);

    if (reserved == 0)
        return -EPERM;
    return reserved == -ENODATA ? 0 : reserved;
}

/* Whether a directory gets another parent, and so has its ".." changed. */
static bool moves_directory(const struct batch *batch, const struct batch_item *item)
{
    const ptrdiff_t place = item - batch->items;
    uint16_t parent = BATCH_NOBODY;

    EACH_NAME (name, batch) {
        if (!item->is_directory || (name->after != place && name->before != place))
            continue;
        if (parent != BATCH_NOBODY && parent != name->directory)
            return true;
        parent = name->directory;
    }
    return false;
}

/* As in a transaction, losing or changing a name takes no right to a file itself. */
static bool only_changes_name(const struct batch *batch, struct batch_item *item)
{
    const ptrdiff_t place = item - batch->items;
    unsigned gains = 0;
    unsigned losses = 0;

    EACH_NAME (name, batch) {
        if (name->directory == place)
            return false;
        gains += name->after == place;
        losses += name->before == place;
    }
    item->staged.gains_or_loses_name = gains || losses;
    return losses && gains <= losses && staged_keeps_body(&item->staged) &&
           !moves_directory(batch, item);
}

static int check_stored(const struct batch *batch, struct batch_item *item)
{
    struct staged *staged = &item->staged;
    struct guard_subject subject;

    TRY(staged_compare(staged, NULL));
    uint32_t names = staged->facts.links;

    if (!item->is_directory)
        TRY(kept_count_names_here(staged->body, &names));
    subject_of_header(&staged->old_header, &subject);
    /* Recovery takes an object with no name for a sign that the batch was finished. */
    if (!names || (!item->is_directory && subject_is_marked(staged->body, &subject)))
        return -ECONFLICT;
    TRY(staged_check_succession(staged, BATCH_STEPS_MAX));
    if (!seal_marks_equal(&staged->old_header.seals, &staged->header.seals))
        return -EACCES; /* that is for the guard to judge, in a transaction */
    if (staged->stage.flags & STAGE_SET_MODE)
        TRY(role_check_new_mode(staged->body, &staged->facts, staged->stage.mode));
    if (only_changes_name(batch, item))
        return 0;
    TRY(role_access(staged->body, &staged->facts, FSAL_R_OK | FSAL_W_OK));
    if (!item->is_directory)
        return 0;
    struct facts facts;

    TRY(below_facts(item->object, &facts));
    return role_access(item->object, &facts, FSAL_W_OK | FSAL_X_OK);
}

static int check_name(const struct batch *batch, const struct manifest_name *name)
{
    const struct batch_item *directory = &batch->items[name->directory];
    const struct batch_item *loser =
        name->before == BATCH_NOBODY ? NULL : &batch->items[name->before];
    char text[2 * NAME_HASH_BYTES + 1];

    if (directory->is_new)
        return 0;
    text_hex(name->hash, NAME_HASH_BYTES, text);
    TRY(names_check_leads_to(directory->object, text, loser ? loser->object : NULL));
    if (!loser)
        return vacated_find(directory->object, text, &(struct vacated){0}) ? -ECONFLICT : 0;
    if (loser->staged.facts.owner == op_ctx->creds.caller_uid)
        return 0;
    return role_check_directory(directory->object, loser->object);
}

static bool narrows_reach(const struct batch *batch)
{
    EACH_ITEM (item, batch)
        if (!item->is_new && (reach_narrows_by_mode(&item->staged) || moves_directory(batch, item)))
            return true;
    return false;
}

static bool takes_space(const struct batch *batch)
{
    EACH_NAME (name, batch)
        if (name->after != BATCH_NOBODY)
            return true;
    EACH_ITEM (item, batch)
        if (item->staged.edit_count && !item->is_directory)
            return true;
    return false;
}

/* Falls back on the room that the caller was promised, and for deletions on the spare. */
static int apply_with_room(struct batch *batch)
{
    struct disk *disk = journal_disk(journal_current());
    const bool borrows = !takes_space(batch);
    const uint64_t writer = holders_own_writer();

    if (!borrows && !disk_keep_spare(disk))
        return -ENOSPC;
    int result = batch_apply(batch);

    if (result != -ENOSPC && result != -EDQUOT)
        return result;
    holders_stop_own_writer();
    if (writer)
        writers_spend(batch->volume, writer);
    if (borrows)
        disk_borrow_spare(disk);
    result = batch_apply(batch);
    if (borrows)
        disk_return_spare(disk);
    return result;
}

static int check_and_apply(struct batch *batch, struct lease_conflict *conflict)
{
    SCOPED(epochs_leave) struct epoch_pass pass = {0};
    AUTO(history_leave) __attribute__((unused)) struct history_pass *history = &batch->history;
    AUTO(quota_end) __attribute__((unused)) struct usage_pass *usage = &batch->usage;

    EACH_ITEM (item, batch)
        if (!item->is_new)
            TRY(check_stored(batch, item));
    EACH_NAME (name, batch)
        TRY(check_name(batch, name));
    EACH_ITEM (item, batch)
        if (!item->is_new)
            leases_recall(item->staged.version.key, USE_WRITE, batch->manifest->number.mount_id,
                          conflict);
    const bool narrows = narrows_reach(batch);

    if (narrows)
        holders_recall_other_writers(conflict);
    if (conflict->free_ns)
        return 0;
    TRY(epochs_enter(&pass, &batch->items->staged.header));
    TRY(request_confirm_role());
    EACH_NAME (name, batch)
        if (name->after != BATCH_NOBODY && !batch->items[name->after].is_new)
            header_scan_note_move(members_volume_id(batch->volume),
                                  batch->items[name->after].object);
    TRY(history_enter(members_volume_id(batch->volume), &batch->history));
    TRY(updates_charge_batch(batch));
    const int result = apply_with_room(batch);

    if (narrows) {
        reach_note_narrowing();
        holders_admit_other_writers();
    }
    /* While they are still locked, so that no READ meets a new body with its old size. */
    EACH_ITEM (item, batch)
        if (!item->is_new)
            handle_invalidate(item->staged.body, FSAL_UP_INVALIDATE_ATTRS);
    return result;
}

static size_t list_locks(const struct batch *batch, struct lock_claim *claims)
{
    size_t count = 0;

    EACH_ITEM (item, batch) {
        if (!item->is_new)
            claims[count++].key = item->staged.version.key;
        if (!item->is_new && item->is_directory)
            claims[count++].key = handle_key(item->object);
    }
    EACH_NAME (name, batch) {
        if (name->before != BATCH_NOBODY && batch->items[name->before].is_directory) {
            claims[count++].key = TREE_SHAPE;
            break;
        }
    }
    return count;
}

static int take_turn(struct batch *batch, struct lease_conflict *conflict)
{
    AUTO_FREE struct lock_claim *claims =
        gsh_calloc(2 * batch->manifest->object_count + 1, sizeof *claims);
    const size_t count = list_locks(batch, claims);

    (void)TEMP_FAILURE_RETRY(sem_wait(&turns));
    lock_claims_take(claims, count, LOCK_ALONE);
    const int result = check_and_apply(batch, conflict);

    lock_claims_release(claims, count);
    sem_post(&turns);
    return result;
}

/* What MDCACHE did not see change, apart from the bodies. */
static void invalidate_others(const struct batch *batch)
{
    EACH_ITEM (item, batch)
        if (!item->is_new && item->is_directory)
            handle_invalidate(item->object, FSAL_UP_INVALIDATE_ATTRS);
    EACH_NAME (name, batch) {
        const struct batch_item *loser =
            name->before == BATCH_NOBODY ? NULL : &batch->items[name->before];

        if (loser && loser->is_directory)
            handle_invalidate(loser->object, FSAL_UP_INVALIDATE_CACHE);
        if (loser)
            handle_forget(loser->staged.body);
    }
}

static int commit(struct batch *batch, const char *principal)
{
    const int64_t deadline_ns = clock_now_ns() + LEASE_PATIENCE_NS;
    bool has_old = false;

    EACH_ITEM (item, batch) {
        TRY(batch_find(batch, item - batch->items));
        TRY(check_form(batch, item, principal));
        has_old |= !item->is_new;
    }
    if (!has_old)
        return -EINVAL;
    for (;;) {
        struct lease_conflict conflict = {0};

        TRY(take_turn(batch, &conflict));
        if (!conflict.free_ns)
            break;
        TRY(leases_await(&conflict, deadline_ns));
    }
    invalidate_others(batch);
    const uint64_t writer = holders_own_writer();

    if (writer && !(writers_have_room() && quota_promise(members_volume_id(batch->volume), writer)))
        holders_stop_own_writer();
    return 0;
}

int batch_commit(void)
{
    struct request *request;
    struct batch *batch;

    TRY(request_current(&request));
    TRY(batch_decode(&batch));
    if (request->volume != batch->volume) /* as whom the caller acts depends on it */
        return -EXDEV;
    TRY(role_require(ROLE_MEMBER));
    if (batch->manifest->number.slot != SPOOL_SLOT) /* spools are what is waited for */
        TRY(writers_check_awaited(batch->volume));
    int result = numbers_claim(journal_numbers(journal_current()), &batch->manifest->number,
                               request->began_ns, &batch->claim);

    batch->is_repeat = result == -EALREADY;
    if (result == -EALREADY)
        batch_find_made(batch);
    else if (result == 0)
        result = commit(batch, request->principal);
    batch->is_applied = result == 0 || result == -EALREADY;
    if (batch->is_applied)
        return 0;
    return result == -ESTALE || result == -ENODATA ? -ECONFLICT : result;
}
