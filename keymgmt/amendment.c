#include "keymgmt/amendment.h"

#include "format/digest.h"
#include "keymgmt/proof.h"
#include "keymgmt/roles.h"
#include "keymgmt/slot_format.h"

#include <string.h>

#define LABEL "rtnfs amendment"

enum {
    LONG_AGO = 1, /* as a slot's end */
};

void amendment_encode(const struct amendment *amendment, struct writer *out)
{
    writer_u8(out, amendment->kind);
    writer_u16(out, amendment->signer);
    ledger_head_encode(out, amendment->head);
    if (amendment->kind == AMENDMENT_HEIR) {
        writer_copy(out, amendment->heir.public_key, PUBLIC_KEY_BYTES);
        writer_copy(out, amendment->heir.bequest, WRAPPED_KEY_BYTES);
        writer_copy(out, amendment->signing_key, PUBLIC_KEY_BYTES);
    } else if (amendment->kind == AMENDMENT_GUEST) {
        slot_encode(&amendment->guest, true, out);
    } else {
        writer_u16(out, amendment->dismissed);
    }
}

static int decode(struct reader *in, const struct record *record, struct amendment *out)
{
    uint8_t kind;

    TRY(reader_u8(in, &kind));
    TRY(reader_u16(in, &out->signer));
    TRY(ledger_head_decode(in, &out->head));
    if (kind == AMENDMENT_NONE || kind > AMENDMENT_DISMISSAL || out->signer >= record->slot_count)
        return -EBADMSG;
    out->kind = kind;
    if (kind == AMENDMENT_GUEST)
        return slot_decode(in, true, &out->guest);
    if (kind == AMENDMENT_DISMISSAL) {
        TRY(reader_u16(in, &out->dismissed));
        return out->dismissed < record->slot_count ? 0 : -EBADMSG;
    }
    out->heir.state = HEIR_SIGNED;
    TRY(reader_copy(in, out->heir.public_key, PUBLIC_KEY_BYTES));
    TRY(reader_copy(in, out->heir.bequest, WRAPPED_KEY_BYTES));
    return reader_copy(in, out->signing_key, PUBLIC_KEY_BYTES);
}

void amendment_encode_message(const struct record *record, struct span encoded, struct writer *out)
{
    writer_copy(out, LABEL, sizeof LABEL);
    writer_copy(out, record->summary.digest, DIGEST_BYTES);
    writer_copy(out, encoded.data, encoded.size);
}

static const struct record_slot *host_of(const struct record *record,
                                         const struct record_slot *slot)
{
    return slot && *slot->host ? record_slot_named(record, slot->host) : NULL;
}

bool slot_is_guest_of(const struct record *record, const struct record_slot *slot,
                      const struct record_slot *host)
{
    for (unsigned i = 0; i < HOSTS_IN_A_CHAIN_MAX && slot; i++) {
        slot = host_of(record, slot);
        if (slot == host)
            return true;
    }
    return false;
}

/* A key that an admin could not wrap to, or that is another's, would block every later change. */
static const char *object_to_key(const struct record *record, const uint8_t *public_key)
{
    if (record_slot_with(record, public_key) || record_slot_inherited_by(record, public_key) ||
        record_former_slot(record, public_key))
        return "that public key has had a key slot here before; use a new identity";
    if (x25519_check_public(public_key) < 0)
        return "the public key is malformed: no private key belongs to it; ask for it again";
    return NULL;
}

static const char *object_to_host(const struct record *record, const struct record_slot *host)
{
    const struct record_slot *above = host;
    unsigned guests = 0;

    if (!host->may_invite || !slot_has_key(host) || slot_is_unused_invitation(host))
        return "your key slot may not invite; ask an admin to add them, or to run 'rtnfs key role' "
               "with --may-invite";
    for (unsigned i = 0; i < HOSTS_IN_A_CHAIN_MAX; i++)
        above = host_of(record, above);
    if (above)
        return "a chain of guests has at most 4 hosts; ask your own host to add them";
    for (size_t i = 0; i < record->slot_count; i++)
        guests += strcmp(record->slots[i].host, host->name) == 0;
    if (guests >= GUESTS_PER_HOST_MAX || record->slot_count >= RECORD_SLOTS_MAX - 1)
        return "a host has at most 100 guests, and a volume 2,047 key slots; remove some, and have "
               "an admin mount the volume";
    return NULL;
}

