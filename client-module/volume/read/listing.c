/*
 * Listing a directory in the order of its entries' positions. A position depends only on the name,
 * so a cookie stays good however the directory changes.
 */
#include "client-module/volume/operations.h"

#include "client-module/volume/prefetch/prefetch.h"
#include "client-module/volume/read/buckets.h"
#include "client-module/volume/read/strays.h"

#include <sys/param.h>

enum {
    WINDOW_ENTRIES = 1024,
    BUCKETS_PER_CALL = 32,
    FIRST_COOKIE = 3,
};

static int compare_cookies(const void *left, const void *right)
{
    uint64_t a = ((const struct store_entry *)left)->cookie;
    uint64_t b = ((const struct store_entry *)right)->cookie;

    return (a > b) - (a < b);
}

static int add_bucket(const struct volume *volume, const uint8_t *block, uint64_t after,
                      struct store_listing *out)
{
    size_t first = out->count;
    struct bucket_reader bucket;
    struct dir_entry entry;
    int result;

    TRY(bucket_open(block, &bucket));
    while ((result = bucket_next(&bucket, &entry)) > 0) {
        uint64_t cookie = MAX(entry.position >> 1, FIRST_COOKIE);

        if (cookie > after)
            TRY(store_listing_add(out, cookie, object_inode_number(volume, entry.id), entry.type,
                                  entry.name));
    }
    if (out->count > first)
        qsort(out->entries + first, out->count - first, sizeof *out->entries, compare_cookies);
    return result;
}

static int fetch_buckets(struct view *view, uint64_t position, bool whole)
{
    SCOPED(fetch_close) struct fetch fetch;

    fetch_init(&fetch, view, whole);
    for (unsigned i = 0; i < BUCKETS_PER_CALL; i++) {
        struct dir_bucket bucket;
        int result = directory_locate(view, position, &bucket);

        if (result != VERDICT_NOT_AT_HAND)
            TRY(result);
        directory_want(&fetch, position);
        position = directory_next_position(position, bucket.depth);
        if (position == 0)
            break;
    }
    return fetch_unless_at_hand(&fetch);
}

int volume_list(struct store *store, struct store_object *directory, uint64_t cookie,
                struct store_listing *out)
{
    SCOPED(view_close) struct view view = view_of(object_of(directory));
    bool is_cheap = volume_is_near(volume_of(store));
    int64_t since_ns =
        volume_since(volume_of(store), !cookie && is_cheap ? STORE_AGE_NOW : STORE_AGE_RECENT);
    bool small = !view.version || view.version->blocks <= SMALL_DIRECTORY_BLOCKS;
    struct want everything = {WANT_BLOCKS, 0, SMALL_DIRECTORY_BLOCKS};
    uint64_t position = position_of_cookie(cookie);
    size_t before = out->count;
    unsigned rounds = 0;
    bool whole = false;

    SCOPED(sweep_close) struct sweep sweep = {0};

    if (cookie == 0)
        prefetch_entered(view.object);
    if (cookie == 0 && view.version && !view_catch_up(&view, since_ns))
        sweep_start(&sweep, view.object);
    TRY(fetch_current(&view, since_ns, &everything, small));
    sweep_finish(&sweep, &view);
    if (cookie == 0)
        prefetch_listed(&view);
    while (!out->at_end && out->count - before < WINDOW_ENTRIES) {
        uint64_t generation = view.version->generation;
        struct dir_bucket bucket;
        int result = directory_locate(&view, position, &bucket);

        if (result == VERDICT_NOT_AT_HAND) {
            if (out->count > before)
                break;
            TRY(fetch_round(view.object, &rounds));
            TRY(fetch_buckets(&view, position, whole));
            whole = view.version->generation != generation;
            continue;
        }
        TRY(result);
        TRY(add_bucket(volume_of(store), bucket.block, cookie, out));
        position = directory_next_position(position, bucket.depth);
        out->at_end = position == 0;
        rounds = 0;
    }
    return 0;
}
