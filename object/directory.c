#include "object/directory.h"

#include "common/text.h"

#include <limits.h>
#include <sys/param.h>

int directory_hasher(const struct view *view, struct name_hasher **out)
{
    if (!S_ISDIR(view->version->meta.stat.st_mode))
        return -ENOTDIR;
    return keyring_name_hasher(view->env->keyring, version_name_wrapping(view->version),
                               view->version->meta.name_key, out);
}

int dir_name_hash(struct name_hasher *hasher, const char *text, struct dir_name *out)
{
    uint8_t hash[NAME_HASH_BYTES] = {0};
    struct reader in = reader_of(span_of(hash, sizeof hash));

    if (strlen(text) > NAME_MAX)
        return -ENAMETOOLONG;
    TRY(name_hash(hasher, text, hash));
    text_hex(hash, sizeof hash, out->stored);
    out->text = text;
    return reader_u64(&in, &out->position);
}

int dir_name_make(struct view *view, const char *text, struct dir_name *out)
{
    AUTO(name_hasher_free) struct name_hasher *hasher = NULL;

    TRY(directory_hasher(view, &hasher));
    memcpy(out->key, view->version->meta.name_key, sizeof out->key);
    return dir_name_hash(hasher, text, out);
}

int dir_name_confirm(struct view *view, struct dir_name *name)
{
    uint64_t position = name->position;

    if (memcmp(name->key, view->version->meta.name_key, sizeof name->key) != 0)
        TRY(dir_name_make(view, name->text, name));
    return name->position == position ? 0 : VERDICT_OVERTAKEN;
}

unsigned directory_deepest(const struct version *version)
{
    unsigned bits = version->blocks > 1 ? 64 - __builtin_clzll(version->blocks - 1) : 0;

    return MIN(bits, BUCKET_DEPTH_MAX);
}

/* A deeper block exists only once its parent has split, so the deepest that exists is the one. */
int directory_locate(struct view *view, uint64_t position, struct dir_bucket *out)
{
    struct bucket_reader bucket;

    for (out->depth = directory_deepest(view->version);; out->depth--) {
        out->index = bucket_index(position, out->depth);
        TRY(view_block(view, out->index, &out->block));
        if (out->block || out->depth == 0)
            break;
    }
    TRY(bucket_open(out->block, &bucket));
    if (bucket_index(position, bucket.depth) != out->index) /* it has split, and lacks a half */
        return view_refuse(view, VERDICT_DAMAGED, "list of entries");
    out->depth = bucket.depth;
    return 0;
}

int directory_find(struct view *view, uint64_t position, const char *name, struct dir_entry *out)
{
    struct dir_bucket bucket;

    TRY(directory_locate(view, position, &bucket));
    return bucket_find(bucket.block, name, out);
}

uint64_t directory_next_position(uint64_t position, unsigned depth)
{
    return (position | (UINT64_MAX >> depth)) + 1;
}

/* Keeps out[0..*count) in order, and drops the last if there is no room. */
static void insert_in_order(const struct dir_entry *entry, struct dir_entry *out, size_t *count,
                            size_t room)
{
    size_t at = *count;

    while (at > 0 && out[at - 1].position > entry->position)
        at--;
    if (at == room)
        return;
    *count = MIN(*count + 1, room);
    memmove(out + at + 1, out + at, (*count - at - 1) * sizeof *out);
    out[at] = *entry;
}

size_t directory_gather(struct view *view, uint64_t position, struct dir_entry *out, size_t room)
{
    struct bucket_reader entries;
    struct dir_bucket bucket;
    struct dir_entry entry;
    size_t count = 0;

    while (count < room && directory_locate(view, position, &bucket) == 0 &&
           bucket_open(bucket.block, &entries) == 0) {
        while (bucket_next(&entries, &entry) > 0)
            if (entry.position >= position)
                insert_in_order(&entry, out, &count, room);
        position = directory_next_position(position, bucket.depth);
        if (position == 0)
            break;
    }
    return count;
}

int directory_remove(struct edit *edit, const struct dir_name *name, mode_t type)
{
    struct dir_bucket bucket;
    uint8_t *block;

    TRY(directory_locate(edit->view, name->position, &bucket));
    TRY(edit_block(edit, bucket.index, &block));
    TRY(bucket_remove(block, name->text));
    edit->meta.stat.st_size--;
    edit->meta.stat.st_nlink -= S_ISDIR(type);
    return 0;
}

static int open_bucket(struct edit *edit, uint64_t index, uint8_t **block)
{
    TRY(edit_resize(edit, MAX(edit->header.blocks, index + 1)));
    return edit_block(edit, index, block);
}

int directory_add(struct edit *edit, const struct dir_name *name, const uint8_t *id, mode_t type)
{
    struct dir_entry entry = {.position = name->position, .type = type & S_IFMT};
    struct dir_bucket bucket;
    uint8_t *block;
    int result;

    memcpy(entry.id, id, OBJECT_ID_BYTES);
    if (!bucket_name_is_legal(name->text)) /* or the bucket would be damaged for good */
        return -EINVAL;
    TRY(text_format(entry.name, sizeof entry.name, "%s", name->text));
    TRY(directory_locate(edit->view, name->position, &bucket));
    TRY(open_bucket(edit, bucket.index, &block));
    while ((result = bucket_insert(block, &entry)) == -ENOSPC && bucket.depth < BUCKET_DEPTH_MAX) {
        uint8_t *sibling;

        TRY(open_bucket(edit, bucket.index | UINT64_C(1) << bucket.depth, &sibling));
        TRY(bucket_split(block, sibling));
        bucket.index = bucket_index(name->position, ++bucket.depth);
        TRY(edit_block(edit, bucket.index, &block));
    }
    edit->meta.stat.st_size++;
    edit->meta.stat.st_nlink += S_ISDIR(type);
    return result;
}

int directory_finish(struct edit *edit, struct timespec now)
{
    edit->meta.stat.st_mtim = now;
    edit->meta.stat.st_ctim = now;
    return edit->meta.stat.st_size ? 0 : edit_resize(edit, 0);
}
