#include "keymgmt/invitation.h"

#include "common/text.h"
#include "format/digest.h"
#include "keymgmt/curve.h"
#include "keymgmt/primitive.h"
#include "keymgmt/roles.h"

#include <openssl/evp.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#define HEADING                                                                                    \
    "An invitation to an rtnfs volume. It holds a secret key: keep it private.\n"                  \
    "To use it, save it as a file and run: rtnfs join FILE\n\n"                                    \
    "-----BEGIN RTNFS INVITATION-----\n"
#define FOOTING "-----END RTNFS INVITATION-----\n"
/* What is left of those lines among the letters. */
#define START "BEGINRTNFSINVITATION"
#define END "ENDRTNFSINVITATION"
#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

enum {
    VERSION = 1,
    BYTES_MAX = INVITATION_PROFILE_BYTES_MAX + INVITATION_ADDRESS_BYTES_MAX + 1024,
    LINE_BYTES = 48,
    LINE_LETTERS = LINE_BYTES / 3 * 4,
};

void invitation_clear(struct invitation *invitation)
{
    secret_free(invitation->key);
    secret_free(invitation->profile);
    *invitation = (struct invitation){0};
}

static int encode(const struct invitation *invitation, struct writer *out)
{
    const struct record_summary *record = &invitation->record;
    uint8_t digest[DIGEST_BYTES];

    writer_u16(out, VERSION);
    writer_opaque(out, span_of_text(invitation->address));
    writer_u16(out, invitation->nfs_port);
    writer_u16(out, invitation->kdc_port);
    writer_u16(out, invitation->policy_port);
    writer_copy(out, record->volume_id, VOLUME_ID_BYTES);
    writer_u64(out, record->serial);
    writer_u16(out, record->admins);
    writer_copy(out, record->admin_key, PUBLIC_KEY_BYTES);
    ledger_head_encode(out, invitation->head);
    writer_u64(out, invitation->lapses);
    writer_name(out, invitation->principal);
    writer_copy(out, secret_span(invitation->key).data, KEY_BYTES);
    writer_opaque(out, invitation->profile ? secret_span(invitation->profile) : span_of_text(""));
    /* So that base64 needs no '=', which mail programs use for themselves. */
    for (size_t padding = (3 - (out->size + DIGEST_BYTES) % 3) % 3; padding; padding--)
        writer_u8(out, 0);
    TRY(digest_of(writer_span(out), digest));
    writer_copy(out, digest, sizeof digest);
    return writer_end(out);
}

int invitation_format(const struct invitation *invitation, struct secret **text)
{
    AUTO_SECRET struct secret *bytes = secret_new(BYTES_MAX);
    AUTO_SECRET struct secret *room = secret_new(3 * BYTES_MAX / 2);

    if (!bytes || !room)
        return -ENOMEM;
    struct writer encoded = writer_of(secret_bytes(bytes), BYTES_MAX);
    struct writer out = writer_of(secret_bytes(room), secret_span(room).size);

    TRY(encode(invitation, &encoded));
    writer_copy(&out, HEADING, strlen(HEADING));
    for (size_t at = 0; at < encoded.size; at += LINE_BYTES) {
        const size_t size = MIN(encoded.size - at, LINE_BYTES);
        uint8_t *line = writer_claim(&out, size / 3 * 4 + 1);

        TRY(writer_end(&out));
        line[EVP_EncodeBlock(line, encoded.data + at, (int)size)] = '\n';
    }
    writer_copy(&out, FOOTING, strlen(FOOTING));
    TRY(writer_end(&out));
    secret_shorten(room, out.size);
    *text = TAKE(room);
    return 0;
}

static int take_secret(struct span bytes, struct secret **out)
{
    *out = secret_copy(bytes);
    return *out ? 0 : -ENOMEM;
}

static int decode(struct reader *in, struct invitation *out)
{
    struct span field;
    uint16_t version;

    TRY(reader_u16(in, &version));
    if (version != VERSION)
        return -EPROTONOSUPPORT;
    TRY(reader_opaque(in, INVITATION_ADDRESS_BYTES_MAX, &field));
    memcpy(out->address, field.data, field.size);
    TRY(reader_u16(in, &out->nfs_port));
    TRY(reader_u16(in, &out->kdc_port));
    TRY(reader_u16(in, &out->policy_port));
    TRY(reader_copy(in, out->record.volume_id, VOLUME_ID_BYTES));
    TRY(reader_u64(in, &out->record.serial));
    TRY(reader_u16(in, &out->record.admins));
    TRY(reader_copy(in, out->record.admin_key, PUBLIC_KEY_BYTES));
    TRY(ledger_head_decode(in, &out->head));
    TRY(reader_u64(in, &out->lapses));
    TRY(reader_name(in, out->principal));
    TRY(reader_span(in, KEY_BYTES, &field));
    TRY(take_secret(field, &out->key));
    TRY(reader_opaque(in, INVITATION_PROFILE_BYTES_MAX, &field));
    if (field.size)
        TRY(take_secret(field, &out->profile));
    return in->rest.size < 3 && bytes_are_zero(in->rest.data, in->rest.size) ? 0 : -EBADMSG;
}

