#include "tools/diff/suspects.h"

#include "client-module/volume/read/buckets.h"
#include "client-module/volume/snapshot/remote.h"
#include "common/text.h"

#include <sys/param.h>

enum {
    BUCKETS_PER_CALL = 64
};

struct search {
    struct suspects_query query;
    struct view views[SIDES];
    uint64_t *marks; /* the positions that lead to a change, by the server's word; in order */
    size_t mark_count;
    bool *is_wanted; /* for each block */
    uint64_t blocks;
};

static void search_clear(struct search *search)
{
    view_close(&search->views[BEFORE]);
    view_close(&search->views[AFTER]);
    free(search->marks);
    free(search->is_wanted);
}

void suspects_clear(struct suspects *suspects)
{
    for (size_t i = 0; i < suspects->count; i++)
        free(suspects->items[i].name);
    free(suspects->items);
    *suspects = (struct suspects){0};
}

static int compare_positions(const void *left, const void *right)
{
    const uint64_t a = *(const uint64_t *)left;
    const uint64_t b = *(const uint64_t *)right;

    return (a > b) - (a < b);
}

static int add_marks(struct search *search, struct span names)
{
    const size_t count = names.size / NAME_HASH_BYTES;
    uint64_t *marks = reallocarray(search->marks, search->mark_count + count + 1, sizeof *marks);

    if (!marks)
        return -ENOMEM;
    search->marks = marks;
    for (size_t i = 0; i < count; i++) {
        struct reader name = reader_of(span_of(names.data + i * NAME_HASH_BYTES, NAME_HASH_BYTES));

        TRY(reader_u64(&name, &marks[search->mark_count++]));
    }
    return 0;
}

static int ask_marks(struct search *search)
{
    const size_t entries = search->views[AFTER].version->meta.stat.st_size;
    char after[2 * NAME_HASH_BYTES + 1] = "";
    struct changes changes = {.has_more = true};

    while (changes.has_more && !search->query.wants_all) {
        uint8_t value[SNAPSHOT_VALUE_BYTES_MAX];

        TRY(snapshots_ask_changes(search->query.directory[AFTER], search->query.number, after,
                                  value, &changes));
        TRY(add_marks(search, changes.names));
        if (changes.has_more)
            text_hex(changes.names.data + changes.names.size - NAME_HASH_BYTES, NAME_HASH_BYTES,
                     after);
        /* The second also ends the list of a server that would go on for ever. */
        search->query.wants_all =
            changes.is_partial || (changes.has_more && search->mark_count > entries);
    }
    if (search->marks)
        qsort(search->marks, search->mark_count, sizeof *search->marks, compare_positions);
    return 0;
}

static int want_marked(struct search *search, uint64_t position)
{
    struct view *view = &search->views[AFTER];

    for (int depth = (int)directory_deepest(view->version); depth >= 0; depth--) {
        const uint64_t index = bucket_index(position, depth);
        const uint8_t *entry;

        TRY(view_entry(view, 0, index, &entry));
        if (!entry_is_hole(entry)) {
            search->is_wanted[index] = true;
            break;
        }
    }
    return 0;
}

/* A block that has the same tree entry on both sides holds the same names. */
static int choose_blocks(struct search *search)
{
    for (struct view *view = search->views; view < search->views + SIDES; view++) {
        if (!view->object)
            continue;
        TRY(fetch_missing(view, &(struct want){WANT_ENTRIES, 0, view->version->blocks}, 1));
        search->blocks = MAX(search->blocks, view->version->blocks);
    }
    search->is_wanted = calloc(search->blocks + 1, sizeof *search->is_wanted);
    if (!search->is_wanted)
        return -ENOMEM;
    for (uint64_t index = 0; index < search->blocks; index++) {
        const uint8_t *entries[SIDES] = {0};

        for (int side = 0; side < SIDES && !search->query.wants_all; side++)
            TRY(view_entry(&search->views[side], 0, index, &entries[side]));
        search->is_wanted[index] = !entries[BEFORE] || !entries[AFTER] ||
                                   memcmp(entries[BEFORE], entries[AFTER], ENTRY_BYTES) != 0;
    }
    for (size_t i = 0; i < search->mark_count; i++)
        TRY(want_marked(search, search->marks[i]));
    return 0;
}

