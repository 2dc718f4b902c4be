#include "ganesha-fsal/journal/redo.h"

#include "format/header.h"
#include "ganesha-fsal/journal/frame.h"

#include <string.h>
#include <sys/param.h>

enum {
    EDIT_BYTES = 17,
    OBJECT_FIXED_BYTES = 28 + DIR_SIZE_BYTES,
    MOVE_BYTES = 7 + NAME_HASH_BYTES,
    RECORD_FIXED_BYTES = 5 + 2 * 256 + 16 + 21,
    MODE_MAX = 01777,
};

enum object_flag {
    SETS_MODE = 1,
    HAS_DIR_SIZE = 2,
};

struct edit edit_clip(struct edit edit, uint64_t from, uint64_t to)
{
    uint64_t start = MAX(edit.offset, from);
    uint64_t end = MIN(edit.offset + edit.length, to);

    if (start >= end)
        return (struct edit){.kind = edit.kind};
    return (struct edit){edit.kind, start, end - start,
                         edit.data ? edit.data + (start - edit.offset) : NULL};
}

bool name_change_creates(enum name_change_kind kind)
{
    return kind == NAME_CREATE_FILE || kind == NAME_CREATE_DIRECTORY;
}

size_t redo_room(const struct redo *redo)
{
    size_t size = RECORD_FIXED_BYTES + (size_t)redo->move_count * MOVE_BYTES;

    for (unsigned i = 0; i < redo->object_count; i++) {
        const struct redo_object *object = &redo->objects[i];

        size += OBJECT_FIXED_BYTES + object->header.size + object->old_header.size +
                object->body.size + object->directory.size;
        for (unsigned j = 0; j < object->edit_count; j++) {
            struct edit edit = edit_clip(object->edits[j], 0, object->direct_from);

            size += EDIT_BYTES + (edit.kind == EDIT_WRITE ? edit.length : 0);
        }
    }
    return size;
}

static void encode_edit(struct writer *out, struct edit edit)
{
    writer_u8(out, edit.kind);
    writer_u64(out, edit.offset);
    writer_u64(out, edit.length);
    if (edit.data)
        writer_copy(out, edit.data, edit.length);
}

static int decode_edit(struct reader *in, struct edit *out)
{
    struct span data = {0};
    uint8_t kind;

    TRY(reader_u8(in, &kind));
    TRY(reader_u64(in, &out->offset));
    TRY(reader_u64(in, &out->length));
    if (kind > EDIT_DEALLOCATE || out->offset > INT64_MAX || out->length > INT64_MAX - out->offset)
        return -EBADMSG;
    if (kind == EDIT_WRITE)
        TRY(reader_span(in, out->length, &data));
    out->kind = kind;
    out->data = data.data;
    return 0;
}

static void encode_object(struct writer *out, const struct redo_object *object)
{
    writer_opaque(out, object->header);
    writer_opaque(out, object->old_header);
    writer_opaque(out, object->body);
    writer_opaque(out, object->directory);
    writer_u8(out, (object->sets_mode ? SETS_MODE : 0) |
                       (object->dir_size.generation ? HAS_DIR_SIZE : 0));
    if (object->dir_size.generation)
        dir_size_encode(out, object->dir_size);
    writer_u16(out, object->mode);
    writer_u64(out, object->direct_from);
    writer_u8(out, object->edit_count);
    for (unsigned i = 0; i < object->edit_count; i++)
        encode_edit(out, edit_clip(object->edits[i], 0, object->direct_from));
}

static int decode_object(struct reader *in, struct edit *edits, size_t room,
                         struct redo_object *out)
{
    struct span note = {0};
    uint8_t flags;

    TRY(reader_opaque(in, HEADER_BYTES_MAX, &out->header));
    TRY(reader_opaque(in, HEADER_BYTES_MAX, &out->old_header));
    TRY(reader_opaque(in, LOG_HANDLE_BYTES_MAX, &out->body));
    TRY(reader_opaque(in, LOG_HANDLE_BYTES_MAX, &out->directory));
    TRY(reader_u8(in, &flags));
    if (flags & HAS_DIR_SIZE)
        TRY(reader_span(in, DIR_SIZE_BYTES, &note));
    out->dir_size = dir_size_decode(note);
    TRY(reader_u16(in, &out->mode));
    TRY(reader_u64(in, &out->direct_from));
    TRY(reader_u8(in, &out->edit_count));
    if (flags > (SETS_MODE | HAS_DIR_SIZE) || (note.size && !out->dir_size.generation) ||
        out->mode > MODE_MAX || out->edit_count > room)
        return -EBADMSG;
    out->sets_mode = flags & SETS_MODE;
    out->edits = edits;
    for (unsigned i = 0; i < out->edit_count; i++)
        TRY(decode_edit(in, &edits[i]));
    return 0;
}

static void encode_moves(struct writer *out, const struct redo *redo)
{
    writer_u64(out, redo->temp_prefix);
    writer_u16(out, redo->move_count);
    for (unsigned i = 0; i < redo->move_count; i++) {
        const struct redo_move *move = &redo->moves[i];

        writer_u8(out, move->is_out);
        writer_u16(out, move->directory);
        writer_u16(out, move->object);
        writer_u16(out, move->temp);
        writer_copy(out, move->hash, NAME_HASH_BYTES);
    }
}

