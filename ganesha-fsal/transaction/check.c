/*
 * The rules under "What the server checks" in docs/reference/transactions.md. Nothing changes here.
 */
#include "ganesha-fsal/guard/guard.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/rights/contributor.h"
#include "ganesha-fsal/rights/role.h"
#include "ganesha-fsal/transaction/transaction.h"
#include "keymgmt/record.h"

static bool same_volume(const struct header *a, const struct header *b)
{
    return memcmp(a->volume_id, b->volume_id, VOLUME_ID_BYTES) == 0;
}

static bool is_hashed_name(const char *name)
{
    const size_t digits = (size_t)2 * NAME_HASH_BYTES;

    return strspn(name, "0123456789abcdef") == digits && !name[digits];
}

static int check_new_volume(const struct transaction *transaction, const struct name_change *change)
{
    const struct staged *root = transaction->created;
    struct record_summary record;

    if (change->kind != NAME_CREATE_DIRECTORY || transaction->object_count ||
        !handle_is_export_root(root->body))
        return -EPERM;
    if (root->header.blocks || root->header.spill_bytes) /* no quota has been asked for them */
        return -EINVAL;
    int result = record_verify(span_of(transaction->record, transaction->record_size), &record);
    if (result < 0)
        return result == -EPROTONOSUPPORT ? -ENOTSUP : -EINVAL;
    if (record.serial != 1 || record.epoch != root->header.epoch ||
        memcmp(record.volume_id, root->header.volume_id, VOLUME_ID_BYTES) != 0 ||
        memcmp(record.root_id, root->header.object_id, OBJECT_ID_BYTES) != 0)
        return -EINVAL;
    return 0;
}

static int check_creation(const struct transaction *transaction, const struct name_change *change)
{
    const struct staged *created = transaction->created;
    bool creates = change->kind == NAME_CREATE_FILE || change->kind == NAME_CREATE_DIRECTORY;

    if (creates != (created != NULL))
        return -EINVAL;
    if (!created)
        return 0;
    if (created->header.generation != 1)
        return -EINVAL;
    if (strcmp(created->header.principal, transaction->principal) != 0)
        return -EPERM;
    if (handle_is_export_root(change->to.object))
        return check_new_volume(transaction, change);

    const struct staged *parent = transaction_find(transaction, created->body);
    if (!parent || !handle_same(parent->body, change->to.body))
        return -EINVAL;
    return same_volume(&created->header, &parent->header) ? 0 : -EXDEV;
}

static int check_parent(const struct transaction *transaction, const struct party *parent)
{
    if (!parent->object)
        return 0;
    if (handle_is_export_root(parent->object))
        return -EPERM;
    return transaction_find(transaction, parent->body) ? 0 : -EINVAL;
}

static int check_link(const struct transaction *transaction, const struct party *subject)
{
    int result = reserved_check(subject->object, DIRECTORY_BODY_NAME);

    if (result == 0)
        return -EPERM;
    if (result != -ENODATA)
        return result;
    /* A record has no header, so this keeps records from being linked as well. */
    return transaction_find(transaction, subject->body) ? 0 : -EINVAL;
}

int transaction_check_form(const struct transaction *transaction, const struct name_change *change)
{
    if ((change->from_name && reserved_mark_for(change->from_name)) ||
        (change->to_name && reserved_is_name(change->to_name)))
        return -EPERM;
    TRY(check_creation(transaction, change));
    if (transaction->created && handle_is_export_root(change->to.object))
        return 0;
    TRY(check_parent(transaction, &change->from));
    TRY(check_parent(transaction, &change->to));
    if (transaction->record)
        return -EINVAL;
    if (change->to_name && !is_hashed_name(change->to_name))
        return -EILSEQ;
    return change->kind == NAME_LINK ? check_link(transaction, &change->subject) : 0;
}

static int check_succession(const struct staged *object)
{
    const bool leaps = object->stage.flags & STAGE_LEAP;

    if (leaps && !role_owns(object->body, &object->facts))
        return -EPERM;
    return staged_check_succession(object, leaps ? UINT64_MAX : 1);
}

static int check_rights(struct transaction *transaction, struct staged *object,
                        const struct name_change *change)
{
    bool changes_name = handle_same(object->body, change->subject.body) ||
                        handle_same(object->body, change->victim.body);
    int by_rules = guard_check_update(transaction, object);

    object->gains_or_loses_name = changes_name;
    if (by_rules)
        return by_rules;
    if (object->stage.flags & STAGE_SET_MODE)
        TRY(role_check_new_mode(object->body, &object->facts, object->stage.mode));
    if (changes_name && staged_keeps_body(object))
        return 0;
    return role_access(object->body, &object->facts, FSAL_W_OK);
}

static int check_directory(struct handle *directory, struct handle *loser)
{
    return directory ? role_check_directory(directory, loser) : 0;
}

/*
 * As Linux's protected_hardlinks: nobody may pin another's file that they cannot read and write.
 * And a directory that moves has its ".." rewritten. Names are changed as the server, so no check
 * of a right is left to the FSAL below.
 */
static int check_subject(const struct name_change *change)
{
    struct handle *subject = change->subject.object;
    struct facts facts;

    if (change->kind != NAME_LINK && !names_moves_directory(change))
        return 0;
    TRY(below_facts(subject, &facts));
    if (change->kind != NAME_LINK)
        return role_access(subject, &facts, FSAL_W_OK);
    int result = role_access(subject, &facts, FSAL_R_OK | FSAL_W_OK);
    return result == -EACCES ? -EPERM : result;
}

int transaction_check_stored(struct transaction *transaction, const struct name_change *change)
{
    struct handle *victim = change->victim.object;

    TRY(contributor_check(transaction, change));
    for (unsigned i = 0; i < transaction->object_count; i++) {
        struct staged *object = transaction->objects[i];

        TRY(check_succession(object));
        if (!same_volume(&object->header, &transaction->objects[0]->header))
            return -EXDEV;
        TRY(check_rights(transaction, object, change));
    }
    TRY(check_directory(change->from.object,
                        change->kind == NAME_REMOVE ? victim : change->subject.object));
    TRY(check_directory(change->to.object, victim));
    TRY(check_subject(change));
    if (handle_is_directory(victim))
        TRY(names_check_empty(victim));
    return guard_check_names(transaction, change);
}
