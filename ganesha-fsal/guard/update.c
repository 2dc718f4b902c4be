/* What a transaction may do to a file that has rules or seals. */
#include "ganesha-fsal/guard/comparison.h"
#include "ganesha-fsal/guard/ending.h"
#include "ganesha-fsal/rights/role.h"
#include "ganesha-fsal/transaction/transaction.h"

static int check_length(const struct caller_rights *caller, uint64_t blocks)
{
    const struct guard_subject *subject = caller->subject;
    const uint64_t rules_end = caller->rights->summary.rules_end;

    if (blocks < subject->blocks)
        return caller_rights_require_all(caller, "truncate");
    if (blocks > MAX(subject->blocks, rules_end) && !role_stands_for(subject->identity.principal))
        return caller_rights_deny(caller, "append", MAX(subject->blocks, rules_end));
    return caller_rights_require(caller, RIGHT_WRITE, subject->blocks, blocks, "append");
}

static int check_edit(const struct caller_rights *caller, const struct edit *edit, uint64_t blocks)
{
    static const char *const actions[] = {
        [EDIT_WRITE] = "write", [EDIT_ALLOCATE] = "allocate", [EDIT_DEALLOCATE] = "deallocate"};
    const struct place first = {edit->offset / BLOCK_BYTES};
    const struct place end = {first.at + edit->length / BLOCK_BYTES};

    return caller_rights_require_places(caller, RIGHT_WRITE, layout_blocks_before(first, blocks),
                                        layout_blocks_before(end, blocks), actions[edit->kind]);
}

static int check_update(const struct transaction *transaction, const struct caller_rights *caller,
                        const struct staged *object)
{
    const uint64_t blocks = object->header.blocks;

    if (object->stage.flags & STAGE_SET_MODE)
        TRY(caller_rights_require_all(caller, "chmod"));
    TRY(check_length(caller, blocks));
    if (!(caller_rights_anywhere(caller) & RIGHT_WRITE))
        return caller_rights_deny(caller, "write header", NO_BLOCK);
    /* Whoever truncates owns it all, and whoever may write anywhere can harm nobody else. */
    if (blocks < caller->subject->blocks ||
        rights_reach(caller->rights, caller->by_mode, RIGHT_WRITE, 0, BLOCKS_MAX) == BLOCKS_MAX)
        return 0;
    if (object->header.has_compressed_runs != caller->subject->has_compressed_runs)
        return caller_rights_deny(caller, "write header", NO_BLOCK);
    for (unsigned i = 0; i < object->edit_count; i++)
        TRY(check_edit(caller, &object->edits[i], blocks));

    const struct chain_link *link = transaction->link.joined ? &transaction->link : NULL;
    int result = comparison_check(caller, object, link);
    /* The pages of a predecessor that was refused meanwhile are gone, and match nothing. */
    return result < 0 && link && chain_is_refused(link) ? -ECONFLICT : result;
}

bool guard_may_write_somewhere(struct handle *body, const char *principal)
{
    SCOPED(caller_rights_clear) struct caller_rights caller = {0};
    struct guard_subject subject;

    return subject_of_body(body, &subject) == 0 &&
           caller_rights_find(body, &subject, principal, &caller) == 0 && caller.rights &&
           (caller_rights_anywhere(&caller) & RIGHT_WRITE);
}

/*
 * Clients hold the keys in the sealed part to these marks. A mark outlasts the file's rules, and so
 * does this check.
 */
static int check_seals(const struct caller_rights *caller, const struct staged *object)
{
    const struct seal_marks *marks = &object->header.seals;
    struct seal_marks allowed = object->old_header.seals;
    uint64_t owner;

    if (seal_marks_equal(marks, &allowed) &&
        object->header.has_sealed_ranges == object->old_header.has_sealed_ranges)
        return 0;
    TRY(seal_owner_of(caller->principal, &owner));
    const struct seal_mark *own = seal_marks_find(marks, owner);

    if (!seal_marks_follow(marks, &allowed) || (own && seal_marks_put(&allowed, own) < 0) ||
        !seal_marks_equal(marks, &allowed) ||
        (caller->rights && !(caller_rights_anywhere(caller) & RIGHT_OWN)))
        return caller_rights_deny(caller, "write seals", NO_BLOCK);
    return 0;
}

int guard_check_update(const struct transaction *transaction, const struct staged *object)
{
    struct guard_subject subject;
    SCOPED(caller_rights_clear)
    struct caller_rights caller = {&subject, transaction->principal, .rights = NULL};

    subject_of_header(&object->old_header, &subject);
    TRY(caller_rights_find(object->body, &subject, transaction->principal, &caller));
    TRY(check_seals(&caller, object));
    if (!caller.rights)
        return 0;
    /* Its client has not heard of the rules, and will try again. That is no denial to audit. */
    if (object->stage.flags & STAGE_COMPRESSED)
        return -EACCES;
    TRY(check_update(transaction, &caller, object));
    return 1;
}

/* The party need not be staged. */
static int check_party(const struct transaction *transaction, const struct party *party,
                       const char *action, bool loses_name)
{
    const struct staged *staged = transaction_find(transaction, party->body);
    SCOPED(caller_rights_clear) struct caller_rights caller = {0};
    struct guard_subject subject;

    if (!party->body || handle_is_directory(party->object))
        return 0;
    if (staged)
        subject_of_header(&staged->old_header, &subject);
    else
        TRY(subject_of_body(party->body, &subject));
    TRY(caller_rights_find(party->body, &subject, transaction->principal, &caller));
    if (!caller.rights)
        return 0;
    TRY(caller_rights_require_all(&caller, action));
    return loses_name ? ending_announce(party->body, &caller) : 0;
}

int guard_check_names(const struct transaction *transaction, const struct name_change *change)
{
    if (change->kind != NAME_RENAME)
        return check_party(transaction, &change->victim, "delete", true);
    TRY(check_party(transaction, &change->subject, "rename", false));
    return check_party(transaction, &change->victim, "replace", true);
}
