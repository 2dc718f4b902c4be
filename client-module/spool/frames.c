#include "client-module/spool/frames.h"

#include "client-module/spool/operation.h"
#include "format/digest.h"

#include <string.h>
#include <sys/param.h>

#define MAGIC "RTNFSSPL"

enum {
    MARK_BYTES = 8, /* of the file's id, at the start of each frame */
    SECTOR_BYTES = 512,
    HEAD_FIXED_BYTES = 1024,
    HEAD_BYTES_MAX = HEAD_FIXED_BYTES + PATH_MAX + RECORD_BYTES_MAX,
    /* So that a file of nothing but marks is refused quickly. */
    SUSPECTS_MAX = 64,
};

size_t spool_head_room(const struct spool_head *head)
{
    return HEAD_FIXED_BYTES + head->share.size + head->record.size;
}

int spool_head_encode(struct writer *out, const struct spool_head *head)
{
    uint8_t digest[DIGEST_BYTES];

    writer_copy(out, MAGIC, strlen(MAGIC));
    writer_u16(out, SPOOL_VERSION);
    uint8_t *length = writer_claim(out, sizeof(uint32_t));
    const size_t start = out->size;

    writer_copy(out, head->file_id, OBJECT_ID_BYTES);
    writer_copy(out, head->volume_id, VOLUME_ID_BYTES);
    writer_u32(out, head->epoch);
    writer_u64(out, head->mount_id);
    writer_u64(out, head->first_serial);
    writer_u64(out, head->made);
    writer_name(out, head->boot_id);
    writer_name(out, head->principal);
    writer_name(out, head->suffix);
    writer_opaque(out, head->share);
    writer_opaque(out, head->record);
    TRY(writer_end(out));
    struct writer field = writer_of(length, sizeof(uint32_t));

    writer_u32(&field, out->size - start);
    TRY(digest_of(span_of(out->data + start, out->size - start), digest));
    writer_copy(out, digest, DIGEST_BYTES);
    return writer_end(out);
}

static int decode_fields(struct span fields, struct spool_head *out)
{
    struct reader in = reader_of(fields);

    TRY(reader_copy(&in, out->file_id, OBJECT_ID_BYTES));
    TRY(reader_copy(&in, out->volume_id, VOLUME_ID_BYTES));
    TRY(reader_u32(&in, &out->epoch));
    TRY(reader_u64(&in, &out->mount_id));
    TRY(reader_u64(&in, &out->first_serial));
    TRY(reader_u64(&in, &out->made));
    TRY(reader_name(&in, out->boot_id));
    TRY(reader_name(&in, out->principal));
    TRY(reader_name(&in, out->suffix));
    TRY(reader_opaque(&in, PATH_MAX, &out->share));
    TRY(reader_opaque(&in, RECORD_BYTES_MAX, &out->record));
    if (!out->first_serial || strchr(out->suffix, '/') || strlen(out->suffix) > NAME_MAX / 2)
        return -EBADMSG;
    return reader_end(&in);
}

int spool_head_decode(struct reader *in, struct spool_head *out)
{
    uint8_t digest[DIGEST_BYTES];
    struct span magic, fields, expected;
    uint16_t version;
    uint32_t length;

    if (bytes_are_zero(in->rest.data, in->rest.size) ||
        reader_span(in, strlen(MAGIC), &magic) < 0 || reader_u16(in, &version) < 0 ||
        reader_u32(in, &length) < 0)
        return -ENODATA;
    if (!span_equal(magic, span_of_text(MAGIC)))
        return -EBADMSG;
    if (version > SPOOL_VERSION)
        return -EPROTONOSUPPORT;
    if (length > HEAD_BYTES_MAX)
        return -EBADMSG;
    /* A length that is damaged must not pass for a file that was cut short. */
    const struct span rest = in->rest;

    if (reader_span(in, length, &fields) < 0 || reader_span(in, DIGEST_BYTES, &expected) < 0)
        return rest.size > OBJECT_ID_BYTES &&
                       memmem(rest.data + 1, rest.size - 1, rest.data, MARK_BYTES)
                   ? -EBADMSG
                   : -ENODATA;
    TRY(digest_of(fields, digest));
    return span_equal(expected, span_of(digest, DIGEST_BYTES)) ? decode_fields(fields, out)
                                                               : -EBADMSG;
}

static struct seal_scope scope_of(const struct spool_head *head)
{
    return (struct seal_scope){SEAL_SPOOL, head->epoch, head->file_id, 0};
}

int spool_frame_seal(const struct keyring *keyring, const struct spool_head *head,
                     struct spool_frame frame, struct span plain, uint8_t *out)
{
    struct writer prefix = writer_of(out, SPOOL_FRAME_PREFIX_BYTES);

