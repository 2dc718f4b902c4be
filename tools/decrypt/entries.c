#include "tools/decrypt/entries.h"

#include "object/directory.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

struct listing {
    struct scan_sink sink;
    struct name_hasher *hasher;
    struct entries *entries;
};

struct entry *entries_next(const struct entries *entries, const struct entry *previous)
{
    return previous ? previous->by_name.next : entries->by_name;
}

struct entry *entries_by_name(const struct entries *entries, const char *name)
{
    struct entry *entry;

    HASH_FIND(by_name, entries->by_name, name, strlen(name), entry);
    return entry;
}

struct entry *entries_by_stored(const struct entries *entries, const char *stored)
{
    struct entry *entry;

    HASH_FIND(by_stored, entries->by_stored, stored, strlen(stored), entry);
    return entry;
}

static int add_entry(struct listing *listing, const struct dir_entry *found)
{
    struct entries *entries = listing->entries;
    const size_t length = strlen(found->name);
    struct dir_name name;

    TRY(dir_name_hash(listing->hasher, found->name, &name));
    if (entries_by_name(entries, found->name))
        return VERDICT_DAMAGED;
    AUTO_FREE struct entry *made = calloc(1, sizeof *made + length + 1);
    if (!made)
        return -ENOMEM;
    memcpy(made->stored, name.stored, sizeof made->stored);
    memcpy(made->id, found->id, sizeof made->id);
    memcpy(made->name, found->name, length + 1);
    made->type = found->type;
    HASH_ADD_KEYPTR(by_name, entries->by_name, made->name, length, made);
    if (!made->by_name.tbl)
        return -ENOMEM;
    struct entry *entry = TAKE(made);
    HASH_ADD_KEYPTR(by_stored, entries->by_stored, entry->stored, strlen(entry->stored), entry);
    return entry->by_stored.tbl ? 0 : -ENOMEM;
}

static int add_bucket(struct listing *listing, const uint8_t *block)
{
    struct bucket_reader bucket;
    struct dir_entry found;
    int result;

    TRY(bucket_open(block, &bucket));
    while ((result = bucket_next(&bucket, &found)) > 0)
        TRY(add_entry(listing, &found));
    return result;
}

static int take_buckets(struct scan_sink *sink, uint64_t first, struct span plain)
{
    struct listing *listing = (struct listing *)sink;

    (void)first;
    for (size_t at = 0; at < plain.size; at += BLOCK_BYTES) {
        int result = add_bucket(listing, plain.data + at);

        if (is_own_failure(result))
            return result;
        listing->entries->damaged |= result < 0;
    }
    return 0;
}

static int miss_buckets(struct scan_sink *sink, unsigned level, uint64_t first, uint64_t end,
                        int why)
{
    struct entries *entries = ((struct listing *)sink)->entries;

    (void)level, (void)first, (void)end;
    entries->unread |= why == -EIO;
    entries->damaged |= why != -EIO;
    return 0;
}

int entries_read(struct stored *directory, struct entries *out)
{
    const struct version *version = directory->view.version;
    AUTO(name_hasher_free) struct name_hasher *hasher = NULL;
    int result = directory_hasher(&directory->view, &hasher);
    struct listing listing = {{take_buckets, miss_buckets}, hasher, out};

    if (result == 0)
        result = scan_blocks(&directory->source.source, &directory->view, &listing.sink);
    out->damaged |= result < 0 ||
                    (!out->unread && HASH_CNT(by_name, out->by_name) != version->meta.stat.st_size);
    return is_own_failure(result) ? result : 0;
}

void entries_clear(struct entries *entries)
{
    struct entry *entry = entries->by_name;

    HASH_CLEAR(by_stored, entries->by_stored);
    HASH_CLEAR(by_name, entries->by_name);
    while (entry) {
        struct entry *next = entry->by_name.next;

        free(entry);
        entry = next;
    }
    *entries = (struct entries){0};
}

void entries_spare_name(const struct entries *entries, int taken, const char *name,
                        const char *suffix, char out[256])
{
    enum {
        STEM_MAX = NAME_MAX - 32
    };
    size_t length = strnlen(name, STEM_MAX);
    struct stat status;

    while (length && ((uint8_t)name[length] & 0xc0) == 0x80) /* not inside a UTF-8 sequence */
        length--;
    for (unsigned number = 0;; number++) {
        /* With no precision, zero has no digits. */
        (void)snprintf(out, NAME_MAX + 1, "%.*s%s%.0u", (int)length, name, suffix, number);
        if (!entries_by_name(entries, out) && fstatat(taken, out, &status, AT_SYMLINK_NOFOLLOW))
            return;
    }
}
