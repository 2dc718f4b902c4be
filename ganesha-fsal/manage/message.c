#include "ganesha-fsal/manage/message.h"

#include "common/text.h"
#include "format/digest.h"

#include <string.h>

int removed_name_of(const char *volume, removed_name out)
{
    uint8_t digest[DIGEST_BYTES];

    TRY(digest_of(span_of_text(volume), digest));
    text_hex(digest, sizeof digest, stpcpy(out, REMOVED_PREFIX));
    return 0;
}

bool removed_name_is(const char *name)
{
    return strncmp(name, REMOVED_PREFIX, strlen(REMOVED_PREFIX)) == 0;
}

void manage_request_encode(struct writer *out, const struct manage_request *request)
{
    writer_u8(out, request->kind);
    writer_name(out, request->volume);
    writer_name(out, request->argument);
}

int manage_request_decode(struct span message, struct manage_request *out)
{
    struct reader in = reader_of(message);
    uint8_t kind;

    TRY(reader_u8(&in, &kind));
    TRY(reader_name(&in, out->volume));
    TRY(reader_name(&in, out->argument));
    out->kind = kind;
    return kind >= MANAGE_KINDS || strchr(out->volume, '/') ? -EBADMSG : reader_end(&in);
}

void manage_volume_encode(struct writer *out, const struct volume_usage *volume)
{
    writer_name(out, volume->name);
    writer_copy(out, volume->id, VOLUME_ID_BYTES);
    writer_u32(out, volume->owner);
    writer_u64(out, volume->quota);
    writer_u8(out, volume->has_own_quota);
    writer_u8(out, volume->is_counted);
    charge_encode(out, volume->used);
    writer_u64(out, volume->nameless_bytes);
    writer_u64(out, volume->snapshot_bytes);
}

/* No volume has an empty name. */
void manage_result_encode(struct writer *out, int result)
{
    writer_name(out, "");
    writer_u16(out, -result);
}

int manage_answer_decode(struct span message, struct volume_usage *out, struct span *value)
{
    struct reader in = reader_of(message);
    uint8_t has_own_quota, is_counted;
    uint16_t error;

    TRY(reader_name(&in, out->name));
    if (!*out->name) {
        TRY(reader_u16(&in, &error));
        *value = in.rest;
        return -error;
    }
    TRY(reader_copy(&in, out->id, VOLUME_ID_BYTES));
    TRY(reader_u32(&in, &out->owner));
    TRY(reader_u64(&in, (uint64_t *)&out->quota));
    TRY(reader_u8(&in, &has_own_quota));
    TRY(reader_u8(&in, &is_counted));
    TRY(charge_decode(&in, &out->used));
    TRY(reader_u64(&in, (uint64_t *)&out->nameless_bytes));
    TRY(reader_u64(&in, (uint64_t *)&out->snapshot_bytes));
    out->has_own_quota = has_own_quota;
    out->is_counted = is_counted;
    return reader_end(&in) ?: 1;
}