    writer_copy(&prefix, head->file_id, MARK_BYTES);
    writer_u8(&prefix, frame.kind);
    writer_u64(&prefix, frame.serial);
    writer_u32(&prefix, plain.size + SEAL_OVERHEAD_BYTES);
    return keyring_seal(keyring, scope_of(head), writer_span(&prefix), plain, out + prefix.size);
}

int spool_frame_take(struct reader *in, const struct spool_head *head, struct spool_frame *out)
{
    struct reader rest = *in;
    struct span mark;
    uint8_t kind;

    TRY(reader_span(&rest, MARK_BYTES, &mark));
    TRY(reader_u8(&rest, &kind));
    TRY(reader_u64(&rest, &out->serial));
    TRY(reader_opaque(&rest, OPERATION_BYTES_MAX + SEAL_OVERHEAD_BYTES, &out->sealed));
    if (!span_equal(mark, span_of(head->file_id, MARK_BYTES)) || kind > FRAME_DELIVERED ||
        out->sealed.size < SEAL_OVERHEAD_BYTES)
        return -EBADMSG;
    out->kind = kind;
    out->prefix = span_of(in->rest.data, SPOOL_FRAME_PREFIX_BYTES);
    *in = rest;
    return 0;
}

int spool_frame_open(const struct keyring *keyring, const struct spool_head *head,
                     const struct spool_frame *frame, uint8_t **plain, size_t *size)
{
    *size = frame->sealed.size - SEAL_OVERHEAD_BYTES;
    *plain = malloc(*size + 1);
    return *plain ? keyring_open(keyring, scope_of(head), frame->prefix, frame->sealed, *plain)
                  : -ENOMEM;
}

void spool_frame_seek(struct reader *in, const struct spool_head *head)
{
    const uint8_t *end = in->rest.data + in->rest.size;
    const uint8_t *next =
        in->rest.size ? memmem(in->rest.data + 1, in->rest.size - 1, head->file_id, MARK_BYTES)
                      : NULL;

    in->rest = next ? span_of(next, end - next) : span_of(end, 0);
}

static int take_sound(const struct keyring *keyring, const struct spool_head *head,
                      struct reader *in, struct spool_frame *out)
{
    AUTO_FREE uint8_t *plain = NULL;
    struct reader rest = *in;
    size_t size;

    TRY(spool_frame_take(&rest, head, out));
    if (keyring)
        TRY(spool_frame_open(keyring, head, out, &plain, &size));
    *in = rest;
    return 0;
}

/* Or the rest of the one in which the file had ended. The file is mapped, so addresses tell. */
static bool has_empty_sector(const uint8_t *start, const uint8_t *end)
{
    static const uint8_t zeros[SECTOR_BYTES];
    const size_t rest = -(uintptr_t)start % SECTOR_BYTES;

    return (rest && rest <= (size_t)(end - start) && bytes_are_zero(start, rest)) ||
           memmem(start, end - start, zeros, sizeof zeros);
}

/* Whether a whole frame follows the bad one at the reader. It may be the keys that are wrong. */
static bool is_damage(const struct spool_head *head, struct reader in, bool after_reboot)
{
    const uint8_t *bad = in.rest.data;

    for (unsigned suspects = 0; suspects < SUSPECTS_MAX; suspects++) {
        struct spool_frame frame;

        spool_frame_seek(&in, head);
        if (!in.rest.size)
            return false;
        if (spool_frame_take(&in, head, &frame) == 0)
            return !after_reboot || !has_empty_sector(bad, frame.prefix.data);
    }
    return true;
}

/* For a first frame that does not open. A volume that was restored can lack its epoch's key. */
static bool may_have_other_keys(const struct spool_head *head, struct reader in)
{
    struct spool_frame frame;

    return spool_frame_take(&in, head, &frame) == 0 &&
           !has_empty_sector(frame.sealed.data, in.rest.data) &&
           !bytes_are_zero(in.rest.data - MARK_BYTES, MARK_BYTES);
}

int spool_survey(const struct keyring *keyring, const struct spool_head *head, struct span frames,
                 bool after_reboot, struct spool_survey *out)
{
    struct reader in = reader_of(frames);

    *out = (struct spool_survey){span_of(frames.data, 0), head->first_serial - 1,
                                 head->first_serial - 1, false};
    while (in.rest.size) {
        struct spool_frame frame;
        const int result = take_sound(keyring, head, &in, &frame);

        if (result == -EBADMSG) {
            out->is_damaged = is_damage(head, in, after_reboot) ||
                              (!out->sound.size && may_have_other_keys(head, in));
            return 0;
        }
        TRY(result);
        out->is_damaged = frame.kind == FRAME_OPERATION ? frame.serial != out->last_serial + 1
                                                        : frame.serial > out->last_serial;
        if (out->is_damaged)
            return 0;
        *(frame.kind == FRAME_OPERATION ? &out->last_serial : &out->delivered) = frame.serial;
        out->sound.size = frames.size - in.rest.size;
    }
    return 0;
}
