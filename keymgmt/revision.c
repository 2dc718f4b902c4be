#include "keymgmt/revision.h"

#include "format/digest.h"
#include "keymgmt/curve.h"
#include "keymgmt/peers.h"
#include "keymgmt/proof.h"
#include "keymgmt/revise/work.h"
#include "keymgmt/roles.h"
#include "keymgmt/signing.h"
#include "keymgmt/slot.h"
#include "keymgmt/slot_format.h"

#include <string.h>
#include <time.h>

enum {
    /* Removing an admin makes a record longer, and must not fail for want of room. */
    ROOM_FOR_REMOVALS_BYTES = 32768
};

static int refuse_non_admin(const char *name, struct fault *fault)
{
    return FAIL(fault, FAULT_DENIED,
                "key slot '%s' is not an admin's, so nothing was changed; ask one of the admins "
                "that 'rtnfs key list' shows",
                name);
}

static int refuse_closed(struct fault *fault)
{
    return FAIL(fault, FAULT_WRONG_KEY,
                "your key slot is locked, or was just removed or replaced; try again with a key "
                "that still opens the volume");
}

int revision_require_admin(const struct keyring *keyring, struct fault *fault)
{
    struct peer own;

    if (keyring_own_peer(keyring, &own) < 0)
        return refuse_closed(fault);
    return own.admin ? 0 : refuse_non_admin(own.name, fault);
}

static int check_room(const struct work *work)
{
    if (!record_is_crowded(&work->access->record))
        return 0;
    return FAIL(work->fault, FAULT_OTHER,
                "the volume record is nearly full, so only admins add keys to it; have one run "
                "'rtnfs key add --recipient', or make another volume");
}

struct record_slot *work_own_slot(const struct work *work)
{
    return record_slot_named(&work->draft.record, work->access->slot->name);
}

void work_witness(struct work *work, const uint8_t *public_key, bool is_added)
{
    work->out->witness = is_added ? WITNESS_ADDED : WITNESS_REMOVED;
    memcpy(work->out->witness_key, public_key, PUBLIC_KEY_BYTES);
}

int work_amend(struct work *work, struct amendment amendment)
{
    const struct record *record = &work->access->record;

    amendment.signer = work->access->slot - record->slots;
    amendment.head = work->draft.record.summary.head;
    const char *objection = amendment_objection(record, &amendment);

    if (objection)
        return FAIL(work->fault, FAULT_DENIED, "%s", objection);
    work->amendment = amendment;
    return 0;
}

static int retire(struct work *work)
{
    struct record_summary *summary = &work->draft.record.summary;

    if (work->change->min_epoch > summary->epoch)
        return -EINVAL;
    if (work->change->min_epoch > summary->min_epoch)
        summary->min_epoch = work->change->min_epoch;
    return 0;
}

static int renew(struct work *work)
{
    return draft_end_epoch(&work->draft, &(struct record_slot){.admin = true}, ENDING_RENEWED);
}

static int edit(struct work *work)
{
    static int (*const edits[])(struct work *) = {
        [KEY_ADD] = revise_add,
        [KEY_INVITE] = revise_add,
        [KEY_REMOVE] = revise_remove,
        [KEY_ROLE] = revise_role,
        [KEY_ADOPT] = revise_adopt,
        [KEY_PASSPHRASE] = revise_passphrase,
        [KEY_ROTATE] = revise_passphrase,
        [KEY_JOIN] = revise_join,
        [KEY_RESET] = revise_reset,
        [KEY_RECOVERY] = revise_recovery_key,
        [KEY_RETIRE] = retire,
        [KEY_REPLACE_ALL] = renew,
    };

    return work->change->kind == KEY_TEND ? 0 : edits[work->change->kind](work);
}

static int revise_as_admin(struct work *work)
{
    const enum key_change_kind kind = work->change->kind;
    struct revision *out = work->out;
    const int has_tended = revise_tend(work);

    if (has_tended < 0 || (!has_tended && kind == KEY_TEND))
        return has_tended;
    if (kind == KEY_INVITE)
        TRY(check_room(work)); /* or joining would be refused */
    TRY(edit(work));
    TRY(draft_sign(&work->draft, &out->record, &out->size));
    if (kind != KEY_ADD && kind != KEY_INVITE && kind != KEY_ADOPT)
        return 0;
    return out->size > RECORD_BYTES_MAX - ROOM_FOR_REMOVALS_BYTES ? -EMSGSIZE : 0;
}

static int check_right(const struct work *work)
{
    const struct access *access = work->access;
    const enum key_change_kind kind = work->change->kind;
    const bool is_for_guests = kind == KEY_ADD || kind == KEY_INVITE || kind == KEY_REMOVE;
    uint8_t public_key[PUBLIC_KEY_BYTES];

    if (kind == KEY_JOIN)
        return 0;
    if (is_for_guests ? !access->slot->may_invite : kind != KEY_PASSPHRASE && kind != KEY_ROTATE)
        return refuse_non_admin(access->slot->name, work->fault);
    TRY(x25519_public(access->private_key, public_key));
    if (memcmp(public_key, slot_newest_key(access->slot), PUBLIC_KEY_BYTES) != 0)
        return refuse_closed(work->fault);
    return 0;
}

