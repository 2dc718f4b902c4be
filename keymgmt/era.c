#include "keymgmt/era.h"

#include "keymgmt/proof.h"
#include "keymgmt/roles.h"

#include <string.h>

#define ERA_LABEL "rtnfs era"

struct record_mark record_mark_of(const struct record_summary *summary)
{
    struct record_mark mark = {summary->serial, summary->epoch, summary->min_epoch,
                               .admins = summary->admins};

    memcpy(mark.admin_key, summary->admin_key, PUBLIC_KEY_BYTES);
    memcpy(mark.digest, summary->digest, DIGEST_BYTES);
    return mark;
}

bool record_mark_is(const struct record_mark *mark, const struct record_summary *summary)
{
    return mark->serial == summary->serial && mark->epoch == summary->epoch &&
           mark->min_epoch == summary->min_epoch && mark->admins == summary->admins &&
           memcmp(mark->admin_key, summary->admin_key, PUBLIC_KEY_BYTES) == 0 &&
           memcmp(mark->digest, summary->digest, DIGEST_BYTES) == 0;
}

bool record_follows_mark(const struct record *record, const struct record_mark *mark)
{
    struct record_summary earlier = record->summary;

    earlier.serial = mark->serial;
    earlier.epoch = mark->epoch;
    earlier.min_epoch = mark->min_epoch;
    earlier.admins = mark->admins;
    memcpy(earlier.admin_key, mark->admin_key, PUBLIC_KEY_BYTES);
    memcpy(earlier.digest, mark->digest, DIGEST_BYTES);
    return record_has_admin(record, mark->admins, mark->admin_key) &&
           record_descends(record, &earlier);
}

void era_encode(const struct era *era, struct writer *out)
{
    writer_u64(out, era->start);
    writer_u64(out, era->restore_start);
    writer_u64(out, era->time);
    record_mark_encode(out, &era->record);
    writer_copy(out, era->former_key, sizeof era->former_key);
}

void era_encode_message(const struct era *era, const uint8_t *volume_id, struct writer *out)
{
    writer_copy(out, ERA_LABEL, sizeof ERA_LABEL);
    writer_copy(out, volume_id, VOLUME_ID_BYTES);
    era_encode(era, out);
}

int era_decode(const struct published_index *index, struct era *out)
{
    uint8_t bytes[ERA_MESSAGE_BYTES];
    struct writer message = writer_of(bytes, sizeof bytes);
    struct reader in = reader_of(index->era);
    struct span signatures;

    *out = (struct era){0};
    if (!index->era.size)
        return 0;
    TRY(reader_u64(&in, &out->start));
    TRY(reader_u64(&in, &out->restore_start));
    TRY(reader_u64(&in, &out->time));
    TRY(record_mark_decode(&in, &out->record));
    TRY(reader_copy(&in, out->former_key, sizeof out->former_key));
    TRY(reader_span(&in, (size_t)2 * SIGNATURE_BYTES, &signatures));
    TRY(reader_end(&in));
    if (out->start != index->era_start || out->restore_start > out->start)
        return -EBADMSG;
    era_encode_message(out, index->volume_id, &message);
    TRY(ed25519_check(out->record.admin_key, writer_span(&message), signatures.data));
    return ed25519_check(out->former_key, writer_span(&message), signatures.data + SIGNATURE_BYTES);
}

bool era_is_vouched_for(const struct era *era, const struct record *held,
                        const struct record *current)
{
    const struct record_summary *known = &held->summary;

    return memcmp(era->former_key, known->admin_key, PUBLIC_KEY_BYTES) == 0 ||
           (era->record.admins >= known->admins &&
            record_has_admin(current, known->admins, known->admin_key));
}

/* A key that its own holder has replaced is no removal, unless it was an invitation's. */
bool removal_is_undone(const struct record *later, const struct record_slot *slot, uint64_t now)
{
    const struct record_slot *since = record_slot_holding(later, slot->public_key);

    if (!slot_has_key(slot))
        return false;
    if (!since)
        return record_slot_with(later, slot->public_key) ||
               record_former_slot(later, slot->public_key);
    if (slot_is_unused_invitation(slot) && !slot_is_unused_invitation(since))
        return true;
    return !slot_has_key(since) || (slot_end(since) <= now && slot_end(slot) > now);
}

uint32_t removal_without_slot(const struct record *later, const struct record *restored)
{
    const bool has_other_admins =
        !record_has_admin(restored, later->summary.admins, later->summary.admin_key);
    uint32_t parting = 1;

    while (parting < later->summary.epoch && parting < restored->summary.epoch &&
           memcmp(later->past[parting - 1].key, restored->past[parting - 1].key,
                  WRAPPED_KEY_BYTES) == 0)
        parting++;
    for (uint32_t epoch = parting; epoch < later->summary.epoch; epoch++) {
        const struct past_epoch *past = &later->past[epoch - 1];
        const struct record_slot *slot = record_slot_holding(restored, past->public_key);
        const struct past_epoch *left = record_former_slot(restored, past->public_key);
        const bool has_left_since = left && left - restored->past + 1 >= parting;

        if (past->ending == ENDING_RENEWED ||
            (past->ending != ENDING_INHERITED &&
             (slot ? has_other_admins && !slot->admin : !has_left_since)))
            return parting;
    }
    return 0;
}

bool removal_is_pending(const struct record *record, const struct undone_removal *removal)
{
    if (!bytes_are_zero(removal->public_key, PUBLIC_KEY_BYTES))
        return removal_still_undone(record, removal);
    for (uint32_t epoch = removal->epoch; epoch && epoch < record->summary.epoch; epoch++)
        if (record->past[epoch - 1].ending == ENDING_RENEWED)
            return false;
    return removal->epoch && removal->epoch <= record->summary.epoch;
}

/* Its holder cannot get round that by replacing the key. An admin can let it in again. */
const struct record_slot *removal_still_undone(const struct record *record,
                                               const struct undone_removal *removal)
{
    const struct record_slot *slot = record_slot_holding(record, removal->public_key);
    const uint8_t *key = removal->public_key;

    for (uint32_t epoch = removal->epoch; epoch && epoch < record->summary.epoch; epoch++) {
        const struct past_epoch *past = &record->past[epoch - 1];

        if (memcmp(past->public_key, key, PUBLIC_KEY_BYTES) != 0)
            continue;
        if (past->ending != ENDING_INHERITED)
            return NULL;
        key = past->heir;
    }
    return slot && slot_has_key(slot) ? slot : NULL;
}
