/* What a transaction may do to a file that has rules. */
#include "ganesha-fsal/guard/comparison.h"
#include "ganesha-fsal/guard/ending.h"
#include "ganesha-fsal/transaction/transaction.h"

static int check_length(const struct standing *standing, uint64_t blocks)
{
    const struct guard_subject *subject = standing->subject;
    const uint64_t rules_end = standing->rights->summary.rules_end;

    if (blocks < subject->blocks)
        return standing_require_all(standing, "truncate");
    if (blocks > MAX(subject->blocks, rules_end) &&
        strcmp(standing->principal, subject->identity.principal) != 0)
        return standing_deny(standing, "append", MAX(subject->blocks, rules_end));
    return standing_require(standing, RIGHT_WRITE, subject->blocks, blocks, "append");
}

static int check_edit(const struct standing *standing, const struct edit *edit, uint64_t blocks)
{
    static const char *const actions[] = {
        [EDIT_WRITE] = "write", [EDIT_ALLOCATE] = "allocate", [EDIT_DEALLOCATE] = "deallocate"};
    const struct place first = {edit->offset / BLOCK_BYTES};
    const struct place end = {first.at + edit->length / BLOCK_BYTES};

    return standing_require(standing, RIGHT_WRITE, layout_blocks_before(first, blocks),
                            layout_blocks_before(end, blocks), actions[edit->kind]);
}

static int check_update(const struct transaction *transaction, const struct standing *standing,
                        const struct staged *object)
{
    const uint64_t blocks = object->header.blocks;

    if (object->stage.flags & STAGE_SET_MODE)
        TRY(standing_require_all(standing, "chmod"));
    TRY(check_length(standing, blocks));
    if (!(standing_anywhere(standing) & RIGHT_WRITE))
        return standing_deny(standing, "write header", NO_BLOCK);
    /* Whoever truncates owns it all, and whoever may write anywhere can harm nobody else. */
    if (blocks < standing->subject->blocks ||
        rights_reach(standing->rights, standing->by_mode, RIGHT_WRITE, 0, BLOCKS_MAX) == BLOCKS_MAX)
        return 0;
    for (unsigned i = 0; i < object->edit_count; i++)
        TRY(check_edit(standing, &object->edits[i], blocks));

    const struct chain_link *link = transaction->link.joined ? &transaction->link : NULL;
    int result = comparison_check(standing, object, link);
    /* The pages of a predecessor that was refused meanwhile are gone, and match nothing. */
    return result < 0 && link && chain_is_doomed(link) ? -ECONFLICT : result;
}

bool guard_may_write_somewhere(struct handle *body, const char *principal)
{
    SCOPED(standing_clear) struct standing standing = {0};
    struct guard_subject subject;

    return subject_of_body(body, &subject) == 0 &&
           standing_find(body, &subject, principal, &standing) == 0 && standing.rights &&
           (standing_anywhere(&standing) & RIGHT_WRITE);
}

int guard_check_update(const struct transaction *transaction, const struct staged *object)
{
    SCOPED(standing_clear) struct standing standing = {0};
    struct guard_subject subject;

    subject_of_header(&object->old_header, &subject);
    TRY(standing_find(object->body, &subject, transaction->principal, &standing));
    if (!standing.rights)
        return 0;
    TRY(check_update(transaction, &standing, object));
    return 1;
}

/* The party need not be staged. */
static int check_party(const struct transaction *transaction, const struct party *party,
                       const char *action, bool loses_name)
{
    const struct staged *staged = transaction_find(transaction, party->body);
    SCOPED(standing_clear) struct standing standing = {0};
    struct guard_subject subject;

    if (!party->body || handle_is_directory(party->object))
        return 0;
    if (staged)
        subject_of_header(&staged->old_header, &subject);
    else
        TRY(subject_of_body(party->body, &subject));
    TRY(standing_find(party->body, &subject, transaction->principal, &standing));
    if (!standing.rights)
        return 0;
    TRY(standing_require_all(&standing, action));
    return loses_name ? ending_announce(party->body, &standing) : 0;
}

int guard_check_names(const struct transaction *transaction, const struct name_change *change)
{
    if (change->kind != NAME_RENAME)
        return check_party(transaction, &change->victim, "delete", true);
    TRY(check_party(transaction, &change->subject, "rename", false));
    return check_party(transaction, &change->victim, "replace", true);
}
