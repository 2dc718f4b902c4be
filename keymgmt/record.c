#include "keymgmt/record.h"

#include "format/digest.h"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <string.h>

#define MAGIC "RTNFSVOL"
#define SUCCESSOR_LABEL "rtnfs admin successor"

enum {
    VERSION = 1,
    SUCCESSOR_BYTES = PUBLIC_KEY_BYTES + SIGNATURE_BYTES,
    SLOT_FLAG_ADMIN = 1,
};

DEFINE_AUTO(EVP_PKEY, EVP_PKEY_free)
DEFINE_AUTO(EVP_MD_CTX, EVP_MD_CTX_free)

static int check_signature(const uint8_t *signer, struct span message, const uint8_t *signature)
{
    AUTO(EVP_PKEY_free) EVP_PKEY *key = NULL;
    AUTO(EVP_MD_CTX_free) EVP_MD_CTX *context = EVP_MD_CTX_new();

    key = EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, NULL, signer, PUBLIC_KEY_BYTES);
    if (!key || !context || !EVP_DigestVerifyInit(context, NULL, NULL, NULL, key))
        return -ENOMEM;
    if (EVP_DigestVerify(context, signature, SIGNATURE_BYTES, message.data, message.size) == 1)
        return 0;
    ERR_clear_error();
    return -EBADMSG;
}

/* Follows the chain from the key that the volume id names to the one that signs today. */
static int find_current_admin(const struct record *record, const uint8_t **out)
{
    const uint8_t *admin = record->first_admin;

    for (size_t i = 0; i < record->successors.size / SUCCESSOR_BYTES; i++) {
        const uint8_t *successor = record->successors.data + i * SUCCESSOR_BYTES;
        uint8_t buffer[sizeof SUCCESSOR_LABEL + VOLUME_ID_BYTES + 2 + PUBLIC_KEY_BYTES];
        struct writer message = writer_of(buffer, sizeof buffer);

        writer_copy(&message, SUCCESSOR_LABEL, sizeof SUCCESSOR_LABEL);
        writer_copy(&message, record->summary.volume_id, VOLUME_ID_BYTES);
        writer_u16(&message, i + 1);
        writer_copy(&message, successor, PUBLIC_KEY_BYTES);
        TRY(check_signature(admin, writer_span(&message), successor + PUBLIC_KEY_BYTES));
        admin = successor;
    }
    *out = admin;
    return 0;
}

static void encode_slot(const struct record_slot *slot, struct writer *out)
{
    writer_name(out, slot->name);
    writer_name(out, slot->principal);
    writer_u8(out, slot->kind);
    writer_u8(out, slot->admin ? SLOT_FLAG_ADMIN : 0);
    writer_u64(out, slot->created);
    writer_copy(out, slot->public_key, PUBLIC_KEY_BYTES);
    writer_copy(out, slot->ephemeral_key, PUBLIC_KEY_BYTES);
    writer_copy(out, slot->epoch_key, WRAPPED_KEY_BYTES);
    if (slot->admin)
        writer_copy(out, slot->admin_key, WRAPPED_KEY_BYTES);
}

static int decode_slot(struct reader *in, struct record_slot *slot)
{
    uint8_t flags;

    TRY(reader_name(in, slot->name));
    TRY(reader_name(in, slot->principal));
    TRY(reader_u8(in, &slot->kind));
    TRY(reader_u8(in, &flags));
    if (flags & ~SLOT_FLAG_ADMIN)
        return -EBADMSG;
    slot->admin = flags;
    TRY(reader_u64(in, &slot->created));
    TRY(reader_copy(in, slot->public_key, PUBLIC_KEY_BYTES));
    TRY(reader_copy(in, slot->ephemeral_key, PUBLIC_KEY_BYTES));
    TRY(reader_copy(in, slot->epoch_key, WRAPPED_KEY_BYTES));
    return slot->admin ? reader_copy(in, slot->admin_key, WRAPPED_KEY_BYTES) : 0;
}

