#include "ganesha-fsal/replace.h"

#include "common/files.h"
#include "format/digest.h"
#include "ganesha-fsal/epochs.h"
#include "ganesha-fsal/header_scan.h"
#include "ganesha-fsal/journal/journal.h"
#include "ganesha-fsal/lease/holders.h"
#include "ganesha-fsal/published/publication.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/rights/adoption.h"
#include "ganesha-fsal/rights/last_writer.h"
#include "ganesha-fsal/rights/role.h"
#include "ganesha-fsal/snapshot/orders.h"
#include "ganesha-fsal/transaction/transaction.h"
#include "ganesha-fsal/whole_file.h"
#include "keymgmt/proof.h"
#include "keymgmt/roles.h"
#include "keymgmt/slot_format.h"

struct replacement {
    struct handle *directory; /* borrowed */
    struct span expected;
    struct span challenge; /* these two are empty unless the request has a proof */
    struct span proof;
    struct span bytes;
    struct record record;

    struct handle *old_file;
    uint8_t *old_bytes;
    struct record old;

    struct whole_file file;
};

static void replacement_clear(struct replacement *work)
{
    whole_file_clear(&work->file);
    handle_release(work->old_file);
    record_clear(&work->record);
    record_clear(&work->old);
    gsh_free(work->old_bytes);
}

/* A key pair that lasts as long as the process. */
static struct {
    uint8_t private_key[PUBLIC_KEY_BYTES];
    uint8_t public_key[PUBLIC_KEY_BYTES];
    int result;
} challenger;

static void make_challenger(void)
{
    challenger.result = random_fill(challenger.private_key, PUBLIC_KEY_BYTES)
                            ?: x25519_bare_public(span_of(challenger.private_key, PUBLIC_KEY_BYTES),
                                                  challenger.public_key);
}

int replace_challenge(uint8_t *out)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, make_challenger);
    memcpy(out, challenger.public_key, PUBLIC_KEY_BYTES);
    return challenger.result;
}

static int check_proof(const struct replacement *work, const struct record_slot *slot)
{
    uint8_t challenge[PUBLIC_KEY_BYTES];
    uint8_t proof[DIGEST_BYTES];

    if (!work->proof.size)
        return -EPERM;
    TRY(replace_challenge(challenge));
    if (!span_equal(work->challenge, span_of(challenge, sizeof challenge)))
        return -ECONFLICT; /* the server has restarted since it was asked */
    TRY(proof_of(span_of(challenger.private_key, PUBLIC_KEY_BYTES), slot_newest_key(slot),
                 work->expected.data, work->bytes, proof));
    return digest_equal(proof, work->proof.data, DIGEST_BYTES) ? 0 : -EPERM;
}

static int check_directory(struct handle *directory)
{
    struct facts facts;

    TRY(reserved_check_volume(directory));
    TRY(below_facts(directory, &facts));
    return role_access(directory, &facts, FSAL_X_OK);
}

static int read_old(struct replacement *work, struct span *out)
{
    uint8_t digest[DIGEST_BYTES];
    size_t size = RECORD_BYTES_MAX;

    handle_release(TAKE(work->old_file));
    int result = below_read_file(work->directory, VOLUME_RECORD_NAME, &work->old_file,
                                 work->old_bytes, &size);
    if (result < 0)
        return result == -ESTALE ? -ECONFLICT : result;
    *out = span_of(work->old_bytes, size);
    TRY(digest_of(*out, digest));
    return span_equal(work->expected, span_of(digest, sizeof digest)) ? 0 : -ECONFLICT;
}

static bool keeps_protected_key(const struct replacement *work, size_t slot)
{
    return span_equal(slot_protected_key(&work->old.slots[slot]),
                      slot_protected_key(&work->record.slots[slot]));
}

/*
 * Both have the same slots. A recovery key changes only with its slot. A ticket is not enough, or a
 * stolen profile could spoil its user's only key.
 */
static int check_protected_keys(const struct replacement *work, const char *principal)
{
    for (size_t i = 0; i < work->old.slot_count; i++) {
        const struct record_slot *slot = &work->old.slots[i];

        if (keeps_protected_key(work, i))
            continue;
        if (slot->kind != SLOT_PASSPHRASE || strcmp(slot->principal, principal) != 0)
            return -EPERM;
        TRY(check_proof(work, slot));
    }
    return 0;
}

