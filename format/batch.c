#include "format/batch.h"

#include "format/header.h"

#include <string.h>

void update_number_encode(struct writer *out, const struct update_number *number)
{
    writer_u64(out, number->mount_id);
    writer_u8(out, number->slot);
    writer_u64(out, number->first);
    writer_u64(out, number->last);
}

int update_number_decode(struct reader *in, struct update_number *out)
{
    TRY(reader_u64(in, &out->mount_id));
    TRY(reader_u8(in, &out->slot));
    TRY(reader_u64(in, &out->first));
    TRY(reader_u64(in, &out->last));
    return out->slot < NUMBER_SLOTS && out->first <= out->last ? 0 : -EBADMSG;
}

static void encode_object(struct writer *out, const struct manifest_object *object)
{
    uint8_t bytes[STAGE_BYTES_MAX];
    struct writer stage = writer_of(bytes, sizeof bytes);

    stage_encode(&stage, &object->stage);
    writer_u8(out, object->is_directory);
    writer_opaque(out, object->handle);
    writer_opaque(out, writer_span(&stage));
    writer_u8(out, object->write_count);
    for (unsigned i = 0; i < object->write_count; i++) {
        writer_u64(out, object->writes[i].offset);
        writer_u32(out, object->writes[i].length);
    }
}

void manifest_encode(struct writer *out, const struct manifest *manifest)
{
    update_number_encode(out, &manifest->number);
    writer_u16(out, manifest->object_count);
    for (unsigned i = 0; i < manifest->object_count; i++)
        encode_object(out, &manifest->objects[i]);
    writer_u16(out, manifest->name_count);
    for (const struct manifest_name *name = manifest->names;
         name < manifest->names + manifest->name_count; name++) {
        writer_u16(out, name->directory);
        writer_copy(out, name->hash, NAME_HASH_BYTES);
        writer_u16(out, name->before);
        writer_u16(out, name->after);
    }
}

/* What is left for the objects that are still to be read. */
struct allowance {
    struct manifest_write *writes;
    size_t write_count;
    size_t body_bytes;
};

static int decode_write(struct reader *in, struct allowance *left)
{
    struct manifest_write *write = left->writes;

    if (!left->write_count)
        return -EBADMSG;
    TRY(reader_u64(in, &write->offset));
    TRY(reader_u32(in, &write->length));
    if (!write->length || write->length > left->body_bytes || write->length % BLOCK_BYTES ||
        write->offset % BLOCK_BYTES)
        return -EBADMSG;
    *left = (struct allowance){write + 1, left->write_count - 1, left->body_bytes - write->length};
    return 0;
}

static int decode_object(struct reader *in, struct allowance *left, struct manifest_object *out)
{
    uint8_t is_directory;
    struct span stage;

    TRY(reader_u8(in, &is_directory));
    TRY(reader_opaque(in, BATCH_HANDLE_BYTES_MAX, &out->handle));
    TRY(reader_opaque(in, STAGE_BYTES_MAX, &stage));
    TRY(stage_decode(stage, &out->stage));
    if (is_directory > 1 ||
        (out->handle.size ? out->stage.flags & ~STAGE_SET_MODE : out->stage.flags != STAGE_CREATE))
        return -EBADMSG;
    out->is_directory = is_directory;
    out->writes = left->writes;
    TRY(reader_u8(in, &out->write_count));
    for (unsigned i = 0; i < out->write_count; i++)
        TRY(decode_write(in, left));
    return 0;
}

static bool exists(const struct manifest *manifest, uint16_t place)
{
    return place < manifest->object_count && manifest->objects[place].handle.size;
}

static int decode_name(struct reader *in, const struct manifest *manifest,
                       struct manifest_name *out)
{
    TRY(reader_u16(in, &out->directory));
    TRY(reader_copy(in, out->hash, NAME_HASH_BYTES));
    TRY(reader_u16(in, &out->before));
    TRY(reader_u16(in, &out->after));
    if (out->directory >= manifest->object_count ||
        !manifest->objects[out->directory].is_directory || out->before == out->after ||
        (out->after != BATCH_NOBODY && out->after >= manifest->object_count))
        return -EBADMSG;
    if (out->before != BATCH_NOBODY &&
        !(exists(manifest, out->before) && exists(manifest, out->directory)))
        return -EBADMSG;
    for (const struct manifest_name *earlier = manifest->names; earlier < out; earlier++)
        if (earlier->directory == out->directory &&
            memcmp(earlier->hash, out->hash, NAME_HASH_BYTES) == 0)
            return -EBADMSG;
    return 0;
}

void manifest_count_gains(const struct manifest *manifest, int gains[BATCH_OBJECTS_MAX])
{
    memset(gains, 0, BATCH_OBJECTS_MAX * sizeof *gains);
    for (const struct manifest_name *name = manifest->names;
         name < manifest->names + manifest->name_count; name++) {
        if (name->before != BATCH_NOBODY)
            gains[name->before]--;
        if (name->after != BATCH_NOBODY)
            gains[name->after]++;
    }
}

static int check_gains(const struct manifest *manifest)
{
    int gains[BATCH_OBJECTS_MAX];

    manifest_count_gains(manifest, gains);
    for (unsigned i = 0; i < manifest->object_count; i++) {
        const bool is_new = !exists(manifest, i);

        if ((is_new && gains[i] < 1) || (manifest->objects[i].is_directory && gains[i] > is_new))
            return -EBADMSG;
    }
    return 0;
}

int manifest_decode(struct span bytes, size_t body_bytes, struct manifest *out)
{
    struct allowance left = {out->writes, BATCH_WRITES_MAX, body_bytes};
    struct reader in = reader_of(bytes);

    TRY(update_number_decode(&in, &out->number));
    TRY(reader_u16(&in, &out->object_count));
    if (!out->object_count || out->object_count > BATCH_OBJECTS_MAX)
        return -EBADMSG;
    for (unsigned i = 0; i < out->object_count; i++)
        TRY(decode_object(&in, &left, &out->objects[i]));
    TRY(reader_u16(&in, &out->name_count));
    if (left.body_bytes || out->name_count > BATCH_NAMES_MAX)
        return -EBADMSG;
    for (unsigned i = 0; i < out->name_count; i++)
        TRY(decode_name(&in, out, &out->names[i]));
    TRY(check_gains(out));
    return reader_end(&in);
}
