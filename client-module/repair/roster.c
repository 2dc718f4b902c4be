#include "client-module/repair/roster.h"

#include <sys/param.h>

enum {
    LOAD_TRIES = 50
};

static int add_child(struct roster *roster, const struct dir_entry *entry)
{
    AUTO_FREE char *text = strdup(entry->name);
    struct child child = {.type = entry->type};

    if (!text)
        return -ENOMEM;
    if (roster->count == roster->capacity) {
        size_t capacity = MAX(2 * roster->capacity, (size_t)PAGE_ENTRIES);
        struct child *children = reallocarray(roster->children, capacity, sizeof child);

        if (!children)
            return -ENOMEM;
        roster->children = children;
        roster->capacity = capacity;
    }
    TRY(dir_name_hash(roster->hasher, text, &child.name));
    child.name.text = TAKE(text);
    memcpy(child.id, entry->id, OBJECT_ID_BYTES);
    roster->children[roster->count++] = child;
    roster->subdirectories += S_ISDIR(entry->type);
    return 0;
}

/* Only a faulty client can have sealed one that is not. */
static bool is_well_formed(uint64_t index, const uint8_t *block)
{
    struct bucket_reader bucket;
    struct dir_entry entry;
    int result = bucket_open(block, &bucket) < 0 || index >> bucket.depth ? -EBADMSG : 1;

    while (result > 0)
        result = bucket_next(&bucket, &entry);
    return result == 0;
}

static int take_bucket(struct roster *roster, uint64_t index, const uint8_t *block)
{
    const uint64_t first = bucket_index(index, 64) >> (64 - BUCKET_DEPTH_MAX); /* reversed again */
    struct bucket_reader bucket;
    struct dir_entry entry;

    if (!is_well_formed(index, block))
        return stretches_add(&roster->scan.lost, index, index + 1);
    TRY(bucket_open(block, &bucket));
    while (bucket_next(&bucket, &entry) > 0)
        TRY(add_child(roster, &entry));
    return stretches_add(&roster->covered, first,
                         first + (UINT64_C(1) << (BUCKET_DEPTH_MAX - bucket.depth)));
}

static int take_buckets(void *roster, uint64_t first, size_t count, const uint8_t *plain)
{
    for (size_t i = 0; i < count; i++)
        TRY(take_bucket(roster, first + i, plain + i * BLOCK_BYTES));
    return 0;
}

static int find_gaps(struct roster *roster)
{
    const uint64_t end = UINT64_C(1) << BUCKET_DEPTH_MAX;
    uint64_t reached = 0;

    stretches_tidy(&roster->covered);
    for (size_t i = 0; i < roster->covered.count; i++) {
        if (reached < roster->covered.all[i].first)
            TRY(stretches_add(&roster->gaps, reached, roster->covered.all[i].first));
        reached = roster->covered.all[i].end;
    }
    return reached < end ? stretches_add(&roster->gaps, reached, end) : 0;
}

static int compare_to_child(const void *stored, const void *child)
{
    return strcmp(stored, ((const struct child *)child)->name.stored);
}

static int compare_children(const void *left, const void *right)
{
    return compare_to_child(((const struct child *)left)->name.stored, right);
}

static int load_once(struct roster *roster, struct object *directory)
{
    struct nfs_fh fh = object_handle(directory);
    struct view header_only = {.object = directory};

    roster_close(roster);
    TRY(stored_probe(directory->volume, &fh, NULL, &roster->probe));
    if (!stored_is(&roster->probe, directory->id, S_IFDIR))
        return -ESTALE;
    header_only.version = roster->probe.version;
    TRY(directory_hasher(&header_only, &roster->hasher));
    roster->scan = (struct scan){.take = take_buckets, .context = roster};
    TRY(scan_run(&roster->scan, directory->volume, &roster->probe));
    if (roster->scan.closed)
        return -EACCES;
    if (roster->count)
        qsort(roster->children, roster->count, sizeof *roster->children, compare_children);
    return roster->probe.version->blocks ? find_gaps(roster) : 0;
}

int roster_load(struct roster *roster, struct object *directory)
{
    int result = REPAIR_CHANGED;

    for (unsigned tries = 0; result == REPAIR_CHANGED && tries < LOAD_TRIES; tries++)
        result = load_once(roster, directory);
    return result;
}

void roster_close(struct roster *roster)
{
    for (size_t i = 0; i < roster->count; i++)
        free((char *)roster->children[i].name.text);
    free(roster->children);
    stretches_clear(&roster->gaps);
    stretches_clear(&roster->covered);
    if (roster->hasher)
        name_hasher_free(roster->hasher);
    scan_close(&roster->scan);
    stored_clear(&roster->probe);
    memset(roster, 0, sizeof *roster);
}

bool roster_has_stored(const struct roster *roster, const char *stored)
{
    return roster->count && bsearch(stored, roster->children, roster->count,
                                    sizeof *roster->children, compare_to_child);
}

bool roster_lost_buckets(const struct roster *roster)
{
    return roster->gaps.count || roster->scan.lost.count;
}

bool roster_counts_are_right(const struct roster *roster)
{
    const struct stat *stat = &roster->probe.version->meta.stat;

    return (size_t)stat->st_size == roster->count && stat->st_nlink == 2 + roster->subdirectories;
}