static int add_entry(struct suspects *suspects, const struct dir_entry *entry, enum side side)
{
    if (suspects->count == suspects->capacity) {
        const size_t capacity = 2 * suspects->capacity + 16;
        struct suspect *items = reallocarray(suspects->items, capacity, sizeof *items);

        if (!items)
            return -ENOMEM;
        suspects->items = items;
        suspects->capacity = capacity;
    }
    struct suspect *added = &suspects->items[suspects->count++];

    *added = (struct suspect){entry->position, .type = entry->type, .name = strdup(entry->name)};
    memcpy(added->id, entry->id, sizeof added->id);
    added->is_in[side] = true;
    return added->name ? 0 : -ENOMEM;
}

static int add_bucket(struct view *view, uint64_t index, enum side side, struct suspects *out)
{
    struct bucket_reader bucket;
    struct dir_entry entry;
    const uint8_t *block;
    int result;

    TRY(view_block(view, index, &block));
    TRY(bucket_open(block, &bucket));
    while ((result = bucket_next(&bucket, &entry)) > 0)
        TRY(add_entry(out, &entry, side));
    return result;
}

static int gather(struct search *search, enum side side, struct suspects *out)
{
    struct view *view = &search->views[side];
    const size_t held = view->page_count;

    for (uint64_t index = 0; view->object && index < view->version->blocks;) {
        struct want wants[BUCKETS_PER_CALL];
        size_t count = 0;

        for (; count < COUNT_OF(wants) && index < view->version->blocks; index++)
            if (search->is_wanted[index])
                wants[count++] = (struct want){WANT_BLOCKS, index, 1};
        TRY(fetch_missing(view, wants, count));
        for (size_t i = 0; i < count; i++)
            TRY(add_bucket(view, wants[i].first, side, out));
        view_let_go(view, held);
    }
    return 0;
}

static int compare_suspects(const void *left, const void *right)
{
    const struct suspect *a = left;
    const struct suspect *b = right;

    return strcmp(a->name, b->name) ?: memcmp(a->id, b->id, sizeof a->id);
}

static bool is_marked(const struct search *search, const struct suspect *suspect)
{
    return search->query.wants_all ||
           (search->marks && bsearch(&suspect->position, search->marks, search->mark_count,
                                     sizeof *search->marks, compare_positions));
}

/* Makes one of each pair, and drops it unless it is marked. */
static void pair_up(const struct search *search, struct suspects *suspects)
{
    const size_t count = suspects->count;
    struct suspect *items = suspects->items;

    if (count)
        qsort(items, count, sizeof *items, compare_suspects);
    suspects->count = 0;
    for (size_t i = 0; i < count; i++) {
        const bool is_pair = i + 1 < count && compare_suspects(&items[i], &items[i + 1]) == 0;

        if (is_pair) {
            free(items[i++].name);
            items[i].is_in[BEFORE] = items[i].is_in[AFTER] = true;
        }
        if (is_pair && !is_marked(search, &items[i]))
            free(items[i].name);
        else
            items[suspects->count++] = items[i];
    }
}

/* VERDICT_OVERTAKEN if the live directory changes meanwhile. */
static int find_once(struct suspects_query query, struct suspects *out)
{
    SCOPED(search_clear) struct search search = {.query = query};

    for (int side = 0; side < SIDES; side++) {
        search.query.wants_all |= !query.directory[side];
        if (!query.directory[side])
            continue;
        search.views[side] = view_of(query.directory[side]);
        TRY(fetch_current(&search.views[side], INT64_MIN, NULL, 0));
    }
    TRY(search.query.wants_all ? 0 : ask_marks(&search));
    TRY(choose_blocks(&search));
    TRY(gather(&search, BEFORE, out));
    TRY(gather(&search, AFTER, out));
    pair_up(&search, out);
    return 0;
}

int suspects_find(struct suspects_query query, struct suspects *out)
{
    for (unsigned rounds = 0;;) {
        const int result = find_once(query, out);

        if (result != VERDICT_OVERTAKEN)
            return result;
        suspects_clear(out);
        TRY(fetch_round(query.directory[AFTER] ?: query.directory[BEFORE], &rounds));
    }
}