static int decode_move(struct reader *in, const struct redo *redo, struct redo_move *out)
{
    uint8_t is_out;

    TRY(reader_u8(in, &is_out));
    TRY(reader_u16(in, &out->directory));
    TRY(reader_u16(in, &out->object));
    TRY(reader_u16(in, &out->temp));
    out->is_out = is_out;
    if (is_out > 1 || out->directory >= redo->object_count || out->object >= redo->object_count)
        return -EBADMSG;
    return reader_copy(in, out->hash, NAME_HASH_BYTES);
}

static int decode_moves(struct reader *in, struct redo *out)
{
    TRY(reader_u64(in, &out->temp_prefix));
    TRY(reader_u16(in, &out->move_count));
    if (out->move_count > REDO_MOVES_MAX)
        return -EBADMSG;
    out->moves = calloc(out->move_count + 1, sizeof *out->moves);
    if (!out->moves)
        return -ENOMEM;
    for (unsigned i = 0; i < out->move_count; i++)
        TRY(decode_move(in, out, &out->moves[i]));
    return 0;
}

static int decode_number(struct reader *in, struct redo_number *out)
{
    TRY(reader_u64(in, &out->mount_id));
    TRY(reader_u32(in, &out->uid));
    TRY(reader_u8(in, &out->slot));
    TRY(reader_u64(in, &out->value));
    return out->slot < NUMBER_SLOTS && out->value ? 0 : -EBADMSG;
}

static void encode_change(struct writer *out, const struct redo *redo)
{
    writer_u8(out, redo->kind);
    writer_u8(out, redo->from);
    writer_u8(out, redo->to);
    writer_u8(out, redo->subject);
    writer_name(out, redo->from_name);
    writer_name(out, redo->to_name);
}

void redo_encode(struct writer *out, const struct redo *redo)
{
    writer_u8(out, redo->kind == NAME_BATCH ? 0 : redo->object_count);
    if (redo->kind == NAME_BATCH)
        writer_u16(out, redo->object_count);
    for (unsigned i = 0; i < redo->object_count; i++)
        encode_object(out, &redo->objects[i]);
    (redo->kind == NAME_BATCH ? encode_moves : encode_change)(out, redo);
    if (redo->number.value || redo->charge.bytes || redo->charge.files)
        charge_encode(out, redo->charge);
    if (!redo->number.value)
        return;
    writer_u64(out, redo->number.mount_id);
    writer_u32(out, redo->number.uid);
    writer_u8(out, redo->number.slot);
    writer_u64(out, redo->number.value);
}

/* A place is given exactly where the kind of change needs one. */
static int decode_place(struct reader *in, const struct redo *redo, bool needed, uint8_t *out)
{
    TRY(reader_u8(in, out));
    return (needed ? *out < redo->object_count : *out == REDO_NOBODY) ? 0 : -EBADMSG;
}

static int decode_name(struct reader *in, bool needed, char out[256])
{
    TRY(reader_name(in, out));
    if (strchr(out, '/') || strcmp(out, ".") == 0 || strcmp(out, "..") == 0)
        return -EBADMSG;
    return needed == (*out != '\0') ? 0 : -EBADMSG;
}

static int decode_change(struct reader *in, struct redo *out)
{
    uint8_t kind;

    TRY(reader_u8(in, &kind));
    if (kind > NAME_RENAME)
        return -EBADMSG;
    out->kind = kind;

    const bool creates = name_change_creates(out->kind);
    const bool loses = kind == NAME_REMOVE || kind == NAME_RENAME;
    const bool gains = kind != NAME_NONE && kind != NAME_REMOVE;
    const bool new_volume = creates && out->object_count == 1;

    TRY(decode_place(in, out, loses, &out->from));
    TRY(decode_place(in, out, gains && !new_volume, &out->to));
    TRY(decode_place(in, out, creates || kind == NAME_LINK, &out->subject));
    TRY(decode_name(in, loses || creates, out->from_name));
    return decode_name(in, gains, out->to_name);
}

int redo_decode(struct span record, struct redo *out)
{
    struct reader in = reader_of(record);
    size_t edit_count = 0;
    uint8_t few;

    *out = (struct redo){0};
    TRY(reader_u8(&in, &few));
    out->object_count = few;
    if (!few) {
        out->kind = NAME_BATCH;
        TRY(reader_u16(&in, &out->object_count));
    }
    if (!out->object_count || out->object_count > (few ? REDO_OBJECTS_MAX : BATCH_OBJECTS_MAX))
        return -EBADMSG;
    const size_t edits_max = few ? TRANSACTION_EDITS_MAX : BATCH_WRITES_MAX;

    out->objects = calloc(out->object_count, sizeof *out->objects);
    out->decoded_edits = malloc(edits_max * sizeof *out->decoded_edits);
    if (!out->objects || !out->decoded_edits)
        return -ENOMEM;
    for (unsigned i = 0; i < out->object_count; i++) {
        TRY(decode_object(&in, out->decoded_edits + edit_count, edits_max - edit_count,
                          &out->objects[i]));
        edit_count += out->objects[i].edit_count;
    }
    TRY(few ? decode_change(&in, out) : decode_moves(&in, out));
    if (in.rest.size)
        TRY(charge_decode(&in, &out->charge));
    if (in.rest.size)
        TRY(decode_number(&in, &out->number));
    return reader_end(&in);
}

int redo_volume_id(const struct redo *redo, uint8_t out[VOLUME_ID_BYTES])
{
    struct header header;
    struct span sealed;

    TRY(header_decode(redo->objects->header, &header, &sealed));
    memcpy(out, header.volume_id, VOLUME_ID_BYTES);
    return 0;
}

void redo_clear(struct redo *decoded)
{
    free(TAKE(decoded->objects));
    free(TAKE(decoded->moves));
    free(TAKE(decoded->decoded_edits));
}
