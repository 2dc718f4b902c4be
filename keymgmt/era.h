/*
 * An admin's statement that the published ledger starts afresh (docs/reference/ledger.md). It needs
 * no secret to check, and FSAL_RTP links this.
 */
#pragma once

#include "format/published.h"
#include "keymgmt/record.h"

enum {
    ERA_BYTES = 3 * 8 + 82 + PUBLIC_KEY_BYTES + 2 * SIGNATURE_BYTES,
    ERA_MESSAGE_BYTES = 64 + ERA_BYTES,
};

struct era {
    uint64_t start;         /* the position of its first index */
    uint64_t restore_start; /* of the latest era that accepted a restore, or zero */
    uint64_t time;          /* seconds since 1970 */
    struct record_mark record;
    /* The admin key of the record that the restore replaced, as far as the admin knew one. */
    uint8_t former_key[PUBLIC_KEY_BYTES];
};

struct record_mark record_mark_of(const struct record_summary *summary);
bool record_mark_is(const struct record_mark *mark, const struct record_summary *summary);
/* record_descends, for a mark of the same volume. */
bool record_follows_mark(const struct record *record, const struct record_mark *mark);

/* All but its two signatures. */
void era_encode(const struct era *era, struct writer *out);
/* What both keys sign. */
void era_encode_message(const struct era *era, const uint8_t *volume_id, struct writer *out);

/*
 * Checks both signatures of the index's era, and gives zeros for the first era. -EBADMSG for
 * damage. Whose keys they are is for record_follows_mark and era_is_vouched_for to say.
 */
MUST_CHECK int era_decode(const struct published_index *index, struct era *out);
/*
 * Whether a machine that holds one record may forget what it has seen, for an era that the server's
 * record has come from. An admin whom the held record has removed cannot make it do so.
 */
bool era_is_vouched_for(const struct era *era, const struct record *held,
                        const struct record *current);

/* Whether the restored record gives this slot of its own a way in that the later one had closed. */
bool removal_is_undone(const struct record *later, const struct record_slot *slot, uint64_t now);
/*
 * The epoch in which the two records part, if the later one has shut out someone who has no slot in
 * the restored one, or may have been an admin only since. Otherwise zero.
 */
uint32_t removal_without_slot(const struct record *later, const struct record *restored);
/* Whether an admin has yet to close it again, for either kind. */
bool removal_is_pending(const struct record *record, const struct undone_removal *removal);
/* The slot that still has that way in, or NULL. */
const struct record_slot *removal_still_undone(const struct record *record,
                                               const struct undone_removal *removal);
