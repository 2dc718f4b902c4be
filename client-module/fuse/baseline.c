#include "client-module/fuse/baseline.h"

#include <string.h>
#include <sys/param.h>
#include <uthash.h>
#include <xxhash.h>

enum {
    REGION_PAGES = 64,
    REGION_BYTES = REGION_PAGES * BASELINE_PAGE_BYTES,
    REGIONS_MAX = 16384, /* 4 GiB of the file, in 17 MiB */
};

static const uint8_t zeros[BASELINE_PAGE_BYTES];

/* In place of a digest. */
enum {
    UNKNOWN,
    ALL_ZEROS,
};

struct baseline_region {
    uint64_t index;
    uint8_t *copies[REGION_PAGES];
    uint64_t digests[REGION_PAGES]; /* of the pages that have no copy */
    UT_hash_handle hh;
};

static uint64_t digest_page(const uint8_t *page)
{
    const uint64_t digest = XXH3_64bits(page, BASELINE_PAGE_BYTES);

    return MAX(digest, ALL_ZEROS + 1);
}

static size_t slot_of(uint64_t offset)
{
    return offset % REGION_BYTES / BASELINE_PAGE_BYTES;
}

static struct baseline_region *find_region(const struct baseline *baseline, uint64_t offset)
{
    const uint64_t index = offset / REGION_BYTES;
    struct baseline_region *region;

    HASH_FIND(hh, baseline->regions, &index, sizeof index, region);
    return region;
}

static void drop_copy(struct baseline *baseline, uint8_t **copy)
{
    if (!*copy)
        return;
    free(TAKE(*copy));
    baseline->copies--;
    --*baseline->mount_copies;
}

static void free_region(struct baseline *baseline, struct baseline_region *region)
{
    for (size_t slot = 0; slot < REGION_PAGES; slot++)
        drop_copy(baseline, &region->copies[slot]);
    free(region);
}

void baseline_clear(struct baseline *baseline)
{
    struct baseline_region *region = baseline->regions;

    HASH_CLEAR(hh, baseline->regions);
    for (struct baseline_region *next; region; region = next) {
        next = region->hh.next;
        free_region(baseline, region);
    }
}

static struct baseline_region *need_region(struct baseline *baseline, uint64_t offset)
{
    struct baseline_region *region = find_region(baseline, offset);

    if (region || !(region = calloc(1, sizeof *region)))
        return region;
    region->index = offset / REGION_BYTES;
    HASH_ADD(hh, baseline->regions, index, sizeof region->index, region);
    if (!region->hh.tbl) {
        free(region);
        return NULL;
    }
    if (HASH_COUNT(baseline->regions) > REGIONS_MAX) {
        struct baseline_region *oldest = baseline->regions;

        HASH_DEL(baseline->regions, oldest);
        free_region(baseline, oldest);
    }
    return region;
}

static void set_page(struct baseline *baseline, struct baseline_region *region, size_t slot,
                     const uint8_t *page)
{
    uint8_t **copy = &region->copies[slot];

    if (bytes_are_zero(page, BASELINE_PAGE_BYTES)) {
        drop_copy(baseline, copy);
        region->digests[slot] = ALL_ZEROS;
        return;
    }
    if (!*copy && baseline->copies < BASELINE_COPIES_PER_FILE &&
        *baseline->mount_copies < BASELINE_COPIES_PER_MOUNT &&
        (*copy = malloc(BASELINE_PAGE_BYTES))) {
        baseline->copies++;
        ++*baseline->mount_copies;
    }
    if (*copy)
        memcpy(*copy, page, BASELINE_PAGE_BYTES);
    region->digests[slot] = *copy ? UNKNOWN : digest_page(page);
}

static const uint8_t *page_in(const struct baseline_region *region, size_t slot)
{
    return region->digests[slot] == ALL_ZEROS ? zeros : region->copies[slot];
}

/* The bytes lie within one page. */
static void set_part(struct baseline *baseline, uint64_t offset, const uint8_t *bytes, size_t size)
{
    const bool is_whole = size == BASELINE_PAGE_BYTES;
    struct baseline_region *region =
        is_whole ? need_region(baseline, offset) : find_region(baseline, offset);
    const size_t slot = slot_of(offset);
    uint8_t page[BASELINE_PAGE_BYTES];

    if (!region)
        return;
    if (is_whole) {
        set_page(baseline, region, slot, bytes);
    } else if (page_in(region, slot)) {
        memcpy(page, page_in(region, slot), sizeof page);
        memcpy(page + offset % BASELINE_PAGE_BYTES, bytes, size);
        set_page(baseline, region, slot, page);
    } else {
        region->digests[slot] = UNKNOWN;
    }
}

void baseline_set(struct baseline *baseline, uint64_t offset, struct span data)
{
    for (size_t done = 0, size; done < data.size; done += size) {
        size = MIN(data.size - done, BASELINE_PAGE_BYTES - (offset + done) % BASELINE_PAGE_BYTES);
        set_part(baseline, offset + done, data.data ? data.data + done : zeros, size);
    }
}

bool baseline_knows(const struct baseline *baseline, uint64_t offset)
{
    const struct baseline_region *region = find_region(baseline, offset);

    return region && (region->copies[slot_of(offset)] || region->digests[slot_of(offset)]);
}

const uint8_t *baseline_page(const struct baseline *baseline, uint64_t offset)
{
    const struct baseline_region *region = find_region(baseline, offset);

    return region ? page_in(region, slot_of(offset)) : NULL;
}

bool baseline_matches(const struct baseline *baseline, uint64_t offset,
                      const uint8_t page[BASELINE_PAGE_BYTES])
{
    const struct baseline_region *region = find_region(baseline, offset);

    return region && region->digests[slot_of(offset)] == digest_page(page);
}
