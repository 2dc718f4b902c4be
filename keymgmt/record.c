#include "keymgmt/record.h"

#include "format/digest.h"
#include "keymgmt/amendment.h"
#include "keymgmt/proof.h"
#include "keymgmt/slot_format.h"

#include <string.h>

#define MAGIC "RTNFSVOL"
#define SUCCESSOR_LABEL "rtnfs admin successor"

enum {
    VERSION = 1,
    FEATURE_ROLES = 1,
    FEATURE_HEAD = 2,
    PAST_UNVOUCHED = 4,
};

void record_encode_succession(const uint8_t *volume_id, size_t position, const uint8_t *successor,
                              struct writer *out)
{
    writer_copy(out, SUCCESSOR_LABEL, sizeof SUCCESSOR_LABEL);
    writer_copy(out, volume_id, VOLUME_ID_BYTES);
    writer_u16(out, position);
    writer_copy(out, successor, PUBLIC_KEY_BYTES);
}

static const uint8_t *admin_at(const struct record *record, size_t position)
{
    return position ? record->successors.data + (position - 1) * SUCCESSOR_BYTES
                    : record->first_admin;
}

/* Follows the chain from the key that the volume id names to the one that signs today. */
static int check_chain(const struct record *record)
{
    for (size_t i = 1; i < record->summary.admins; i++) {
        uint8_t buffer[sizeof SUCCESSOR_LABEL + VOLUME_ID_BYTES + 2 + PUBLIC_KEY_BYTES];
        struct writer message = writer_of(buffer, sizeof buffer);

        record_encode_succession(record->summary.volume_id, i, admin_at(record, i), &message);
        TRY(ed25519_check(admin_at(record, i - 1), writer_span(&message),
                          admin_at(record, i) + PUBLIC_KEY_BYTES));
    }
    return 0;
}

static void encode_past_epoch(const struct past_epoch *past, struct writer *out)
{
    writer_copy(out, past->key, WRAPPED_KEY_BYTES);
    writer_name(out, past->name);
    writer_name(out, past->principal);
    writer_copy(out, past->public_key, PUBLIC_KEY_BYTES);
    writer_u8(out, past->ending | (past->was_unvouched ? PAST_UNVOUCHED : 0));
    if (past->ending != ENDING_INHERITED)
        return;
    writer_copy(out, past->heir, PUBLIC_KEY_BYTES);
    writer_copy(out, past->private_key, WRAPPED_KEY_BYTES);
}

static int decode_past_epoch(struct reader *in, bool has_roles, struct past_epoch *past)
{
    uint8_t ending;

    TRY(reader_copy(in, past->key, WRAPPED_KEY_BYTES));
    TRY(reader_name(in, past->name));
    TRY(reader_name(in, past->principal));
    TRY(reader_copy(in, past->public_key, PUBLIC_KEY_BYTES));
    TRY(reader_u8(in, &ending));
    past->was_unvouched = has_roles && (ending & PAST_UNVOUCHED);
    ending -= past->was_unvouched ? PAST_UNVOUCHED : 0;
    if (ending > ENDING_RENEWED || (ending == ENDING_LAPSED && !has_roles))
        return -EBADMSG;
    past->ending = ending;
    if (ending != ENDING_INHERITED)
        return 0;
    TRY(reader_copy(in, past->heir, PUBLIC_KEY_BYTES));
    return reader_copy(in, past->private_key, WRAPPED_KEY_BYTES);
}

void record_encode_signed(const struct record *record, struct writer *out)
{
    writer_copy(out, MAGIC, strlen(MAGIC));
    writer_u16(out, VERSION);
    writer_u32(out, (record->has_roles ? FEATURE_ROLES : 0) |
                        (record->summary.head.position ? FEATURE_HEAD : 0));
    writer_u32(out, record->optional_features);
    writer_u8(out, record->summary.suite);
    writer_u64(out, record->summary.serial);
    writer_copy(out, record->summary.root_id, OBJECT_ID_BYTES);
    writer_u32(out, record->summary.epoch);
    writer_u32(out, record->summary.min_epoch);
    writer_u16(out, 1 + record->successors.size / SUCCESSOR_BYTES);
    writer_copy(out, record->first_admin, PUBLIC_KEY_BYTES);
    writer_copy(out, record->successors.data, record->successors.size);
    for (size_t i = 0; i + 1 < record->summary.epoch; i++)
        encode_past_epoch(&record->past[i], out);
    writer_u16(out, record->slot_count);
    for (size_t i = 0; i < record->slot_count; i++)
        slot_encode(&record->slots[i], record->has_roles, out);
    if (record->summary.head.position)
        ledger_head_encode(out, record->summary.head);
    if (!record->has_roles)
        return;
    writer_u16(out, record->adoption_count);
    for (size_t i = 0; i < record->adoption_count; i++) {
        writer_name(out, record->adoptions[i].leaver);
        writer_name(out, record->adoptions[i].adopter);
    }
}

