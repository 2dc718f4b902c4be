#include "client-module/volume/update/block_count.h"

#include "client-module/volume/read/fetch.h"

#include <sys/param.h>

enum {
    PAGES_MAX = 2048 /* which cover 1 GiB of blocks, if they lie together */
};

/* The pages of one level that are not holes. */
struct level {
    struct want pages[PAGES_MAX];
    size_t count;
};

struct counting {
    struct view *view;
    uint64_t first;
    uint64_t end;
    struct block_count *out;
    struct level levels[2];
};

/* Takes in consecutive entries of a level, the first of which has this index. */
static int add_entries(struct counting *counting, unsigned level, uint64_t index,
                       struct span entries)
{
    struct level *found = &counting->levels[level % 2];

    for (size_t at = 0; at < entries.size; at += ENTRY_BYTES, index++) {
        const uint8_t *entry = entries.data + at;

        if (entry_is_hole(entry) || index < layout_index(level, counting->first) ||
            index > layout_index(level, counting->end - 1))
            continue;
        if (level == 0) {
            counting->out->total++;
            counting->out->by_key[entry_key_of(entry).index]++;
        } else if (found->count < PAGES_MAX) {
            found->pages[found->count++] =
                (struct want){WANT_ENTRIES, index << (PAGE_ENTRY_BITS * level), 1};
        } else {
            return -E2BIG;
        }
    }
    return 0;
}

static int descend(struct counting *counting, unsigned level)
{
    const struct level *found = &counting->levels[level % 2];

    counting->levels[(level - 1) % 2].count = 0;
    for (size_t i = 0; i < found->count; i++) {
        const uint64_t index = layout_index(level, found->pages[i].first);
        const uint8_t *entry;
        struct span page;

        if (i % FETCH_ITEMS_MAX == 0)
            TRY(fetch_missing(counting->view, found->pages + i,
                              MIN(found->count - i, FETCH_ITEMS_MAX)));
        TRY(view_entry(counting->view, level, index, &entry));
        TRY(view_page(counting->view, level, index, entry, &page));
        TRY(add_entries(counting, level - 1, index * PAGE_ENTRIES, page));
    }
    return 0;
}

static int count_from_top(struct counting *counting)
{
    const struct version *version = counting->view->version;
    const unsigned height = layout_height(version->blocks);

    TRY(add_entries(
        counting, height, 0,
        span_of(version->top, (size_t)layout_top_count(version->blocks) * ENTRY_BYTES)));
    for (unsigned level = height; level > 0; level--)
        TRY(descend(counting, level));
    return 0;
}

int block_count(struct view *view, uint64_t first, uint64_t end, struct block_count *out)
{
    *out = (struct block_count){0};
    if (first >= MIN(end, view->version->blocks))
        return 1;
    /* A view of its own, so that the caller's does not keep all these pages. */
    SCOPED(view_close) struct view own = {view->env, .object = view->object};
    AUTO_FREE struct counting *counting = calloc(1, sizeof *counting);

    if (!counting)
        return -ENOMEM;
    view_set_version(&own, view->version);
    counting->view = &own;
    counting->first = first;
    counting->end = end;
    counting->out = out;
    int result = count_from_top(counting);

    if (result == -E2BIG || result == STORE_DAMAGED || result == -EACCES)
        return 0;
    return result < 0 ? result : 1;
}
