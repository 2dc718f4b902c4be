/* The removals that a restore has undone, and that no admin has made again. */
#include "client-module/ledger/volumes.h"
#include "client-module/published/authors.h"
#include "client-module/published/state.h"
#include "keymgmt/held_record.h"

#include <string.h>

static bool is_listed(const struct undone_removal *list, unsigned count, const uint8_t *public_key)
{
    for (unsigned i = 0; i < count; i++)
        if (memcmp(list[i].public_key, public_key, PUBLIC_KEY_BYTES) == 0)
            return true;
    return false;
}

int undone_review(struct published *published, const struct edition *edition)
{
    AUTO_FREE struct undone_removal *all = calloc((size_t)2 * INDEX_UNDONE_MAX, sizeof *all);
    SCOPED(held_record_clear) struct held_record held = {0};
    const struct published_index *index = &edition->index;
    unsigned kept = 0;

    if (!all)
        return -ENOMEM;
    int count =
        published->ledger ? ledger_list_undone(published->ledger, all, &(struct fault){0}) : 0;

    if (count < 0)
        return -EIO;
    memcpy(all + count, index->undone, index->undone_count * sizeof *all);
    count += index->undone_count;
    if (count)
        TRY(held_record_of(published->keyring, &held));
    for (int i = 0; i < count && kept < INDEX_UNDONE_MAX; i++)
        if (removal_is_pending(&held.record, &all[i]) && !is_listed(all, kept, all[i].public_key))
            all[kept++] = all[i];
    WITH_LOCK(&published->lock);

    memcpy(published->undone, all, kept * sizeof *all);
    published->undone_count = kept;
    return 0;
}

bool published_bars_writes(const struct published *published)
{
    return published->undone_count;
}

bool published_needs_renewal(struct published *published)
{
    WITH_LOCK(&published->lock);

    return is_listed(published->undone, published->undone_count, (uint8_t[PUBLIC_KEY_BYTES]){0});
}

static struct undone_removal first_undone(struct published *published)
{
    WITH_LOCK(&published->lock);

    return published->undone_count ? published->undone[0] : (struct undone_removal){0};
}

void published_explain_bar(struct published *published, struct fault *fault)
{
    const struct undone_removal removal = first_undone(published);
    SCOPED(held_record_clear) struct held_record held = {0};
    const struct record_slot *slot = removal.epoch && held_record_of(published->keyring, &held) == 0
                                         ? removal_still_undone(&held.record, &removal)
                                         : NULL;
    char author[256] = "this machine";

    if (removal.author)
        author_name(published->keyring, removal.author, author);
    if (removal.epoch && bytes_are_zero(removal.public_key, PUBLIC_KEY_BYTES))
        fault_set(fault, FAULT_DENIED,
                  "the volume takes no writes, since a restore has brought back keys that someone "
                  "knows whom %s has seen removed; have an admin run 'rtnfs ledger accept'",
                  author);
    if (!slot)
        return;
    fault_set(fault, FAULT_DENIED,
              "the volume takes no writes, since a restore has given key slot '%s' back, which %s "
              "has seen removed; have an admin run 'rtnfs key %s'",
              slot->name, author, slot->kind == SLOT_RECOVERY ? "recovery" : "remove");
}