/* Returns whether the record has a head. */
static int decode_format(struct reader *in, struct record *record)
{
    struct span magic;
    uint16_t version;
    uint32_t required_features;

    TRY(reader_span(in, strlen(MAGIC), &magic));
    TRY(reader_u16(in, &version));
    if (!span_equal(magic, span_of_text(MAGIC)) || version == 0)
        return -EBADMSG;
    if (version > VERSION)
        return -EPROTONOSUPPORT;
    TRY(reader_u32(in, &required_features));
    if (required_features & ~(FEATURE_ROLES | FEATURE_HEAD))
        return -EPROTONOSUPPORT;
    record->has_roles = required_features & FEATURE_ROLES;
    TRY(reader_u32(in, &record->optional_features));
    return (required_features & FEATURE_HEAD) != 0;
}

static int decode_summary(struct reader *in, struct record_summary *summary)
{
    TRY(reader_u8(in, &summary->suite));
    TRY(reader_u64(in, &summary->serial));
    TRY(reader_copy(in, summary->root_id, OBJECT_ID_BYTES));
    TRY(reader_u32(in, &summary->epoch));
    TRY(reader_u32(in, &summary->min_epoch));
    if (summary->serial == 0 || summary->min_epoch == 0 || summary->min_epoch > summary->epoch ||
        summary->epoch > RECORD_EPOCHS_MAX)
        return -EBADMSG;
    return 0;
}

static int decode_count(struct reader *in, size_t max, size_t *out)
{
    uint16_t count;

    TRY(reader_u16(in, &count));
    *out = count;
    return count == 0 || count > max ? -EBADMSG : 0;
}

static int decode_keys(struct reader *in, struct record *record)
{
    size_t count;

    TRY(decode_count(in, RECORD_ADMINS_MAX, &count));
    TRY(reader_copy(in, record->first_admin, PUBLIC_KEY_BYTES));
    TRY(reader_span(in, (count - 1) * SUCCESSOR_BYTES, &record->successors));
    record->summary.admins = count;
    memcpy(record->summary.admin_key, admin_at(record, count - 1), PUBLIC_KEY_BYTES);
    record->past = calloc(record->summary.epoch, sizeof *record->past);
    if (!record->past)
        return -ENOMEM;
    record->older_keys = in->rest;
    for (size_t i = 0; i + 1 < record->summary.epoch; i++)
        TRY(decode_past_epoch(in, record->has_roles, &record->past[i]));
    record->older_keys.size -= in->rest.size;
    TRY(decode_count(in, RECORD_SLOTS_MAX, &count));
    record->slots = calloc(count, sizeof *record->slots);
    if (!record->slots)
        return -ENOMEM;
    record->slot_count = count;
    for (size_t i = 0; i < count; i++)
        TRY(slot_decode(in, record->has_roles, &record->slots[i]));
    return 0;
}

static int decode_adoptions(struct reader *in, struct record *record)
{
    uint16_t count;

    TRY(reader_u16(in, &count));
    if (count > RECORD_ADOPTIONS_MAX)
        return -EBADMSG;
    record->adoptions = calloc(count + 1, sizeof *record->adoptions);
    if (!record->adoptions)
        return -ENOMEM;
    for (record->adoption_count = 0; record->adoption_count < count; record->adoption_count++) {
        TRY(reader_name(in, record->adoptions[record->adoption_count].leaver));
        TRY(reader_name(in, record->adoptions[record->adoption_count].adopter));
    }
    return 0;
}

void record_encode_unsigned(const struct record *record, struct writer *out)
{
    if (record->has_roles)
        writer_u8(out, AMENDMENT_NONE);
    for (size_t i = 0; i < record->slot_count; i++)
        writer_opaque(out, slot_protected_key(&record->slots[i]));
}

static int decode_unsigned(struct reader *in, struct record *record)
{
    if (record->has_roles)
        TRY(reader_u8(in, &(uint8_t){0})); /* at which the amendments have ended */
    for (size_t i = 0; i < record->slot_count; i++)
        TRY(slot_decode_protected_key(in, &record->slots[i]));
    return reader_end(in);
}

int record_decode(struct span stored, struct record *out)
{
    SCOPED(record_clear) struct record record = {0};
    struct reader in = reader_of(stored);
    struct span signed_part;
    struct span signature;
    const int has_head = decode_format(&in, &record);

    TRY(has_head);
    if (stored.size > RECORD_BYTES_MAX) /* a later version may allow more */
        return -EBADMSG;
    TRY(decode_summary(&in, &record.summary));
    TRY(decode_keys(&in, &record));
    if (has_head &&
        (ledger_head_decode(&in, &record.summary.head) < 0 || !record.summary.head.position))
        return -EBADMSG;
    if (record.has_roles)
        TRY(decode_adoptions(&in, &record));
    signed_part = span_of(stored.data, stored.size - in.rest.size);
    TRY(reader_span(&in, SIGNATURE_BYTES, &signature));

    TRY(digest_of(span_of(record.first_admin, PUBLIC_KEY_BYTES), record.summary.volume_id));
    TRY(digest_of(signed_part, record.summary.digest));
    TRY(check_chain(&record));
    TRY(ed25519_check(record.summary.admin_key, signed_part, signature.data));
    while (record.has_roles && in.rest.size && *in.rest.data != AMENDMENT_NONE)
        TRY(amendment_take(&in, &record));
    record.fixed = span_of(stored.data, stored.size - in.rest.size);
    TRY(decode_unsigned(&in, &record));
    if (record.summary.suite != SUITE_AES256 && record.summary.suite != SUITE_AES128)
        return -EPROTONOSUPPORT;
    *out = record;
    record = (struct record){0};
    return 0;
}

