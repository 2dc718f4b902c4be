#include "client-module/volume/read/buckets.h"

#include <sys/param.h>

/* Names are hashed, so nearly all buckets lie within this many depths of the deepest. */
enum {
    LIKELY_DEPTHS = 3
};

int directory_name(struct view *view, const char *text, struct dir_name *out)
{
    if (!view->version)
        TRY(fetch_current(view, INT64_MIN, NULL, 0));
    return dir_name_make(view, text, out);
}

void directory_want(struct fetch *fetch, uint64_t position)
{
    struct dir_bucket bucket;
    const uint8_t *entry;
    unsigned low;
    unsigned high;

    if (directory_locate(fetch->view, position, &bucket) == 0 && !fetch->whole)
        return;
    low = bucket.depth;
    high = bucket.depth + fetch->whole; /* another client may have split it */
    if (view_entry(fetch->view, 0, bucket.index, &entry) < 0)
        low -= MIN(low, LIKELY_DEPTHS - 1);
    for (unsigned depth = high + 1; depth > low; depth--)
        fetch_want(fetch, (struct want){WANT_BLOCKS, bucket_index(position, depth - 1), 1});
    /* To be sure of a bucket, a reader must see that the deeper ones are holes. */
    for (unsigned depth = directory_deepest(fetch->view->version); fetch->whole && depth > high;
         depth--)
        fetch_want(fetch, (struct want){WANT_ENTRIES, bucket_index(position, depth), 1});
}

int directory_fetch(struct view *view, int64_t since_ns, const struct dir_name *name)
{
    bool confirmed = view_catch_up(view, since_ns);
    bool whole = !confirmed;

    for (unsigned rounds = 0;;) {
        uint64_t generation = view->version->generation;
        struct dir_bucket bucket;
        int result =
            confirmed ? directory_locate(view, name->position, &bucket) : VERDICT_NOT_AT_HAND;

        if (result != VERDICT_NOT_AT_HAND)
            return result;
        TRY(fetch_round(view->object, &rounds));
        SCOPED(fetch_close) struct fetch fetch;

        fetch_init(&fetch, view, whole);
        directory_want(&fetch, name->position);
        TRY(confirmed ? fetch_unless_at_hand(&fetch) : fetch_all(&fetch));
        confirmed = true;
        whole = view->version->generation != generation;
    }
}
