#include "client-module/volume/read/fetch.h"

#include "client-module/volume/behind/behind.h"
#include "client-module/volume/cached/save.h"
#include "client-module/volume/cached/supply.h"
#include "client-module/volume/offline/attempt.h"
#include "client-module/volume/offline/local.h"
#include "common/clock.h"
#include "common/log.h"

#include <sys/param.h>

enum {
    ROUNDS_MAX = 1000
};

void fetch_init(struct fetch *fetch, struct view *view, bool whole)
{
    fetch->view = view;
    fetch->whole = whole && !offline_is_on();
    fetch->trusts_entries = !fetch->whole;
    fetch->wish = WISH_READ;
    fetch->item_count = 0;
    fetch->range_count = 0;
    fetch->server.call = NULL;
}

void fetch_close(struct fetch *fetch)
{
    server_source_close(&fetch->server);
}

static void add_item(struct fetch *fetch, struct fetch_item item)
{
    for (struct fetch_item *known = fetch->items; known < fetch->items + fetch->item_count;
         known++) {
        if (known->kind != item.kind || known->level != item.level)
            continue;
        if (known->index == item.index && known->count >= item.count)
            return;
        if (item.kind == ITEM_RUN && known->index / RUN_BLOCKS == item.index / RUN_BLOCKS &&
            known->count >= item.count)
            return;
        if ((item.kind == ITEM_BLOCKS || item.kind == ITEM_STREAM) &&
            known->index + known->count == item.index) {
            known->count += item.count;
            return;
        }
    }
    if (fetch->item_count < FETCH_ITEMS_MAX)
        fetch->items[fetch->item_count++] = item;
}

static bool should_ask(struct fetch *fetch, unsigned level, uint64_t index)
{
    const uint8_t *entry;
    struct span page;

    if (fetch->whole || view_entry(fetch->view, level, index, &entry) < 0)
        return true;
    return !entry_is_hole(entry) && view_page(fetch->view, level, index, entry, &page) < 0;
}

static void want_spill(struct fetch *fetch)
{
    const struct version *version = fetch->view->version;
    struct span list;

    if (version->spill_bytes && (fetch->whole || view_extensions(fetch->view, &list) < 0))
        add_item(fetch, (struct fetch_item){ITEM_SPILL, 0, version->blocks,
                                            layout_blocks_for(version->spill_bytes)});
}

static void add_stream(struct fetch *fetch, uint64_t first, uint64_t end)
{
    if (first < end)
        add_item(fetch, (struct fetch_item){ITEM_STREAM, 0, first, end - first});
}

/* Without an entry to go by, a block of a compressed file may be in any place of its run. */
static void want_stream(struct fetch *fetch, uint64_t first, uint64_t end)
{
    for (uint64_t start = first - first % RUN_BLOCKS; start < end; start += RUN_BLOCKS) {
        const uint8_t *entry;
        const bool is_known = view_entry(fetch->view, 0, start, &entry) == 0;
        const struct run run = is_known ? run_of(start, entry) : (struct run){start, 1, 1};

        if (!(is_known && fetch->trusts_entries) &&
            (fetch->view->version->has_compressed_runs || run_is_compressed(run))) {
            add_stream(fetch, start, start + RUN_BLOCKS);
            continue;
        }
        if (first < start + run.blocks)
            add_stream(fetch, start, start + run.places);
        add_stream(fetch, MAX(first, start + run.blocks), MIN(end, start + RUN_BLOCKS));
    }
}

/* In a compressed file the entry comes first, and the caller then asks again. */
static void want_block(struct fetch *fetch, uint64_t index, bool even_if_plain)
{
    const uint8_t *entry;
    const bool is_known = view_entry(fetch->view, 0, index, &entry) == 0;
    const struct run run = is_known ? run_of(index, entry) : (struct run){index, 1, 1};
    const bool may_be_in_run = fetch->view->version->has_compressed_runs || run_is_compressed(run);

    if (!should_ask(fetch, 0, index) || (may_be_in_run && !is_known && !fetch->whole))
        return;
    if (may_be_in_run && fetch->whole)
        want_stream(fetch, index, index + 1);
    if (run_is_compressed(run) && !fetch->whole)
        add_item(fetch, (struct fetch_item){ITEM_RUN, 0, index, run.places});
    else if (even_if_plain || (may_be_in_run && fetch->whole))
        add_item(fetch, (struct fetch_item){ITEM_BLOCKS, 0, index, 1});
}

