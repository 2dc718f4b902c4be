#include "object/bucket.h"

#include <dirent.h>
#include <string.h>

enum {
    PREAMBLE_BYTES = 3
};

int bucket_open(const uint8_t *block, struct bucket_reader *out)
{
    *out = (struct bucket_reader){.in = reader_of(span_of(block, block ? BLOCK_BYTES : 0))};
    if (!block)
        return 0;
    TRY(reader_u8(&out->in, &out->depth));
    TRY(reader_u16(&out->in, &out->left));
    return out->depth <= BUCKET_DEPTH_MAX ? 0 : VERDICT_DAMAGED;
}

static void put_preamble(uint8_t *block, uint8_t depth, uint16_t count)
{
    struct writer out = writer_of(block, PREAMBLE_BYTES);

    writer_u8(&out, depth);
    writer_u16(&out, count);
}

bool bucket_name_is_legal(const char *name)
{
    return *name && !strchr(name, '/') && strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

int bucket_next(struct bucket_reader *bucket, struct dir_entry *out)
{
    uint8_t type;

    if (!bucket->left)
        return 0;
    bucket->left--;
    TRY(reader_u64(&bucket->in, &out->position));
    TRY(reader_copy(&bucket->in, out->id, sizeof out->id));
    TRY(reader_u8(&bucket->in, &type));
    TRY(reader_name(&bucket->in, out->name));
    out->type = DTTOIF((mode_t)type);
    return type < 16 && bucket_name_is_legal(out->name) ? 1 : VERDICT_DAMAGED;
}

int bucket_check(const uint8_t *block, uint64_t index)
{
    const uint64_t first_position = bucket_index(index, 64); /* reversed again */
    struct bucket_reader bucket;
    struct dir_entry entry;
    int result;

    TRY(bucket_open(block, &bucket));
    if (index >> bucket.depth)
        return VERDICT_DAMAGED;
    while ((result = bucket_next(&bucket, &entry)) > 0)
        if ((entry.position & ~(UINT64_MAX >> bucket.depth)) != first_position)
            return VERDICT_DAMAGED;
    return result;
}

static void put_entry(struct writer *out, const struct dir_entry *entry)
{
    writer_u64(out, entry->position);
    writer_copy(out, entry->id, sizeof entry->id);
    writer_u8(out, IFTODT(entry->type));
    writer_name(out, entry->name);
}

/* Where an entry lies in its block. With no name, start is the end of the last entry. */
struct extent {
    size_t start;
    size_t end;
    struct bucket_reader whole;
};

static int scan(const uint8_t *block, const char *name, struct dir_entry *entry, struct extent *out)
{
    struct bucket_reader bucket;

    TRY(bucket_open(block, &bucket));
    out->whole = bucket;
    for (;;) {
        int result;

        out->start = BLOCK_BYTES - bucket.in.rest.size;
        result = bucket_next(&bucket, entry);
        out->end = BLOCK_BYTES - bucket.in.rest.size;
        if (result <= 0)
            return result == 0 && name ? -ENOENT : result;
        if (name && strcmp(entry->name, name) == 0)
            return 0;
    }
}

int bucket_find(const uint8_t *block, const char *name, struct dir_entry *out)
{
    struct extent extent;

    return scan(block, name, out, &extent);
}

int bucket_insert(uint8_t *block, const struct dir_entry *entry)
{
    uint8_t bytes[sizeof *entry];
    struct writer out = writer_of(bytes, sizeof bytes);
    struct dir_entry scratch;
    struct extent free_space;

    TRY(scan(block, NULL, &scratch, &free_space));
    put_entry(&out, entry);
    if (out.size > BLOCK_BYTES - free_space.start)
        return -ENOSPC;
    memcpy(block + free_space.start, bytes, out.size);
    put_preamble(block, free_space.whole.depth, free_space.whole.left + 1);
    return 0;
}

int bucket_remove(uint8_t *block, const char *name)
{
    struct dir_entry entry;
    struct extent found;

    TRY(scan(block, name, &entry, &found));
    memmove(block + found.start, block + found.end, BLOCK_BYTES - found.end);
    memset(block + BLOCK_BYTES - (found.end - found.start), 0, found.end - found.start);
    put_preamble(block, found.whole.depth, found.whole.left - 1);
    return 0;
}

int bucket_split(uint8_t *block, uint8_t *sibling)
{
    uint8_t old[BLOCK_BYTES];
    struct writer halves[2] = {writer_of(block, BLOCK_BYTES), writer_of(sibling, BLOCK_BYTES)};
    uint16_t counts[2] = {0, 0};
    struct bucket_reader bucket;
    struct dir_entry entry;
    int result;

    memcpy(old, block, BLOCK_BYTES);
    TRY(bucket_open(old, &bucket));
    for (int half = 0; half < 2; half++) {
        memset(halves[half].data, 0, BLOCK_BYTES);
        writer_claim(&halves[half], PREAMBLE_BYTES);
    }
    while ((result = bucket_next(&bucket, &entry)) > 0) {
        unsigned half = (entry.position >> (63 - bucket.depth)) & 1;

        put_entry(&halves[half], &entry);
        counts[half]++;
    }
    for (int half = 0; half < 2; half++)
        put_preamble(halves[half].data, bucket.depth + 1, counts[half]);
    return result;
}

uint64_t bucket_index(uint64_t position, unsigned depth)
{
    uint64_t index = 0;

    for (unsigned bit = 0; bit < depth; bit++)
        index |= ((position >> (63 - bit)) & 1) << bit;
    return index;
}
