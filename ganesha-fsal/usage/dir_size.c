#include "ganesha-fsal/usage/dir_size.h"

enum {
    STORED_NAME_BYTES = 64 /* ext4 takes 40 for a stored name, in blocks that are two-thirds full */
};

static int read_note(struct handle *body, struct dir_size *out)
{
    struct xattr_value stored;
    const int result = below_xattr_get(body, KEY_DIR_SIZE, &stored);

    *out = dir_size_decode(span_of(stored.bytes, result < 0 ? 0 : stored.size));
    return result == -ENODATA ? 0 : result;
}

int dir_size_note(struct handle *body, struct dir_size note)
{
    uint8_t bytes[DIR_SIZE_BYTES];
    struct writer out = writer_of(bytes, sizeof bytes);

    if (!note.generation)
        return 0;
    dir_size_encode(&out, note);
    TRY(below_xattr_set(body, KEY_DIR_SIZE, writer_span(&out), SETXATTR4_EITHER));
    return below_sync_on_ceph(body, NULL);
}

int dir_size_read(struct staged *object)
{
    struct dir_size stored;

    TRY(read_note(object->body, &stored));
    const uint32_t blocks = dir_size_blocks_at(stored, object->old_header.generation);
    /* A refused update has left it, and it would come into force with this one or a later. */
    const bool is_ahead = stored.generation > object->old_header.generation;

    object->dir_size = (struct dir_size){is_ahead ? object->header.generation : 0, blocks, blocks};
    return 0;
}

int dir_size_add_names(struct staged *object, struct handle *directory, unsigned count)
{
    struct dir_size *note = &object->dir_size;
    struct facts facts = {0};

    /* CephFS keeps no such blocks, and gives the bytes of a whole tree as its size. */
    if (!count || on_ceph())
        return 0;
    if (directory)
        TRY(below_facts(directory, &facts));
    const uint64_t bytes = MAX(facts.size, BLOCK_BYTES) + (uint64_t)count * STORED_NAME_BYTES;
    /* A mount cannot know how far behind the note is, yet must keep a batch within its promise. */
    const uint64_t most = note->blocks_before + (uint64_t)count * CHARGE_ENTRY_BLOCKS_MAX;
    const uint32_t blocks = MIN(MIN(bytes / BLOCK_BYTES - 1, most), UINT32_MAX);

    if (blocks > note->blocks_before)
        *note = (struct dir_size){object->header.generation, blocks, note->blocks_before};
    return 0;
}

int dir_size_move(struct handle *old_body, struct handle *new_body)
{
    struct xattr_value stored;
    struct header header;
    struct dir_size note;
    struct span sealed;

    TRY(read_note(old_body, &note));
    if (!note.generation)
        return 0;
    if (below_xattr_get(old_body, KEY_HEADER, &stored) < 0 ||
        header_decode(span_of(stored.bytes, stored.size), &header, &sealed) < 0)
        header.generation = UINT64_MAX;
    const uint32_t blocks = dir_size_blocks_at(note, header.generation);

    TRY(dir_size_note(new_body, (struct dir_size){1, blocks, blocks}));
    TRY(below_xattr_remove(old_body, KEY_DIR_SIZE));
    return below_sync_on_ceph(old_body, NULL);
}
