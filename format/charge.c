#include "format/charge.h"

#include "common/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

void charge_add(struct charge *sum, struct charge change)
{
    (void)__builtin_add_overflow(sum->bytes, change.bytes, &sum->bytes);
    (void)__builtin_add_overflow(sum->files, change.files, &sum->files);
}

void charge_subtract(struct charge *sum, struct charge change)
{
    (void)__builtin_sub_overflow(sum->bytes, change.bytes, &sum->bytes);
    (void)__builtin_sub_overflow(sum->files, change.files, &sum->files);
}

void charge_encode(struct writer *out, struct charge charge)
{
    writer_u64(out, charge.bytes);
    writer_u64(out, charge.files);
}

int charge_decode(struct reader *in, struct charge *out)
{
    TRY(reader_u64(in, (uint64_t *)&out->bytes));
    return reader_u64(in, (uint64_t *)&out->files);
}

void dir_size_encode(struct writer *out, struct dir_size size)
{
    writer_u64(out, size.generation);
    writer_u32(out, size.blocks);
    writer_u32(out, size.blocks_before);
}

struct dir_size dir_size_decode(struct span value)
{
    struct reader in = reader_of(value);
    struct dir_size size;

    if (reader_u64(&in, &size.generation) < 0 || reader_u32(&in, &size.blocks) < 0 ||
        reader_u32(&in, &size.blocks_before) < 0 || reader_end(&in) < 0)
        return (struct dir_size){0};
    return size;
}

uint32_t dir_size_blocks_at(struct dir_size size, uint64_t generation)
{
    return generation >= size.generation ? size.blocks : size.blocks_before;
}

int64_t charge_of_body(uint64_t blocks, uint32_t spill_bytes)
{
    return CHARGE_INODE_BYTES + (int64_t)layout_body_bytes(blocks, spill_bytes);
}

int64_t charge_of_stored(struct span header, uint64_t size, struct dir_size dir_size)
{
    struct header decoded;
    struct span sealed;

    if (header_decode(header, &decoded, &sealed) == 0)
        return charge_of_body(decoded.blocks, decoded.spill_bytes) +
               (int64_t)dir_size_blocks_at(dir_size, decoded.generation) * BLOCK_BYTES;
    return CHARGE_INODE_BYTES +
           (int64_t)(MIN(layout_blocks_for(size), BLOCKS_MAX) + dir_size.blocks) * BLOCK_BYTES;
}

int quota_parse(const char *text, int64_t *out)
{
    uint64_t bytes = QUOTA_NONE;

    if (strcasecmp(text, "none") != 0)
        TRY(text_size(text, QUOTA_NONE - 1, &bytes));
    if (bytes < BLOCK_BYTES)
        return -ERANGE;
    *out = (int64_t)bytes;
    return 0;
}

void quota_spell(int64_t quota, char out[QUOTA_TEXT_BYTES])
{
    (void)snprintf(out, QUOTA_TEXT_BYTES, quota == QUOTA_NONE ? "none" : "%" PRId64, quota);
}

int quota_decode(struct span value, int64_t *out)
{
    char text[QUOTA_TEXT_BYTES];

    TRY(text_format(text, sizeof text, "%.*s", (int)value.size, (const char *)value.data));
    return quota_parse(text, out);
}

void room_encode(struct writer *out, const struct room *room)
{
    writer_u64(out, room->quota_bytes);
    writer_u64(out, room->free_bytes);
    writer_u64(out, room->files);
}

int room_decode(struct span value, struct room *out)
{
    struct reader in = reader_of(value);

    TRY(reader_u64(&in, &out->quota_bytes));
    TRY(reader_u64(&in, &out->free_bytes));
    TRY(reader_u64(&in, &out->files));
    return out->free_bytes <= out->quota_bytes ? reader_end(&in) : -EBADMSG;
}
