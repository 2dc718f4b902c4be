#include "client-module/store/store.h"

#include "common/text.h"

#include <string.h>
#include <time.h>

int store_listing_add(struct store_listing *listing, uint64_t cookie, uint64_t ino, mode_t type,
                      const char *name)
{
    char *copy;

    if (listing->count == listing->capacity) {
        size_t capacity = listing->capacity ? 2 * listing->capacity : 64;
        struct store_entry *entries = reallocarray(listing->entries, capacity, sizeof *entries);

        if (!entries)
            return -ENOMEM;
        listing->entries = entries;
        listing->capacity = capacity;
    }
    copy = strdup(name);
    if (!copy)
        return -ENOMEM;
    listing->entries[listing->count++] = (struct store_entry){cookie, ino, type, copy};
    return 0;
}

void store_listing_clear(struct store_listing *listing)
{
    for (size_t i = 0; i < listing->count; i++)
        free(listing->entries[i].name);
    free(listing->entries);
    *listing = (struct store_listing){0};
}

void store_extent_merge(const struct store_extent *extent, size_t first, size_t size, uint8_t *out)
{
    for (size_t i = 0; i < size; i++)
        out[i] = extent->changed[first + i] ? extent->data.data[first + i] : out[i];
}

void store_change_apply(const struct store_change *change, struct stat *stat)
{
    if (change->fields & STORE_MODE)
        stat->st_mode = (stat->st_mode & S_IFMT) | change->mode;
    if (change->fields & STORE_UID)
        stat->st_uid = change->uid;
    if (change->fields & STORE_GID)
        stat->st_gid = change->gid;
    if (change->fields & STORE_SIZE)
        stat->st_size = (off_t)change->size;
    if (change->fields & STORE_ATIME)
        stat->st_atim = change->atime;
    if (change->fields & STORE_MTIME)
        stat->st_mtim = change->mtime;
    if (change->fields & STORE_CTIME)
        stat->st_ctim = change->ctime;
}

void store_change_merge(struct store_change *into, const struct store_change *later)
{
    struct stat merged = {0};

    store_change_apply(into, &merged);
    store_change_apply(later, &merged);
    *into = (struct store_change){
        .fields = into->fields | later->fields,
        .mode = merged.st_mode,
        .uid = merged.st_uid,
        .gid = merged.st_gid,
        .atime = merged.st_atim,
        .mtime = merged.st_mtim,
        .ctime = merged.st_ctim,
    };
}

struct store_change store_change_now(unsigned time_fields)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return (struct store_change){.fields = time_fields, .atime = now, .mtime = now, .ctime = now};
}

struct store_alias store_alias_of(const uint8_t id[STORE_ID_BYTES])
{
    struct store_alias alias = {"object "};

    text_hex(id, STORE_ID_BYTES, alias.text + strlen(alias.text));
    return alias;
}
