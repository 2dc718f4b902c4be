/* Finds the slot that a person's secret opens. */
#include "keymgmt/curve.h"
#include "keymgmt/ring.h"
#include "keymgmt/roles.h"
#include "keymgmt/slot.h"

#include <ctype.h>
#include <string.h>

enum {
    /*
     * Each passphrase slot costs a run of Argon2id, and the server says how many there are. With
     * no principal to go by, a stored copy is being rescued, and any slot may be the one.
     */
    ATTEMPTS_MAX = 8
};

struct search {
    struct access *access;
    const char *principal;
    const struct record_slot *damaged;
    const struct record_slot *keyless; /* the secret is this slot's, which gets no keys */
    bool gave_up;
};

static int open_slot(struct search *search, const struct record_slot *slot,
                     const struct secret *guard)
{
    AUTO_SECRET struct secret *private_key = NULL;

    TRY(slot_unprotect(slot, search->access->record.summary.volume_id, guard, &private_key));
    if (!slot_has_key(slot))
        search->keyless = slot;
    return access_open(search->access, private_key);
}

/* Goes round the slots twice: for the principal's own, then for the others. */
static int search_slots(struct search *search, enum slot_kind kind, const struct secret *guard)
{
    const struct record *record = &search->access->record;
    size_t count = record->slot_count;
    unsigned attempts = 0;

    for (size_t i = 0; i < 2 * count && !search->access->slot; i++) {
        const struct record_slot *slot = &record->slots[i < count ? i : i - count];
        bool is_own = strcmp(slot->principal, search->principal) == 0;
        int result;

        if (slot->kind != kind || is_own != (i < count))
            continue;
        if (kind == SLOT_PASSPHRASE && *search->principal && attempts++ == ATTEMPTS_MAX) {
            search->gave_up = true;
            break;
        }
        result = open_slot(search, slot, guard);
        if (result == -EBADMSG)
            search->damaged = slot;
        else if (result < 0 && result != -EKEYREJECTED && result != -EILSEQ)
            return result;
    }
    return 0;
}

/* By name, or else by principal. */
static bool find_former(const struct record *record, const char *name, const char *principal)
{
    for (size_t i = 0; i + 1 < record->summary.epoch; i++)
        if (name ? strcmp(record->past[i].name, name) == 0
                 : strcmp(record->past[i].principal, principal) == 0)
            return true;
    return false;
}

static bool was_removed(const struct record *record, const char *principal)
{
    for (size_t i = 0; i < record->slot_count; i++)
        if (record->slots[i].kind != SLOT_RECOVERY &&
            strcmp(record->slots[i].principal, principal) == 0)
            return false;
    return find_former(record, NULL, principal);
}

static bool has_outer_space(struct span text)
{
    return text.size && (isblank(text.data[0]) || isblank(text.data[text.size - 1]));
}

static int refuse_keyless(const struct record_slot *slot, struct fault *fault)
{
    if (slot->has_ended)
        return FAIL(fault, FAULT_DENIED,
                    "the key slot '%s' has ended; ask an admin to extend it with 'rtnfs key role'",
                    slot->name);
    return FAIL(fault, FAULT_DENIED,
                "the key slot '%s' is a mirror's, which has no key to the volume; ask an admin "
                "for another role",
                slot->name);
}

static int explain_refusal(const struct search *search, const struct credential *credential,
                           struct fault *fault)
{
    const struct record *record = &search->access->record;
    const bool is_recovery_key = credential->kind == CREDENTIAL_RECOVERY_KEY;

    if (search->keyless)
        return refuse_keyless(search->keyless, fault);
    if (credential->mistake.kind != FAULT_NONE)
        return FAIL(fault, credential->mistake.kind, "%s", credential->mistake.text);
    if (search->damaged)
        return FAIL(fault, FAULT_INTEGRITY,
                    "key slot '%s' of the volume record is damaged; use the volume's other "
                    "passphrase or recovery key, or restore " VOLUME_RECORD_NAME " from a backup",
                    search->damaged->name);
    if (is_recovery_key && find_former(record, RECOVERY_SLOT_NAME, NULL))
        return FAIL(fault, FAULT_WRONG_KEY,
                    "wrong recovery key: it is correctly typed, but has been replaced or belongs "
                    "to another volume; use the latest one");
    if (is_recovery_key)
        return FAIL(fault, FAULT_WRONG_KEY,
                    "wrong recovery key: it is correctly typed, but belongs to another volume; "
                    "check the share's name");
    if (was_removed(record, search->principal))
        return FAIL(fault, FAULT_WRONG_KEY,
                    "wrong passphrase: the key slot of %s was removed from this volume; ask an "
                    "admin to add you again",
                    search->principal);
    if (search->gave_up)
        return FAIL(fault, FAULT_WRONG_KEY,
                    "wrong passphrase for the %d key slots tried; connect as the user whose "
                    "passphrase it is, or give the recovery key",
                    ATTEMPTS_MAX);
    if (has_outer_space(secret_span(credential->text)))
        return FAIL(fault, FAULT_WRONG_KEY,
                    "wrong passphrase; it starts or ends with a space, which counts, so remove "
                    "that if it is a slip");
    return FAIL(fault, FAULT_WRONG_KEY, "wrong passphrase; try again, or give the recovery key");
}