void fetch_want(struct fetch *fetch, struct want want)
{
    const struct version *version = fetch->view->version;
    uint64_t end = want.first + want.count;

    if (!version)
        return;
    if (!fetch->whole)
        cached_supply(fetch->view, want);
    if (want.kind == WANT_EXTENSIONS) {
        want_spill(fetch);
        return;
    }
    if (want.count == 0)
        return;
    /* It holds their keys, or shows that there are none. */
    if (version->has_sealed_ranges || !version->seals_hold)
        want_spill(fetch);
    /* Top down, so that whatever finds room in the call can be verified. */
    for (unsigned level = layout_height(MAX(version->blocks, end)); level > 0; level--)
        for (uint64_t i = layout_index(level, want.first); i <= layout_index(level, end - 1); i++)
            if (should_ask(fetch, level, i))
                add_item(fetch, (struct fetch_item){ITEM_PAGE, level, i, 1});
    if (want.kind == WANT_STREAM)
        want_stream(fetch, want.first, end);
    else if (want.kind != WANT_ENTRIES)
        for (uint64_t i = want.first; i < end; i++)
            want_block(fetch, i, want.kind == WANT_BLOCKS);
}

static struct source_range range_of(const struct fetch_item *item)
{
    struct place first;

    if (item->kind == ITEM_SPILL)
        return (struct source_range){.first = layout_end(item->index), .count = item->count};
    if (item->kind == ITEM_RUN)
        return (struct source_range){
            .first = layout_place(0, item->index - item->index % RUN_BLOCKS), .count = item->count};
    first = layout_place(item->level, item->index);
    return (struct source_range){
        .first = first,
        .count = layout_place(item->level, item->index + item->count - 1).at + 1 - first.at,
    };
}

static int compare_ranges(const void *left, const void *right)
{
    uint64_t a = ((const struct source_range *)left)->first.at;
    uint64_t b = ((const struct source_range *)right)->first.at;

    return (a > b) - (a < b);
}

static void merge_ranges(struct fetch *fetch)
{
    struct source_range *ranges = fetch->ranges;

    for (unsigned i = 0; i < fetch->item_count; i++)
        ranges[i] = range_of(&fetch->items[i]);
    qsort(ranges, fetch->item_count, sizeof *ranges, compare_ranges);
    for (unsigned i = 0; i < fetch->item_count; i++) {
        struct source_range *last = fetch->range_count ? &ranges[fetch->range_count - 1] : NULL;

        if (last && ranges[i].first.at <= last->first.at + last->count)
            last->count = MAX(last->count, ranges[i].first.at + ranges[i].count - last->first.at);
        else
            ranges[fetch->range_count++] = ranges[i];
    }
}

int fetch_build(struct fetch *fetch)
{
    struct object *object = fetch->view->object;

    if (fetch->wish == WISH_READ_AHEAD && object_has_draft(object))
        return VERDICT_NOT_AT_HAND;
    if (offline_is_on())
        return OFFLINE_MISS;
    TRY(behind_await_object(object));
    TRY(behind_await_handle(object));
    const struct nfs_fh fh = object_handle(object);

    merge_ranges(fetch);
    fetch->server = server_source_of(object->volume->store.client, &fh, object->is_directory);
    fetch->lease = lease_request_of(object->volume, object, fetch->wish);
    fetch->server.header_key = fetch->lease.key;
    return server_source_prepare(&fetch->server, &fetch->header, fetch->ranges, fetch->range_count);
}

/*
 * A directory that is being removed looks like one that has lost its body. Calling both stale
 * sends the caller back to the parent, whose signed entries tell them apart.
 */