/* The new record is the old one and one amendment, whose signature proves the key. */
static int check_amendment(const struct replacement *work, const char *principal)
{
    const size_t signer = work->record.last_signer;
    const struct record_slot *slot = &work->old.slots[signer];

    if (strcmp(slot->principal, principal) != 0 || slot_end(slot) <= (uint64_t)time(NULL) ||
        (record_is_crowded(&work->old) && !work->record.ends_in_dismissal))
        return -EPERM;
    for (size_t i = 0; i < work->old.slot_count; i++)
        if (i != signer && !keeps_protected_key(work, i))
            return -EPERM;
    /* With a false head even a reader could have every mount refuse the published ledger. */
    const struct ledger_head head = work->record.summary.head;
    const struct ledger_head old = work->old.summary.head;

    return head.position == old.position && head.machine == old.machine && head.epoch == old.epoch
               ? 0
               : publication_check_head(work->directory, head);
}

/* A signature leaves the protected keys out, but a record is not public until it is stored. */
static int check_succession(struct replacement *work, const char *principal)
{
    const struct record_summary *old = &work->old.summary;
    const struct record_summary *new = &work->record.summary;
    struct span stored;

    TRY(read_old(work, &stored));
    if (record_decode(stored, &work->old) < 0)
        return -EIO;
    int result = record_decode(work->bytes, &work->record);
    if (result < 0)
        return result == -EPROTONOSUPPORT ? -ENOTSUP : -EINVAL;
    if (!record_descends(&work->record, old))
        return -EINVAL;
    if (new->serial == old->serial)
        return check_protected_keys(work, principal);
    if (new->serial != old->serial + 1)
        return -EINVAL;
    if (work->record.amendment_count)
        return check_amendment(work, principal);
    if (members_would_linger(work->directory->volume, &work->old, &work->record))
        return -ENOTEMPTY;
    if (new->min_epoch <= old->min_epoch)
        return 0;
    /* In this order, since what is replaced behind the scan has been saved by then. */
    return header_scan_check_epochs(work->directory, new)
               ?: orders_check_epoch(new->volume_id, new->min_epoch);
}

static int rename_into_place(void *argument)
{
    struct replacement *work = argument;

    return whole_file_install(&work->file, work->directory, VOLUME_RECORD_NAME);
}

/* LOOKUP waits for the directory's lock, so no client sees a record that a crash could undo. */
static int install(struct replacement *work)
{
    SCOPED(lock_set_release) struct lock_set lock = {0};
    struct span stored;

    lock_set_add(&lock, handle_key(work->directory));
    lock_set_take(&lock, LOCK_ALONE);
    TRY(read_old(work, &stored));

    WITH_GATE(journal_gate(journal_current()));
    return epochs_advance(work->record.summary.volume_id, work->record.summary.epoch,
                          rename_into_place, work);
}

static int decode_request(struct span value, struct replacement *out)
{
    struct reader in = reader_of(value);

    TRY(reader_span(&in, DIGEST_BYTES, &out->expected));
    if (in.rest.size) {
        TRY(reader_span(&in, PUBLIC_KEY_BYTES, &out->challenge));
        TRY(reader_span(&in, DIGEST_BYTES, &out->proof));
    }
    return reader_end(&in);
}

int replace_record(struct handle *directory, struct span value)
{
    struct transaction *transaction;
    struct request *request;
    struct members *members;

    TRY(request_current(&request));
    TRY(transaction_current(&transaction));
    transaction->committed = true;
    if (transaction->object_count || transaction->created)
        return -EINVAL;
    TRY(check_directory(directory));
    TRY(journal_check(journal_current()));

    SCOPED(replacement_clear)
    struct replacement work = {
        .directory = directory,
        .bytes = span_of(transaction->record, transaction->record_size),
        .old_bytes = gsh_malloc(RECORD_BYTES_MAX),
    };
    if (decode_request(value, &work) < 0)
        return -EINVAL;
    TRY(check_succession(&work, request_member(request)));
    TRY(whole_file_write(&work.file, directory, VOLUME_RECORD_NAME, work.bytes, true));
    /* So nobody acts on rights, or seals under an epoch, that the new record ends. */
    const bool recalls = work.record.summary.serial != work.old.summary.serial;

    if (recalls)
        TRY(holders_recall_all(directory->volume));
    AUTO(holders_resume)
    __attribute__((unused)) struct members *hushed = recalls ? directory->volume : NULL;

    TRY(adoption_audit(&work.old, &work.record));
    if (recalls && request->membership.is_alone)
        TRY(last_writer_begin(directory));
    TRY(install(&work));
    handle_invalidate(directory, FSAL_UP_INVALIDATE_CACHE);
    handle_forget(work.old_file);
    const int result = members_of_directory(directory, &members);

    epochs_drain(work.record.summary.volume_id);
    return result;
}
