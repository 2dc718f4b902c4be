#include "client-module/source/scan.h"

#include <sys/param.h>

struct scan {
    struct source *source;
    struct view *view;
    struct scan_sink *sink;
    int spill_result; /* without the spill, no sealed block opens */
    uint8_t *plain;   /* room for the blocks under one page */

    struct source_range range;
    int range_result;
};

/* A block, a page or the spill. */
struct item {
    unsigned level;
    uint64_t index;
    struct place place;
    size_t size;
    const uint8_t *entry; /* these two are for a block */
    uint8_t *plain;
};

int scan_read(struct source *source, const struct version *version, struct source_range *range)
{
    struct span header = {0};
    const int result = source->ops->read(source, source->may_change ? &header : NULL, range, 1);

    if (result == -ENOENT || result == -ENODATA)
        return VERDICT_OVERTAKEN;
    /* The header comes first, so it may be there though the range was refused. */
    if (source->may_change && (result == 0 || header.size) && !span_equal(header, version->stored))
        return VERDICT_OVERTAKEN;
    return result;
}

static void read_places(struct scan *scan, struct place first, struct place end)
{
    scan->range = (struct source_range){first, .count = end.at - first.at};
    scan->range_result = scan_read(scan->source, scan->view->version, &scan->range);
}

static int accept_item(struct scan *scan, const struct item *item, struct span stored)
{
    if (item->level == SPILL_LEVEL)
        return view_accept_spill(scan->view, stored);
    if (item->level)
        return view_accept_page(scan->view, item->level, item->index, stored);
    const int result = view_decrypt(scan->view, item->index, item->entry, stored, item->plain);

    return result == VERDICT_NOT_AT_HAND ? scan->spill_result : result;
}

/*
 * A write that made the body longer may be in the source only as far as the old end. So this
 * replaces one more place at a time.
 */
static int accept_alternative(struct scan *scan, const struct item *item, struct span stored)
{
    struct source *source = scan->source;
    const size_t places = layout_blocks_for(item->size);
    AUTO_FREE uint8_t *bytes = malloc(places * BLOCK_BYTES);

    if (!bytes)
        return -ENOMEM;
    for (unsigned number = 0; source->ops->alternative(source, item->place, BLOCK_BYTES, number);
         number++) {
        memset(bytes, 0, places * BLOCK_BYTES);
        if (stored.size)
            memcpy(bytes, stored.data, MIN(stored.size, item->size));
        for (size_t i = 0; i < places; i++) {
            const uint8_t *other = source->ops->alternative(
                source, (struct place){item->place.at + i}, BLOCK_BYTES, number);

            if (!other)
                break;
            memcpy(bytes + i * BLOCK_BYTES, other, BLOCK_BYTES);
            const int result = accept_item(scan, item, span_of(bytes, item->size));

            if (result != VERDICT_DAMAGED)
                return result;
        }
    }
    return VERDICT_DAMAGED;
}

/* From the places that were last read, or else from whatever else the source has for it. */
static int verify_item(struct scan *scan, const struct item *item)
{
    struct source *source = scan->source;
    struct span stored = {0};
    const int located =
        scan->range_result ?: source_locate(source, &scan->range, item->place, item->size, &stored);

    if (located < 0 && located != -EIO)
        return located;
    int result = located < 0 ? VERDICT_DAMAGED : accept_item(scan, item, stored);

    if (result == VERDICT_DAMAGED && source->ops->alternative)
        result = accept_alternative(scan, item, stored);
    scan->range_result = located;
    return result == VERDICT_DAMAGED && located < 0 ? located : result;
}

static int read_item(struct scan *scan, struct item item)
{
    read_places(scan, item.place, (struct place){item.place.at + layout_blocks_for(item.size)});
    return verify_item(scan, &item);
}

static bool is_miss(int result)
{
    return result == VERDICT_DAMAGED || result == VERDICT_NEWER_FORMAT ||
           result == VERDICT_SEALED || result == -EACCES || result == -EIO;
}