void record_encode_signed(const struct record *record, struct writer *out)
{
    writer_copy(out, MAGIC, strlen(MAGIC));
    writer_u16(out, VERSION);
    writer_u32(out, 0);
    writer_u32(out, record->optional_features);
    writer_u8(out, record->summary.suite);
    writer_u64(out, record->summary.serial);
    writer_copy(out, record->summary.root_id, OBJECT_ID_BYTES);
    writer_u32(out, record->summary.epoch);
    writer_u32(out, record->summary.min_epoch);
    writer_u16(out, 1 + record->successors.size / SUCCESSOR_BYTES);
    writer_copy(out, record->first_admin, PUBLIC_KEY_BYTES);
    writer_copy(out, record->successors.data, record->successors.size);
    writer_copy(out, record->older_keys.data, record->older_keys.size);
    writer_u16(out, record->slot_count);
    for (size_t i = 0; i < record->slot_count; i++)
        encode_slot(&record->slots[i], out);
}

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
    if (required_features)
        return -EPROTONOSUPPORT;
    return reader_u32(in, &record->optional_features);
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
    size_t older_epochs = record->summary.epoch - 1;
    size_t count;

    TRY(decode_count(in, RECORD_ADMINS_MAX, &count));
    TRY(reader_copy(in, record->first_admin, PUBLIC_KEY_BYTES));
    TRY(reader_span(in, (count - 1) * SUCCESSOR_BYTES, &record->successors));
    TRY(reader_span(in, older_epochs * WRAPPED_KEY_BYTES, &record->older_keys));
    TRY(decode_count(in, RECORD_SLOTS_MAX, &count));
    record->slots = calloc(count, sizeof *record->slots);
    if (!record->slots)
        return -ENOMEM;
    record->slot_count = count;
    for (size_t i = 0; i < count; i++)
        TRY(decode_slot(in, &record->slots[i]));
    return 0;
}

void record_encode_unsigned(const struct record *record, struct writer *out)
{
    for (size_t i = 0; i < record->slot_count; i++)
        writer_opaque(out,
                      span_of(record->slots[i].protected_key, record->slots[i].protected_size));
}

static int decode_unsigned(struct reader *in, struct record *record)
{
    for (size_t i = 0; i < record->slot_count; i++) {
        struct span protected_key;

        TRY(reader_opaque(in, SLOT_PROTECTED_BYTES_MAX, &protected_key));
        memcpy(record->slots[i].protected_key, protected_key.data, protected_key.size);
        record->slots[i].protected_size = protected_key.size;
    }
    return reader_end(in);
}

int record_decode(struct span stored, struct record *out)
{
    SCOPED(record_clear) struct record record = {0};
    struct reader in = reader_of(stored);
    struct span signed_part;
    struct span signature;
    const uint8_t *admin;

    if (stored.size > RECORD_BYTES_MAX)
        return -EBADMSG;
    TRY(decode_format(&in, &record));
    TRY(decode_summary(&in, &record.summary));
    TRY(decode_keys(&in, &record));
    signed_part = span_of(stored.data, stored.size - in.rest.size);
    TRY(reader_span(&in, SIGNATURE_BYTES, &signature));
    TRY(decode_unsigned(&in, &record));

    TRY(digest_of(span_of(record.first_admin, PUBLIC_KEY_BYTES), record.summary.volume_id));
    TRY(find_current_admin(&record, &admin));
    TRY(check_signature(admin, signed_part, signature.data));
    if (record.summary.suite != SUITE_AES256 && record.summary.suite != SUITE_AES128)
        return -EPROTONOSUPPORT;
    *out = record;
    record.slots = NULL;
    return 0;
}

void record_clear(struct record *record)
{
    free(record->slots);
    *record = (struct record){0};
}

int record_verify(struct span stored, struct record_summary *out)
{
    SCOPED(record_clear) struct record record = {0};

    TRY(record_decode(stored, &record));
    *out = record.summary;
    return 0;
}