static int explain_failure(struct object *object, int result)
{
    struct volume *volume = object->volume;

    if (result != -ESTALE && result != -ENOENT && result != -ENODATA)
        return result;
    const bool is_root = &object->base == volume->store.root;

    if (volume->snapshot && result == -ESTALE) /* it has been deleted */
        return result;

    if (is_root && result == -ESTALE) {
        if (!atomic_exchange(&volume->has_gone, true))
            log_error("the server no longer has this volume, which was removed or replaced there; "
                      "unmount it, and ask the server's administrator");
    } else if (is_root || (result == -ENODATA && !object->is_directory)) {
        return object_alarm(object, NULL, "its header is missing from the server");
    }
    volume->store.doubt_ns = clock_now_ns();
    return -ESTALE;
}

uint64_t fetch_places(const struct fetch *fetch)
{
    uint64_t places = 0;

    for (unsigned i = 0; i < fetch->range_count; i++)
        places += fetch->ranges[i].count;
    return places;
}

int fetch_run(struct fetch *fetch)
{
    struct view *view = fetch->view;
    struct object *object = view->object;
    AUTO(version_release) struct version *version = NULL;

    fetch->asked = object_ask(object);
    struct source *source = &fetch->server.source;
    const int result = source->ops->read(source, &fetch->header, fetch->ranges, fetch->range_count);

    if (result == -ECANCELED) /* it was never sent */
        return result;
    if (fetch_places(fetch) <= PAGE_ENTRIES / 2) /* more may have queued behind others like it */
        volume_time_call(object->volume, clock_now_ns() - fetch->asked.sent_ns);
    if (result < 0) {
        lease_drop(object);
        return explain_failure(object, result);
    }
    TRY(lease_request_read(&fetch->lease, &fetch->header));
    if (view->version && span_equal(view->version->stored, fetch->header))
        version = version_hold(view->version);
    else
        TRY(object_refuse(object, NULL,
                          version_accept(object->volume->keyring, fetch->header,
                                         (struct expected){.id = object->id}, &version),
                          "header"));
    TRY(object_accept(object, version, fetch->asked));
    lease_accept(object, &fetch->lease);
    view_set_version(view, version);
    return 0;
}

static int locate(struct fetch *fetch, struct place place, size_t needed, struct span *out)
{
    for (struct source_range *range = fetch->ranges; range < fetch->ranges + fetch->range_count;
         range++)
        if (range->first.at <= place.at &&
            place.at + MAX(layout_blocks_for(needed), 1) <= range->first.at + range->count)
            return source_locate(&fetch->server.source, range, place, needed, out);
    return VERDICT_NOT_AT_HAND;
}

int fetch_decrypt(struct fetch *fetch, uint64_t index, const uint8_t entry[ENTRY_BYTES],
                  uint8_t *plain)
{
    const struct run run = run_of(index, entry);
    struct span stored;

    TRY(locate(fetch, layout_place(0, run.first), run_stored_bytes(run), &stored));
    return view_decrypt(fetch->view, index, entry, stored, plain);
}

int fetch_accept(struct fetch *fetch, uint64_t index, const uint8_t entry[ENTRY_BYTES])
{
    const struct run run = run_of(index, entry);
    struct span stored;

    TRY(locate(fetch, layout_place(0, run.first), run_stored_bytes(run), &stored));
    return view_accept_block(fetch->view, index, entry, stored);
}

static bool is_needed(struct view *view, unsigned level, uint64_t index, const uint8_t *entry)
{
    struct span known;

    return !entry_is_hole(entry) && view_page(view, level, index, entry, &known) < 0;
}

static int absorb_page(struct fetch *fetch, unsigned level, uint64_t index)
{
    struct view *view = fetch->view;
    const uint8_t *entry;
    struct span stored;
    const bool is_expected = view_entry(view, level, index, &entry) == 0;

    if (is_expected && !is_needed(view, level, index, entry))
        return 0;
    TRY(locate(fetch, layout_place(level, index), is_expected ? BLOCK_BYTES : 0, &stored));
    return view_accept_page(view, level, index, stored);
}

static int absorb_block(struct fetch *fetch, uint64_t index)
{
    struct view *view = fetch->view;
    const uint8_t *entry;

    if (view_entry(view, 0, index, &entry) < 0 || !is_needed(view, 0, index, entry))
        return 0;
    const int result = fetch_accept(fetch, index, entry);

    /* The spill has moved or the run has changed, and it is asked for again. */
    return result == VERDICT_NOT_AT_HAND ? 0 : result;
}