static int miss(struct scan *scan, unsigned level, uint64_t index, int why)
{
    const unsigned shift = PAGE_ENTRY_BITS * level;
    const uint64_t end = MIN((index + 1) << shift, scan->view->version->blocks);

    return is_miss(why) ? scan->sink->miss(scan->sink, level, index << shift, end, why) : why;
}

static int deliver(struct scan *scan, uint64_t first, uint64_t end)
{
    const struct span plain = span_of(scan->plain, (end - first) * BLOCK_BYTES);

    return plain.size ? scan->sink->take(scan->sink, first, plain) : 0;
}

static bool falls_short(const struct source_range *range, const struct item *item)
{
    return item->place.at < range->first.at ||
           (range->data.data && !range->ends_file &&
            range->data.size < (item->place.at - range->first.at) * BLOCK_BYTES + item->size);
}

/* The blocks under one page, which lie together but for the first pages of their levels. */
static int scan_leaves(struct scan *scan, uint64_t first, uint64_t end, const uint8_t *entries)
{
    uint64_t sound_from = first;
    bool is_read = false;

    while (end > first && entry_is_hole(entries + (end - 1 - first) * ENTRY_BYTES))
        end--;
    for (uint64_t index = first; index < end; index++) {
        const uint8_t *entry = entries + (index - first) * ENTRY_BYTES;
        const struct run run = run_of(index, entry);
        const struct item block = {0,
                                   index,
                                   layout_place(0, run.first),
                                   run_stored_bytes(run),
                                   entry,
                                   scan->plain + (index - sound_from) * BLOCK_BYTES};
        int result = 0;

        if (!entry_is_hole(block.entry)) {
            /* A read stops at a bad sector, which must cost no block but its own. */
            if (!is_read || scan->range_result == -EIO || falls_short(&scan->range, &block))
                read_places(scan, block.place, layout_end(end));
            is_read = true;
            result = verify_item(scan, &block);
            if (result == 0)
                continue;
        }
        TRY(deliver(scan, sound_from, index));
        sound_from = index + 1;
        if (result < 0)
            TRY(miss(scan, 0, index, result));
    }
    return deliver(scan, sound_from, end);
}

/* The items of a level from `first` on, as far as their page or the top goes. */
static int scan_level(struct scan *scan, unsigned level, uint64_t first)
{
    struct view *view = scan->view;
    const uint64_t end =
        MIN(first + PAGE_ENTRIES, layout_index(level, view->version->blocks - 1) + 1);
    const size_t kept = view->page_count;
    const uint8_t *entries;

    TRY(view_entry(view, level, first, &entries));
    if (level == 0)
        return scan_leaves(scan, first, end, entries);
    for (uint64_t index = first; index < end; index++) {
        if (entry_is_hole(entries + (index - first) * ENTRY_BYTES))
            continue;
        const int result = read_item(
            scan, (struct item){level, index, layout_place(level, index), .size = BLOCK_BYTES});

        TRY(result < 0 ? miss(scan, level, index, result)
                       : scan_level(scan, level - 1, index * PAGE_ENTRIES));
        view_let_go(view, kept);
    }
    return 0;
}

int scan_extensions(struct source *source, struct view *view, struct span *out)
{
    const struct version *version = view->version;
    struct scan scan = {source, .view = view};

    if (version->spill_bytes) /* even if it is cached, since the stored one is in question */
        TRY(read_item(&scan, (struct item){SPILL_LEVEL, 0, layout_end(version->blocks),
                                           .size = version->spill_bytes}));
    return view_extensions(view, out);
}

int scan_blocks(struct source *source, struct view *view, struct scan_sink *sink)
{
    const struct version *version = view->version;
    struct span list;

    if (!version->blocks)
        return 0;
    AUTO_FREE uint8_t *plain = malloc(MIN(version->blocks, PAGE_ENTRIES) * BLOCK_BYTES);
    struct scan scan = {source, view, sink, .plain = plain};

    if (!plain)
        return -ENOMEM;
    if (version->has_sealed_ranges)
        scan.spill_result = scan_extensions(source, view, &list);
    return scan_level(&scan, layout_height(version->blocks), 0);
}