static int revise_alone(struct work *work)
{
    const struct access *access = work->access;
    const uint8_t *volume_id = access->record.summary.volume_id;
    AUTO_SECRET struct secret *signing_key = NULL;
    struct revision *out = work->out;

    TRY(check_right(work));
    if (work->change->kind != KEY_PASSPHRASE && work->change->kind != KEY_REMOVE)
        TRY(check_room(work));
    TRY(edit(work));
    out->needs_proof = !work->amendment.kind;
    if (out->needs_proof)
        return signing_keep(&work->draft.record, &out->record, &out->size);
    TRY(access->slot->heir.state == HEIR_SIGNED
            ? heir_signing_key(volume_id, access->private_key, &signing_key)
            : slot_signing_key(access->slot, volume_id, access->slot_key, &signing_key));
    return signing_amend(&work->draft.record, &work->amendment, signing_key, &out->record,
                         &out->size);
}

void revision_note_head(const struct keyring *keyring, struct ledger_head head)
{
    WITH_LOCK(&ring_of(keyring)->slow_lock);

    ring_of(keyring)->head = head;
}

static int revise(struct work *work, struct ledger_head head)
{
    TRY(digest_of(span_of(work->access->stored, work->access->stored_size), work->out->replaces));
    TRY(draft_open(work->access, &work->draft));
    if (head.position)
        work->draft.record.summary.head = head;
    return work->draft.admin_key ? revise_as_admin(work) : revise_alone(work);
}

bool revision_is_due(const struct keyring *keyring)
{
    WITH_LOCK(&ring_of(keyring)->slow_lock);
    const struct record *record = &keyring->access->record;
    const uint64_t now = time(NULL);

    if (keyring_check(keyring) < 0 || !keyring->access->slot->admin)
        return false;
    for (const struct record_slot *slot = record->slots; slot < record->slots + record->slot_count;
         slot++)
        if (slot->heir.state ||
            (slot_end(slot) <= now && (slot_has_key(slot) || slot_is_unused_invitation(slot))))
            return true;
    return record->amendment_count;
}

static int explain(int result, struct fault *fault)
{
    if (result == 0 || result == -ECANCELED)
        return result;
    if (result == -EMSGSIZE)
        return FAIL(fault, FAULT_OTHER,
                    "the volume record is full: it holds %d key slots and %d bytes; remove slots "
                    "that are not used, or make another volume",
                    RECORD_SLOTS_MAX - 1, RECORD_BYTES_MAX);
    if (result == -EOVERFLOW)
        return FAIL(fault, FAULT_OTHER,
                    "the volume has used up its %d key epochs or its %d admin keys; copy the files "
                    "to a new volume",
                    RECORD_EPOCHS_MAX, RECORD_ADMINS_MAX);
    return FAIL(fault, FAULT_OTHER, "cannot make the new volume record: %s; nothing was changed",
                strerror(-result));
}

int revision_make(const struct keyring *keyring, const struct key_change *change,
                  struct revision *out, struct fault *fault)
{
    SCRUB_DEEP_STACK;
    WITH_LOCK(&ring_of(keyring)->slow_lock);
    struct work work = {
        .access = keyring->access, .change = change, .now = time(NULL), .out = out, .fault = fault};
    int result;

    *out = (struct revision){0};
    if (keyring_check(keyring) < 0)
        return refuse_closed(fault);
    result = revise(&work, keyring->head);
    draft_clear(&work.draft);
    return explain(result, fault);
}

int revision_prove(const struct keyring *keyring, const struct revision *revision,
                   const uint8_t challenge[PUBLIC_KEY_BYTES], uint8_t out[DIGEST_BYTES])
{
    SCRUB_DEEP_STACK;
    WITH_LOCK(&ring_of(keyring)->slow_lock);

    TRY(keyring_check(keyring));
    return proof_of(secret_span(keyring->access->private_key), challenge, revision->replaces,
                    span_of(revision->record, revision->size), out);
}

void revision_clear(struct revision *revision)
{
    free(revision->record);
    *revision = (struct revision){0};
}

bool revision_shows_in(const struct revision *revision, struct span record)
{
    SCOPED(record_clear) struct record decoded = {0};

    if (span_equal(record, span_of(revision->record, revision->size)))
        return true;
    if (revision->witness == WITNESS_NONE || record_decode(record, &decoded) < 0)
        return false;
    return (record_slot_with(&decoded, revision->witness_key) ||
            record_slot_inherited_by(&decoded, revision->witness_key)) ==
           (revision->witness == WITNESS_ADDED);
}
