/* Finds the slot that a person's secret opens. */
#include "keymgmt/epochs.h"
#include "keymgmt/recovery.h"
#include "keymgmt/slot.h"

#include <ctype.h>
#include <string.h>

enum {
    /* Each passphrase slot costs a run of Argon2id, and the server says how many there are. */
    ATTEMPTS_MAX = 8
};

struct search {
    const struct record *record;
    const char *principal;
    struct keyring *found;
    const struct record_slot *damaged;
    bool gave_up;
};

static int open_slot(const struct record *record, const struct record_slot *slot,
                     const struct secret *guard, struct keyring **out)
{
    AUTO_SECRET struct secret *private_key = NULL;
    AUTO_SECRET struct secret *epoch_key = NULL;

    TRY(slot_unprotect(slot, record->summary.volume_id, guard, &private_key));
    TRY(slot_epoch_key(slot, record->summary.volume_id, private_key, &epoch_key));
    return keyring_from_epoch_key(record, epoch_key, out);
}

/* Goes round the slots twice: for the principal's own, then for the others. */
static int search_slots(struct search *search, enum slot_kind kind, const struct secret *guard)
{
    size_t count = search->record->slot_count;
    unsigned attempts = 0;

    for (size_t i = 0; i < 2 * count && !search->found; i++) {
        const struct record_slot *slot = &search->record->slots[i < count ? i : i - count];
        bool is_own = strcmp(slot->principal, search->principal) == 0;
        int result;

        if (slot->kind != kind || is_own != (i < count))
            continue;
        if (kind == SLOT_PASSPHRASE && attempts++ == ATTEMPTS_MAX) {
            search->gave_up = true;
            break;
        }
        result = open_slot(search->record, slot, guard, &search->found);
        if (result == -EBADMSG)
            search->damaged = slot;
        else if (result < 0 && result != -EKEYREJECTED && result != -EILSEQ)
            return result;
    }
    return 0;
}

static int explain_refusal(const struct search *search, struct span typed, bool is_recovery_key,
                           struct fault *fault)
{
    if (!is_recovery_key && recovery_resembles(typed))
        return FAIL(fault, FAULT_WRONG_KEY,
                    "the recovery key has a typing mistake: its checksum does not match; compare "
                    "its 8 groups of 6 characters with your copy");
    if (search->damaged)
        return FAIL(fault, FAULT_INTEGRITY,
                    "key slot '%s' of the volume record is damaged; use the volume's other "
                    "passphrase or recovery key, or restore " VOLUME_RECORD_NAME " from a backup",
                    search->damaged->name);
    if (is_recovery_key)
        return FAIL(fault, FAULT_WRONG_KEY,
                    "wrong recovery key: it is correctly typed, but belongs to another volume; "
                    "check the share's name");
    if (search->gave_up)
        return FAIL(fault, FAULT_WRONG_KEY,
                    "wrong passphrase for the %d key slots tried; connect as the user whose "
                    "passphrase it is, or give the recovery key",
                    ATTEMPTS_MAX);
    if (typed.size && (isblank(typed.data[0]) || isblank(typed.data[typed.size - 1])))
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

static int decode(struct span stored, struct record *record, struct fault *fault)
{
    int result = record_decode(stored, record);

    if (result == -EPROTONOSUPPORT)
        return FAIL(fault, FAULT_OTHER,
                    "the volume has a format or feature that this version lacks; upgrade rtnfs");
    if (result == -EBADMSG)
        return FAIL(fault, FAULT_INTEGRITY,
                    "the volume record is damaged or forged; restore " VOLUME_RECORD_NAME
                    " on the server from a backup");
    return result < 0 ? fail_locally(result, fault) : 0;
}

int keyring_unlock(struct span record, const char *principal, const struct secret *passphrase,
                   struct keyring **out, struct fault *fault)
{
    SCOPED(record_clear) struct record decoded = {0};
    AUTO_SECRET struct secret *recovery_key = NULL;
    struct search search = {.record = &decoded, .principal = principal ? principal : ""};
    int result;

    TRY(decode(record, &decoded, fault));
    result = recovery_parse(secret_span(passphrase), &recovery_key);
    if (result == 0)
        result = search_slots(&search, SLOT_RECOVERY, recovery_key);
    /* A passphrase may look like anything, another volume's recovery key included. */
    if (result == 0 || result == -EBADMSG)
        result = search_slots(&search, SLOT_PASSPHRASE, passphrase);
    if (result < 0)
        return fail_locally(result, fault);
    if (!search.found)
        return explain_refusal(&search, secret_span(passphrase), recovery_key != NULL, fault);
    *out = search.found;
    return 0;
}