void record_clear(struct record *record)
{
    free(record->past);
    free(record->slots);
    free(record->adoptions);
    free(record->earlier_digests);
    *record = (struct record){0};
}

int record_verify(struct span stored, struct record_summary *out)
{
    SCOPED(record_clear) struct record record = {0};

    TRY(record_decode(stored, &record));
    *out = record.summary;
    return 0;
}

int record_peek(struct span prefix, struct record_summary *out)
{
    struct reader in = reader_of(prefix);
    struct record record = {0};
    struct span first_admin;
    size_t admins;

    TRY(decode_format(&in, &record));
    TRY(decode_summary(&in, &record.summary));
    TRY(decode_count(&in, RECORD_ADMINS_MAX, &admins));
    TRY(reader_span(&in, PUBLIC_KEY_BYTES, &first_admin));
    *out = record.summary;
    return digest_of(first_admin, out->volume_id);
}

bool record_is_later(const struct record_summary *a, const struct record_summary *b)
{
    return a->epoch != b->epoch ? a->epoch > b->epoch : a->serial > b->serial;
}

struct record_slot *record_slot_named(const struct record *record, const char *name)
{
    for (size_t i = 0; i < record->slot_count; i++)
        if (strcmp(record->slots[i].name, name) == 0)
            return &record->slots[i];
    return NULL;
}

struct record_slot *record_slot_with(const struct record *record, const uint8_t *public_key)
{
    for (size_t i = 0; i < record->slot_count; i++)
        if (memcmp(record->slots[i].public_key, public_key, PUBLIC_KEY_BYTES) == 0)
            return &record->slots[i];
    return NULL;
}

struct record_slot *record_slot_inherited_by(const struct record *record, const uint8_t *public_key)
{
    for (struct record_slot *slot = record->slots; slot < record->slots + record->slot_count;
         slot++)
        if (slot->heir.state && memcmp(slot->heir.public_key, public_key, PUBLIC_KEY_BYTES) == 0)
            return slot;
    return NULL;
}

const struct past_epoch *record_former_slot(const struct record *record, const uint8_t *public_key)
{
    for (size_t i = record->summary.epoch - 1; i > 0; i--)
        if (memcmp(record->past[i - 1].public_key, public_key, PUBLIC_KEY_BYTES) == 0)
            return &record->past[i - 1];
    return NULL;
}

const struct record_slot *record_slot_holding(const struct record *record,
                                              const uint8_t *public_key)
{
    const struct record_slot *slot = record_slot_with(record, public_key);

    for (size_t i = 0; !slot && i + 1 < record->summary.epoch; i++) {
        const struct past_epoch *past = &record->past[i];

        if (past->ending == ENDING_INHERITED &&
            memcmp(past->public_key, public_key, PUBLIC_KEY_BYTES) == 0) {
            public_key = past->heir;
            slot = record_slot_with(record, public_key);
        }
    }
    return slot && slot->role != ROLE_MIRROR ? slot : NULL;
}

bool record_has_admin(const struct record *record, uint16_t admins, const uint8_t *admin_key)
{
    return admins > 0 && admins <= record->summary.admins &&
           memcmp(admin_at(record, admins - 1), admin_key, PUBLIC_KEY_BYTES) == 0;
}

bool record_descends(const struct record *record, const struct record_summary *earlier)
{
    const struct record_summary *later = &record->summary;

    const uint64_t signed_serial = later->serial - record->amendment_count;

    if (later->serial <= earlier->serial)
        return memcmp(later->digest, earlier->digest, DIGEST_BYTES) == 0;
    /* Amendments must not lift an old record above what an admin has signed since. */
    if (signed_serial <= earlier->serial)
        return memcmp(record->earlier_digests[earlier->serial - signed_serial], earlier->digest,
                      DIGEST_BYTES) == 0;
    return memcmp(later->volume_id, earlier->volume_id, VOLUME_ID_BYTES) == 0 &&
           memcmp(later->root_id, earlier->root_id, OBJECT_ID_BYTES) == 0 &&
           later->suite == earlier->suite && later->epoch >= earlier->epoch &&
           later->min_epoch >= earlier->min_epoch &&
           record_has_admin(record, earlier->admins, earlier->admin_key);
}
