#include "keymgmt/slot_format.h"

#include <string.h>

enum {
    FLAG_ADMIN = 1,
    FLAG_MAKER = 2,
    FLAGS_WITHOUT_ROLES = 3,
    FLAG_MAY_INVITE = 4,
    FLAG_GUEST = 8,
    FLAG_COUNTERSIGNED = 16,
    FLAG_ENDED = 32,
    FLAGS_WITH_ROLES = 63,

    ROLE_OFFSET = 1 - ROLE_MIRROR,
    CLAIM_BYTES = PUBLIC_KEY_BYTES + WRAPPED_KEY_BYTES + DIGEST_BYTES,
};

static uint8_t flags_of(const struct record_slot *slot)
{
    return (slot->admin ? FLAG_ADMIN : 0) | (*slot->maker ? FLAG_MAKER : 0) |
           (slot->may_invite ? FLAG_MAY_INVITE : 0) | (*slot->host ? FLAG_GUEST : 0) |
           (slot->is_countersigned ? FLAG_COUNTERSIGNED : 0) | (slot->has_ended ? FLAG_ENDED : 0);
}

void slot_encode(const struct record_slot *slot, bool has_roles, struct writer *out)
{
    writer_name(out, slot->name);
    writer_name(out, slot->principal);
    writer_u8(out, slot->kind);
    writer_u8(out, flags_of(slot));
    writer_u64(out, slot->created);
    writer_copy(out, slot->public_key, PUBLIC_KEY_BYTES);
    writer_copy(out, slot->ephemeral_key, PUBLIC_KEY_BYTES);
    writer_copy(out, slot->epoch_key, WRAPPED_KEY_BYTES);
    if (slot->admin)
        writer_copy(out, slot->admin_key, WRAPPED_KEY_BYTES);
    if (*slot->maker)
        writer_name(out, slot->maker);
    if (!has_roles)
        return;
    writer_u8(out, slot->role + ROLE_OFFSET);
    writer_u64(out, slot->until);
    writer_copy(out, slot->signing_key, PUBLIC_KEY_BYTES);
    if (*slot->host)
        writer_name(out, slot->host);
}

static int decode_name_if(struct reader *in, bool is_there, char out[256])
{
    if (!is_there)
        return 0;
    TRY(reader_name(in, out));
    return *out ? 0 : -EBADMSG;
}

static int decode_terms(struct reader *in, uint8_t flags, struct record_slot *slot)
{
    uint8_t role;

    slot->may_invite = flags & FLAG_MAY_INVITE;
    slot->is_countersigned = flags & FLAG_COUNTERSIGNED;
    slot->has_ended = flags & FLAG_ENDED;
    TRY(reader_u8(in, &role));
    if (role < ROLE_MIRROR + ROLE_OFFSET || role > ROLE_EDITOR + ROLE_OFFSET)
        return -EBADMSG;
    slot->role = role - ROLE_OFFSET;
    TRY(reader_u64(in, &slot->until));
    TRY(reader_copy(in, slot->signing_key, PUBLIC_KEY_BYTES));
    return decode_name_if(in, flags & FLAG_GUEST, slot->host);
}

int slot_decode(struct reader *in, bool has_roles, struct record_slot *slot)
{
    uint8_t flags;

    TRY(reader_name(in, slot->name));
    TRY(reader_name(in, slot->principal));
    TRY(reader_u8(in, &slot->kind));
    TRY(reader_u8(in, &flags));
    if (flags & ~(has_roles ? FLAGS_WITH_ROLES : FLAGS_WITHOUT_ROLES))
        return -EBADMSG;
    slot->admin = flags & FLAG_ADMIN;
    TRY(reader_u64(in, &slot->created));
    TRY(reader_copy(in, slot->public_key, PUBLIC_KEY_BYTES));
    TRY(reader_copy(in, slot->ephemeral_key, PUBLIC_KEY_BYTES));
    TRY(reader_copy(in, slot->epoch_key, WRAPPED_KEY_BYTES));
    if (slot->admin)
        TRY(reader_copy(in, slot->admin_key, WRAPPED_KEY_BYTES));
    TRY(decode_name_if(in, flags & FLAG_MAKER, slot->maker));
    return has_roles ? decode_terms(in, flags, slot) : 0;
}

struct span slot_protected_key(const struct record_slot *slot)
{
    return span_of(slot->protected_key, slot->protected_size);
}

int slot_decode_protected_key(struct reader *in, struct record_slot *slot)
{
    struct reader claim =
        reader_of(span_of(slot->protected_key + SLOT_PASSPHRASE_BYTES, CLAIM_BYTES));
    struct span stored;

    TRY(reader_opaque(in, SLOT_PROTECTED_BYTES_MAX, &stored));
    memcpy(slot->protected_key, stored.data, stored.size);
    slot->protected_size = stored.size;
    if (slot->kind != SLOT_PASSPHRASE || slot->heir.state ||
        stored.size != SLOT_PASSPHRASE_BYTES + CLAIM_BYTES)
        return 0;
    slot->heir.state = HEIR_CLAIMED;
    TRY(reader_copy(&claim, slot->heir.public_key, PUBLIC_KEY_BYTES));
    TRY(reader_copy(&claim, slot->heir.bequest, WRAPPED_KEY_BYTES));
    return reader_copy(&claim, slot->heir.proof, DIGEST_BYTES);
}

void slot_append_claim(struct record_slot *slot)
{
    struct writer out = writer_of(slot->protected_key + SLOT_PASSPHRASE_BYTES, CLAIM_BYTES);

    writer_copy(&out, slot->heir.public_key, PUBLIC_KEY_BYTES);
    writer_copy(&out, slot->heir.bequest, WRAPPED_KEY_BYTES);
    writer_copy(&out, slot->heir.proof, DIGEST_BYTES);
    slot->protected_size = SLOT_PASSPHRASE_BYTES + CLAIM_BYTES;
}

const uint8_t *slot_newest_key(const struct record_slot *slot)
{
    return slot->heir.state ? slot->heir.public_key : slot->public_key;
}