static int fail_locally(int error, struct fault *fault)
{
    return FAIL(fault, FAULT_OTHER, "cannot unlock the volume: %s; free some memory and try again",
                strerror(-error));
}

int record_explain(int result, struct fault *fault)
{
    if (result == -EPROTONOSUPPORT)
        return FAIL(fault, FAULT_OTHER,
                    "the volume has a format or feature that this version lacks; upgrade rtnfs");
    if (result == -EBADMSG)
        return FAIL(fault, FAULT_INTEGRITY,
                    "the volume record is damaged or forged; restore " VOLUME_RECORD_NAME
                    " on the server from a backup");
    return result < 0 ? fail_locally(result, fault) : 0;
}

static int refuse_identity(const struct record *record, const struct secret *private_key,
                           const char *recipient, struct fault *fault)
{
    uint8_t public_key[PUBLIC_KEY_BYTES];
    const struct past_epoch *past;

    TRY(record_explain(x25519_public(private_key, public_key), fault));
    const struct record_slot *slot =
        record_slot_with(record, public_key) ?: record_slot_inherited_by(record, public_key);

    if (slot)
        return refuse_keyless(slot, fault);
    past = record_former_slot(record, public_key);
    if (past)
        return FAIL(fault, FAULT_WRONG_KEY,
                    "this identity has no key slot: its slot '%s' was removed from the volume; ask "
                    "an admin to add you again",
                    past->name);
    return FAIL(fault, FAULT_WRONG_KEY,
                "this identity has no key slot in the volume; ask an admin to run 'rtnfs key add' "
                "with --recipient %s",
                recipient);
}

/* From the last to the first, which a refusal then names. */
static int open_with_identity(struct access *access, const struct credential *credential,
                              struct fault *fault)
{
    AUTO_SECRET struct secret *key = secret_new(KEY_BYTES);
    const struct span keys = secret_span(credential->keys);

    if (!key)
        return fail_locally(-ENOMEM, fault);
    for (size_t end = keys.size; end > 0; end -= KEY_BYTES) {
        int result;

        memcpy(secret_bytes(key), keys.data + end - KEY_BYTES, KEY_BYTES);
        result = access_open(access, key);
        if (result != -EKEYREJECTED)
            return record_explain(result, fault);
    }
    return refuse_identity(&access->record, key, credential->recipient, fault);
}

static int open_access(struct access *access, const char *principal,
                       const struct credential *credential, struct fault *fault)
{
    struct search search = {.access = access, .principal = principal ? principal : ""};
    int result = 0;

    if (credential->kind == CREDENTIAL_IDENTITIES)
        return open_with_identity(access, credential, fault);
    if (credential->kind == CREDENTIAL_RECOVERY_KEY)
        result = search_slots(&search, SLOT_RECOVERY, credential->keys);
    /* A passphrase may look like another volume's recovery key. */
    if (result == 0 && credential->text)
        result = search_slots(&search, SLOT_PASSPHRASE, credential->text);
    if (result < 0)
        return fail_locally(result, fault);
    return access->slot ? 0 : explain_refusal(&search, credential, fault);
}

int keyring_unlock(struct span record, const char *principal, const struct credential *credential,
                   struct keyring **out, struct fault *fault)
{
    SCRUB_DEEP_STACK;
    AUTO(access_free) struct access *access = NULL;

    TRY(record_explain(access_new(record, &access), fault));
    TRY(open_access(access, principal, credential, fault));
    return record_explain(ring_new(&access, out), fault);
}

static int reopen(int (*take)(struct keyring *, struct access **), struct keyring *keyring,
                  struct span record, const char *principal, const struct credential *credential,
                  struct fault *fault)
{
    SCRUB_DEEP_STACK;
    AUTO(access_free) struct access *access = NULL;

    TRY(record_explain(access_new(record, &access), fault));
    TRY(open_access(access, principal, credential, fault));
    const int result = take(keyring, &access);

    if (result == -EKEYREJECTED)
        return FAIL(fault, FAULT_WRONG_KEY,
                    "the mount is locked, or has another key slot; run 'rtnfs unlock'");
    if (result < 0)
        return FAIL(fault, FAULT_INTEGRITY,
                    "the server's volume record does not follow from the one that is mounted; ask "
                    "its administrator whether the volume was replaced or restored");
    return 0;
}

int keyring_reopen(struct keyring *keyring, struct span record, const char *principal,
                   const struct credential *credential, struct fault *fault)
{
    return reopen(ring_reopen, keyring, record, principal, credential, fault);
}

int keyring_renew(struct keyring *keyring, struct span record, const char *principal,
                  const struct credential *credential, struct fault *fault)
{
    return reopen(ring_renew, keyring, record, principal, credential, fault);
}