static int absorb_spill(struct fetch *fetch, const struct fetch_item *item)
{
    const struct version *version = fetch->view->version;
    struct span stored;

    if (version->blocks != item->index || layout_blocks_for(version->spill_bytes) != item->count)
        return 0; /* it has moved */
    TRY(locate(fetch, layout_end(version->blocks), version->spill_bytes, &stored));
    return view_accept_spill(fetch->view, stored);
}

int fetch_absorb(struct fetch *fetch)
{
    for (const struct fetch_item *item = fetch->items; item < fetch->items + fetch->item_count;
         item++)
        if (item->kind == ITEM_PAGE)
            TRY(absorb_page(fetch, item->level, item->index));
    for (const struct fetch_item *item = fetch->items; item < fetch->items + fetch->item_count;
         item++) {
        if (item->kind == ITEM_SPILL)
            TRY(absorb_spill(fetch, item));
        if (item->kind == ITEM_RUN)
            TRY(absorb_block(fetch, item->index));
        for (uint64_t i = 0; item->kind == ITEM_BLOCKS && i < item->count; i++)
            TRY(absorb_block(fetch, item->index + i));
    }
    fetch->save_result = cached_save_fetched(fetch->view->object, fetch->view->version,
                                             fetch->ranges, fetch->range_count);
    return 0;
}

int fetch_all(struct fetch *fetch)
{
    if (offline_is_on())
        return offline_catch_up(fetch->view);
    TRY(fetch_build(fetch));
    TRY(fetch_run(fetch));
    return fetch_absorb(fetch);
}

int fetch_unless_at_hand(struct fetch *fetch)
{
    return fetch->whole || fetch->item_count ? fetch_all(fetch) : 0;
}

int fetch_round(struct object *object, unsigned *rounds)
{
    if (++*rounds < ROUNDS_MAX)
        return 0;
    object_log_error(object, "gave up, because it keeps changing on the server; try again");
    return -EIO;
}

static void plan(struct fetch *fetch, struct view *view, bool whole, const struct want *wants,
                 size_t count)
{
    fetch_init(fetch, view, whole);
    for (size_t i = 0; i < count; i++)
        fetch_want(fetch, wants[i]);
}

static int fetch_with_wish(struct view *view, int64_t since_ns, const struct want *wants,
                           size_t count, enum lease_wish wish)
{
    bool confirmed = view_catch_up(view, since_ns);
    bool moving = false;

    for (unsigned rounds = 0;;) {
        SCOPED(fetch_close) struct fetch fetch;
        uint64_t generation = view->version ? view->version->generation : 0;

        plan(&fetch, view, false, wants, count);
        if (confirmed && !fetch.item_count)
            return 0;
        if (moving)
            plan(&fetch, view, true, wants, count);
        TRY(fetch_round(view->object, &rounds));
        fetch.wish = wish;
        TRY(fetch_all(&fetch));
        confirmed = true;
        moving = generation && view->version->generation != generation;
    }
}

int fetch_current(struct view *view, int64_t since_ns, const struct want *wants, size_t count)
{
    return fetch_with_wish(view, since_ns, wants, count, WISH_READ);
}

int fetch_current_ahead(struct view *view, int64_t since_ns, const struct want *wants, size_t count)
{
    return fetch_with_wish(view, since_ns, wants, count, WISH_READ_AHEAD);
}

int fetch_missing(struct view *view, const struct want *wants, size_t count)
{
    AUTO(version_release) struct version *own = version_hold(view->version);
    bool moved = false;

    for (unsigned rounds = 0;;) {
        SCOPED(fetch_close) struct fetch fetch;
        int result;

        plan(&fetch, view, false, wants, count);
        if (!fetch.item_count)
            return 0;
        if (moved)
            return VERDICT_OVERTAKEN;
        TRY(fetch_round(view->object, &rounds));
        result = fetch_all(&fetch);
        moved = !version_equal(view->version, own);
        view_set_version(view, own);
        TRY(result);
    }
}
