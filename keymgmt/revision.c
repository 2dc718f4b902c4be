#include "keymgmt/revision.h"

#include "common/text.h"
#include "format/digest.h"
#include "keymgmt/draft.h"
#include "keymgmt/peers.h"
#include "keymgmt/proof.h"
#include "keymgmt/signing.h"
#include "keymgmt/slot.h"

#include <string.h>
#include <time.h>

enum {
    /* Removing an admin makes a record longer, and must not fail for want of room. */
    ROOM_FOR_REMOVALS_BYTES = 32768
};

struct work {
    const struct access *access;
    const struct key_change *change;
    struct draft draft;
    struct revision *out;
    struct fault *fault;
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

static void witness(struct work *work, const struct record_slot *slot, bool is_added)
{
    work->out->witness = is_added ? WITNESS_ADDED : WITNESS_REMOVED;
    memcpy(work->out->witness_key, slot->public_key, PUBLIC_KEY_BYTES);
}

/* Puts a slot's private key under the change's credential. -EINVAL if that is of the wrong kind. */
static int protect(const struct work *work, struct record_slot *slot,
                   const struct secret *private_key)
{
    const struct credential *credential = work->change->credential;
    const struct secret *guard = slot->kind == SLOT_RECOVERY ? credential->keys : credential->text;

    if (credential->kind == CREDENTIAL_IDENTITIES || !guard)
        return -EINVAL;
    return slot_protect(slot, work->draft.record.summary.volume_id, private_key, guard);
}

/* Gives the slot a new key pair under the change's credential, and appends it. */
static int add_guarded(struct work *work, struct record_slot *slot, struct secret **private_key)
{
    *private_key = secret_random(KEY_BYTES);
    if (!*private_key)
        return -ENOMEM;
    TRY(protect(work, slot, *private_key));
    witness(work, slot, true);
    return draft_add(&work->draft, slot);
}

static int add(struct work *work)
{
    const struct key_change *change = work->change;
    const struct record *record = &work->draft.record;
    struct record_slot slot = {.kind = change->credential ? SLOT_PASSPHRASE : SLOT_IDENTITY,
                               .admin = change->admin,
                               .created = time(NULL)};
    AUTO_SECRET struct secret *private_key = NULL;
    const struct past_epoch *former;
    const struct record_slot *twin;
    int result;

    if (record_slot_named(record, change->name))
        return FAIL(work->fault, FAULT_OTHER,
                    "a key slot named '%s' already exists; remove it first, or give this one "
                    "another name and --user",
                    change->name);
    if (record->slot_count >= RECORD_SLOTS_MAX - 1)
        return -EMSGSIZE; /* the last is for a recovery key */
    TRY(text_format(slot.name, sizeof slot.name, "%s", change->name));
    TRY(text_format(slot.principal, sizeof slot.principal, "%s", change->principal));
    if (change->credential && change->maker && strcmp(change->maker, slot.principal) != 0)
        TRY(text_format(slot.maker, sizeof slot.maker, "%s", change->maker));
    if (change->credential)
        return add_guarded(work, &slot, &private_key);
    twin = record_slot_with(record, change->public_key);
    if (twin)
        return FAIL(work->fault, FAULT_OTHER,
                    "that public key already has the key slot '%s'; give each slot an identity of "
                    "its own",
                    twin->name);
    /* What it wrapped for others is authenticated by whose key it is. */
    former = record_former_slot(record, change->public_key);
    if (former && strcmp(former->principal, slot.principal) != 0)
        return FAIL(work->fault, FAULT_OTHER,
                    "that public key once belonged to %s; give this user a new identity",
                    former->principal);
    memcpy(slot.public_key, change->public_key, PUBLIC_KEY_BYTES);
    witness(work, &slot, true);
    result = draft_add(&work->draft, &slot);
    if (result == -EBADMSG)
        return FAIL(work->fault, FAULT_USAGE,
                    "the public key is malformed: no private key belongs to it; ask for it again");
    return result;
}

/* The recovery key may be lost, so it counts only while it is in use. */
static bool has_other_admin(const struct work *work, const struct record_slot *leaving)
{
    const struct record *record = &work->draft.record;

    for (size_t i = 0; i < record->slot_count; i++) {
        const struct record_slot *slot = &record->slots[i];

        if (slot != leaving && slot->admin &&
            (slot->kind != SLOT_RECOVERY || work->access->slot->kind == SLOT_RECOVERY))
            return true;
    }
    return false;
}

static bool has_other_slot(const struct record *record, const struct record_slot *slot)
{
    for (const struct record_slot *each = record->slots; each < record->slots + record->slot_count;
         each++)
        if (each != slot && each->kind != SLOT_RECOVERY &&
            strcmp(each->principal, slot->principal) == 0)
            return true;
    return false;
}

/* Someone who loses their last slot is leaving, and must keep no way in through another's. */
static int check_ways_in(const struct work *work, const struct record_slot *leaving)
{
    const struct record *record = &work->draft.record;

    if (leaving->kind == SLOT_RECOVERY || has_other_slot(record, leaving))
        return 0;
    for (const struct record_slot *slot = record->slots; slot < record->slots + record->slot_count;
         slot++) {
        if (slot->kind == SLOT_RECOVERY && strcmp(slot->principal, leaving->principal) == 0)
            return FAIL(
                work->fault, FAULT_OTHER,
                "%s was shown the recovery key, which would still let them in, so nothing "
                "was removed; first have another admin run 'rtnfs key recovery', or if they "
                "are staying, add their new slot",
                slot->principal);
        if (strcmp(slot->maker, leaving->principal) == 0)
            return FAIL(work->fault, FAULT_OTHER,
                        "%s chose the first passphrase of the key slot '%s', which would still let "
                        "them in, so nothing was removed; first %s",
                        slot->maker, slot->name,
                        slot->admin ? "have its user run 'rtnfs key passwd'"
                                    : "add a new slot for its user, and remove that one");
    }
    return 0;
}

static int remove_named(struct work *work)
{
    const char *name = work->change->name;
    struct record_slot *slot = record_slot_named(&work->draft.record, name);

    if (!slot)
        return FAIL(work->fault, FAULT_OTHER,
                    "the volume has no key slot named '%.300s'; see 'rtnfs key list'", name);
    if (!has_other_admin(work, slot))
        return FAIL(work->fault, FAULT_OTHER,
                    "'%s' is the last admin, and was not removed; add another first with 'rtnfs "
                    "key add --admin'",
                    name);
    TRY(check_ways_in(work, slot));
    witness(work, slot, false);
    return draft_remove(&work->draft, slot);
}

static struct record_slot *own_slot(struct work *work)
{
    return work->draft.record.slots + (work->access->slot - work->access->record.slots);
}

/* Only its holder can pass a slot's private key on. */
static int replace(struct work *work, struct record_slot *old, struct record_slot slot)
{
    AUTO_SECRET struct secret *private_key = NULL;
    bool is_own = old == own_slot(work);

    *slot.maker = '\0';
    TRY(draft_remove(&work->draft, old));
    TRY(add_guarded(work, &slot, &private_key));
    if (!is_own)
        return 0;
    return slot_bequeath(draft_last_epoch(&work->draft), work->draft.record.summary.volume_id,
                         work->access->private_key, private_key);
}

static int change_passphrase(struct work *work)
{
    struct record_slot *slot = own_slot(work);

    if (slot->kind != SLOT_PASSPHRASE)
        return FAIL(work->fault, FAULT_USAGE,
                    "key slot '%s' has no passphrase; to replace an identity, add the new one and "
                    "remove this one",
                    slot->name);
    if (work->change->kind == KEY_ROTATE)
        return replace(work, slot, *slot);
    return protect(work, slot, work->access->private_key);
}

static int reset(struct work *work)
{
    const struct record *record = &work->draft.record;
    struct record_slot *found = NULL;
    size_t count = 0;

    for (size_t i = 0; i < record->slot_count; i++) {
        if (record->slots[i].kind == SLOT_PASSPHRASE &&
            strcmp(record->slots[i].principal, work->change->principal) == 0) {
            found = &record->slots[i];
            count++;
        }
    }
    if (count != 1)
        return FAIL(work->fault, FAULT_OTHER,
                    "%s has %zu passphrase slots, not one; use 'rtnfs key add' and 'rtnfs key "
                    "remove' with the recovery key",
                    work->change->principal, count);
    return replace(work, found, *found);
}

/* Whether its user has lost a slot for good, and with it the other way into their sealed ranges. */
static bool may_be_last_way_in(const struct record *record, const struct record_slot *recovery)
{
    for (size_t i = 0; i + 1 < record->summary.epoch; i++) {
        const struct past_epoch *past = &record->past[i];

        if (!past->has_heir && strcmp(past->principal, recovery->principal) == 0 &&
            strcmp(past->name, RECOVERY_SLOT_NAME) != 0)
            return true;
    }
    return false;
}

static int replace_recovery_key(struct work *work)
{
    struct record_slot *old = record_slot_named(&work->draft.record, RECOVERY_SLOT_NAME);
    struct record_slot slot = {
        .name = RECOVERY_SLOT_NAME, .kind = SLOT_RECOVERY, .admin = true, .created = time(NULL)};
    AUTO_SECRET struct secret *private_key = NULL;

    if (old && old != own_slot(work) && !work->change->discard_sealed &&
        may_be_last_way_in(&work->draft.record, old))
        return FAIL(work->fault, FAULT_OTHER,
                    "the old recovery key may be the only one that opens sealed ranges of %s; run "
                    "this with the old recovery key, which passes them on, or give them up with "
                    "--discard-sealed",
                    old->principal);
    TRY(text_format(slot.principal, sizeof slot.principal, "%s", work->change->principal));
    return old ? replace(work, old, slot) : add_guarded(work, &slot, &private_key);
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

static int revise(struct work *work)
{
    static int (*const edits[])(struct work *) = {
        [KEY_ADD] = add,
        [KEY_REMOVE] = remove_named,
        [KEY_PASSPHRASE] = change_passphrase,
        [KEY_ROTATE] = change_passphrase,
        [KEY_RESET] = reset,
        [KEY_RECOVERY] = replace_recovery_key,
        [KEY_RETIRE] = retire,
    };
    struct span stored = span_of(work->access->stored, work->access->stored_size);
    enum key_change_kind kind = work->change->kind;
    struct draft *draft = &work->draft;
    struct revision *out = work->out;

    if (!work->access->slot->admin && kind != KEY_PASSPHRASE)
        return refuse_non_admin(work->access->slot->name, work->fault);
    TRY(digest_of(stored, out->replaces));
    TRY(draft_open(work->access, draft));
    TRY(edits[kind](work));
    out->needs_proof = !draft->admin_key;
    if (!draft->admin_key)
        return signing_keep(&draft->record, stored, &out->record, &out->size);
    draft->record.summary.serial++;
    TRY(signing_write(&draft->record, draft->admin_key, &out->record, &out->size));
    return kind == KEY_ADD && out->size > RECORD_BYTES_MAX - ROOM_FOR_REMOVALS_BYTES ? -EMSGSIZE
                                                                                     : 0;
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
    struct work work = {.access = keyring->access, .change = change, .out = out, .fault = fault};
    int result;

    *out = (struct revision){0};
    if (keyring_check(keyring) < 0)
        return refuse_closed(fault);
    result = revise(&work);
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
    return (record_slot_with(&decoded, revision->witness_key) != NULL) ==
           (revision->witness == WITNESS_ADDED);
}
