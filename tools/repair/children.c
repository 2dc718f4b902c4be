#include "tools/repair/children.h"

#include <sys/param.h>

enum {
    LOAD_TRIES = 50
};

static int add_child(struct children *children, const struct dir_entry *entry)
{
    AUTO_FREE char *text = strdup(entry->name);
    struct child child = {.type = entry->type};

    if (!text)
        return -ENOMEM;
    if (children->count == children->capacity) {
        size_t capacity = MAX(2 * children->capacity, (size_t)PAGE_ENTRIES);
        struct child *all = reallocarray(children->all, capacity, sizeof child);

        if (!all)
            return -ENOMEM;
        children->all = all;
        children->capacity = capacity;
    }
    TRY(dir_name_hash(children->hasher, text, &child.name));
    child.name.text = TAKE(text);
    memcpy(child.id, entry->id, OBJECT_ID_BYTES);
    children->all[children->count++] = child;
    children->subdirectories += S_ISDIR(entry->type);
    return 0;
}

static int take_bucket(struct children *children, uint64_t index, const uint8_t *block)
{
    const uint64_t first = bucket_index(index, 64) >> (64 - BUCKET_DEPTH_MAX); /* reversed again */
    struct bucket_reader bucket;
    struct dir_entry entry;

    TRY(bucket_open(block, &bucket));
    while (bucket_next(&bucket, &entry) > 0)
        TRY(add_child(children, &entry));
    return stretches_add(&children->covered, first,
                         first + (UINT64_C(1) << (BUCKET_DEPTH_MAX - bucket.depth)));
}

static int take_buckets(void *children, uint64_t first, size_t count, const uint8_t *plain)
{
    for (size_t i = 0; i < count; i++)
        TRY(take_bucket(children, first + i, plain + i * BLOCK_BYTES));
    return 0;
}

static int find_gaps(struct children *children)
{
    const uint64_t end = UINT64_C(1) << BUCKET_DEPTH_MAX;
    uint64_t reached = 0;

    stretches_tidy(&children->covered);
    for (size_t i = 0; i < children->covered.count; i++) {
        if (reached < children->covered.all[i].first)
            TRY(stretches_add(&children->gaps, reached, children->covered.all[i].first));
        reached = children->covered.all[i].end;
    }
    return reached < end ? stretches_add(&children->gaps, reached, end) : 0;
}

static int compare_to_child(const void *stored, const void *child)
{
    return strcmp(stored, ((const struct child *)child)->name.stored);
}

static int compare_children(const void *left, const void *right)
{
    return compare_to_child(((const struct child *)left)->name.stored, right);
}

static int load_once(struct children *children, struct object *directory)
{
    struct nfs_fh fh = object_handle(directory);
    struct view header_only = {&directory->volume->env, .object = directory};

    children_close(children);
    TRY(stored_probe(directory->volume, &fh, NULL, &children->probe));
    if (!stored_is(&children->probe, directory->id, S_IFDIR))
        return -ESTALE;
    header_only.version = children->probe.version;
    TRY(directory_hasher(&header_only, &children->hasher));
    children->inspection = (struct inspection){.take = take_buckets, .context = children};
    TRY(inspection_run(&children->inspection, directory->volume, &children->probe));
    if (children->inspection.closed)
        return -EACCES;
    if (children->count)
        qsort(children->all, children->count, sizeof *children->all, compare_children);
    return children->probe.version->blocks ? find_gaps(children) : 0;
}

int children_load(struct children *children, struct object *directory)
{
    int result = REPAIR_CHANGED;

    for (unsigned tries = 0; result == REPAIR_CHANGED && tries < LOAD_TRIES; tries++)
        result = load_once(children, directory);
    return result;
}

void children_close(struct children *children)
{
    for (size_t i = 0; i < children->count; i++)
        free((char *)children->all[i].name.text);
    free(children->all);
    stretches_clear(&children->gaps);
    stretches_clear(&children->covered);
    if (children->hasher)
        name_hasher_free(children->hasher);
    inspection_close(&children->inspection);
    stored_clear(&children->probe);
    memset(children, 0, sizeof *children);
}

bool children_has_stored(const struct children *children, const char *stored)
{
    return children->count &&
           bsearch(stored, children->all, children->count, sizeof *children->all, compare_to_child);
}

bool children_lost_buckets(const struct children *children)
{
    return children->gaps.count || children->inspection.lost.count;
}

bool children_counts_are_right(const struct children *children)
{
    const struct stat *stat = &children->probe.version->meta.stat;

    return (size_t)stat->st_size == children->count &&
           stat->st_nlink == 2 + children->subdirectories;
}