/* Line ends, quoting, spaces and the encoding's own marks are none of base64's letters. */
static int parse(struct span text, struct invitation *out)
{
    AUTO_SECRET struct secret *kept = secret_new(text.size + 1);
    AUTO_SECRET struct secret *bytes = secret_new(BYTES_MAX);
    uint8_t digest[DIGEST_BYTES];

    if (!kept || !bytes)
        return -ENOMEM;
    char *letters = (char *)secret_bytes(kept);

    for (size_t at = 0, count = 0; at < text.size; at++)
        if (text.data[at] && strchr(LETTERS, text.data[at]))
            letters[count++] = (char)text.data[at];
    const char *start = strstr(letters, START);

    if (!start)
        return -ENOENT;
    start += strlen(START);
    const char *end = strstr(start, END);
    const size_t count = end ? end - start : 0;
    const size_t size = count / 4 * 3;

    if (count % 4 || size <= DIGEST_BYTES || size > BYTES_MAX ||
        EVP_DecodeBlock(secret_bytes(bytes), (const uint8_t *)start, (int)count) != (int)size)
        return -EBADMSG;
    struct reader in = reader_of(span_of(secret_bytes(bytes), size - DIGEST_BYTES));

    TRY(digest_of(in.rest, digest));
    return digest_equal(digest, in.rest.data + in.rest.size, DIGEST_BYTES) ? decode(&in, out)
                                                                           : -EBADMSG;
}

int invitation_parse(struct span text, struct invitation *out, struct fault *fault)
{
    const int result = text.size > INVITATION_TEXT_BYTES_MAX ? -ENOENT : parse(text, out);

    if (result == -ENOENT)
        return FAIL(fault, FAULT_USAGE,
                    "this is not an invitation; give the file that 'rtnfs invite' wrote, or up to "
                    "128 KiB of text that has its lines from BEGIN to END");
    if (result == -EBADMSG)
        return FAIL(
            fault, FAULT_USAGE,
            "this invitation has been altered or cut short; have it sent again, as an attachment");
    if (result == -EPROTONOSUPPORT)
        return FAIL(fault, FAULT_OTHER,
                    "this invitation is from a later version of rtnfs; upgrade this one");
    return result < 0 ? FAIL(fault, FAULT_OTHER, "out of memory; free some and try again") : 0;
}

static int refuse_lapsed(struct fault *fault)
{
    return FAIL(fault, FAULT_DENIED, "this invitation has lapsed; ask for a new one");
}

int invitation_check_time(const struct invitation *invitation, struct fault *fault)
{
    return invitation->lapses <= (uint64_t)time(NULL) ? refuse_lapsed(fault) : 0;
}

int invitation_check(const struct invitation *invitation, const struct record *record,
                     const uint8_t joiner[PUBLIC_KEY_BYTES], struct fault *fault)
{
    const struct record_summary *then = &invitation->record;
    uint8_t public_key[PUBLIC_KEY_BYTES];

    if (memcmp(record->summary.volume_id, then->volume_id, VOLUME_ID_BYTES) != 0 ||
        record->summary.serial < then->serial ||
        !record_has_admin(record, then->admins, then->admin_key))
        return FAIL(
            fault, FAULT_INTEGRITY,
            "the server's volume is not the invitation's, or is older: one of them has been "
            "altered; ask whoever invited you");
    if (record_slot_with(record, joiner) || record_slot_inherited_by(record, joiner))
        return 1;
    TRY(x25519_public(invitation->key, public_key));
    const struct record_slot *slot = record_slot_with(record, public_key);
    const struct past_epoch *past = record_former_slot(record, public_key);

    if (slot ? !slot_is_unused_invitation(slot) : past && past->ending == ENDING_INHERITED)
        return FAIL(fault, FAULT_DENIED, INVITATION_USED_TEXT);
    if (slot)
        return slot_end(slot) <= (uint64_t)time(NULL) ? refuse_lapsed(fault) : 0;
    TRY(invitation_check_time(invitation, fault));
    return FAIL(fault, FAULT_DENIED,
                "this invitation has been withdrawn or altered; ask for a new one");
}