static const char *object_to_terms(const struct record_slot *host, const struct record_slot *guest)
{
    if (guest->admin)
        return "a guest cannot be an admin; leave out --admin, or ask an admin to add them";
    if (guest->role == ROLE_MIRROR)
        return "a guest cannot have more rights than their host, and a mirror reads what you may "
               "not; ask an admin to add it";
    if (guest->role > host->role)
        return "a guest cannot have more rights than their host; give a role no higher than your "
               "own, which 'rtnfs key list' shows";
    if (host->until && (!guest->until || guest->until > host->until))
        return "a guest cannot stay longer than their host; give an --until no later than your "
               "own, which 'rtnfs key list' shows";
    if (guest->is_countersigned || guest->has_ended || strcmp(guest->host, host->name) != 0 ||
        (*guest->maker && strcmp(guest->maker, host->principal) != 0) || !*guest->name ||
        *guest->name == '@' || !*guest->principal ||
        (guest->kind != SLOT_PASSPHRASE && guest->kind != SLOT_IDENTITY &&
         guest->kind != SLOT_INVITATION))
        return "the guest's key slot is malformed; give a name, and a key or a passphrase";
    return NULL;
}

static const char *object_to_person(const struct record *record, const struct record_slot *guest)
{
    const struct past_epoch *leave = record_last_leave(record, guest->principal);

    if (record_slot_named(record, guest->name) || record_slot_of(record, guest->principal))
        return "that name or user already has a key slot, and a guest can have no other; if it has "
               "ended, have an admin mount the volume, and remove it if it stays";
    if ((leave && leave->ending != ENDING_LAPSED) || record_adoption(record, guest->principal))
        return "an admin has removed that user from the volume; ask an admin to add them again";
    return object_to_key(record, guest->public_key);
}

const char *amendment_objection(const struct record *record, const struct amendment *amendment)
{
    const struct record_slot *signer = &record->slots[amendment->signer];

    if (record->amendment_count == RECORD_AMENDMENTS_MAX ||
        signer->amendments == AMENDMENTS_PER_SLOT_MAX)
        return "too many changes wait for an admin; have one mount the volume, and try again";
    if (signer->has_ended)
        return "your time in the volume has ended; ask an admin to extend it";
    if (amendment->kind == AMENDMENT_HEIR)
        return signer->admin ? "an admin replaces their key by themselves; run 'rtnfs key passwd'"
                             : object_to_key(record, amendment->heir.public_key);
    if (amendment->kind == AMENDMENT_GUEST)
        return object_to_host(record, signer)
                   ?: object_to_terms(signer, &amendment->guest)
                      ?: object_to_person(record, &amendment->guest);
    if (!slot_is_guest_of(record, &record->slots[amendment->dismissed], signer))
        return "that key slot is not a guest of yours, and you are not an admin; ask one of the "
               "admins that 'rtnfs key list' shows";
    return NULL;
}

static int add_guest(struct record *record, const struct record_slot *guest)
{
    struct record_slot *slots = reallocarray(record->slots, record->slot_count + 1, sizeof *slots);

    if (!slots)
        return -ENOMEM;
    slots[record->slot_count++] = *guest;
    record->slots = slots;
    return 0;
}

static int make_change(struct record *record, const struct amendment *amendment)
{
    struct record_slot *signer = &record->slots[amendment->signer];
    const struct record_slot *dismissed = &record->slots[amendment->dismissed];

    signer->amendments++;
    if (amendment->kind == AMENDMENT_GUEST)
        return add_guest(record, &amendment->guest);
    if (amendment->kind == AMENDMENT_HEIR) {
        signer->heir = amendment->heir;
        memcpy(signer->signing_key, amendment->signing_key, PUBLIC_KEY_BYTES);
        return 0;
    }
    for (struct record_slot *slot = record->slots; slot < record->slots + record->slot_count;
         slot++)
        if (slot == dismissed || slot_is_guest_of(record, slot, dismissed))
            slot->until = LONG_AGO;
    return 0;
}

int amendment_take(struct reader *in, struct record *record)
{
    uint8_t bytes[sizeof LABEL + DIGEST_BYTES + AMENDMENT_BYTES_MAX];
    struct writer message = writer_of(bytes, sizeof bytes);
    struct amendment amendment = {0};
    struct span encoded = in->rest;
    struct span signature;

    TRY(decode(in, record, &amendment));
    encoded.size -= in->rest.size;
    TRY(reader_span(in, SIGNATURE_BYTES, &signature));
    amendment_encode_message(record, encoded, &message);
    TRY(ed25519_check(record->slots[amendment.signer].signing_key, writer_span(&message),
                      signature.data));
    if (amendment_objection(record, &amendment) || record->summary.serial == UINT64_MAX)
        return -EBADMSG;
    if (!record->earlier_digests)
        record->earlier_digests = calloc(RECORD_AMENDMENTS_MAX, DIGEST_BYTES);
    if (!record->earlier_digests)
        return -ENOMEM;
    memcpy(record->earlier_digests[record->amendment_count++], record->summary.digest,
           DIGEST_BYTES);
    record->summary.serial++;
    record->summary.head = amendment.head;
    record->last_signer = amendment.signer;
    record->ends_in_dismissal = amendment.kind == AMENDMENT_DISMISSAL;
    TRY(digest_of(writer_span(&message), record->summary.digest));
    return make_change(record, &amendment);
}
