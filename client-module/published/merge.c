#include "client-module/published/merge.h"

#include <string.h>

struct cursor {
    struct segment **next; /* these two bound the segments that are still to be read */
    struct segment **end;
    uint8_t *buffer;
    struct span rest;
    bool is_sifted;
    struct published_entry entry; /* with generation zero at the end */
};

struct merging {
    const struct merge *merge;
    struct cursor cursors[INDEX_RUNS_MAX + 2];
    unsigned count;
    struct writer out;
};

static void merging_clear(struct merging *merging)
{
    for (unsigned i = 0; i < merging->count; i++)
        free(merging->cursors[i].buffer);
    free(merging->out.data);
}

static int advance(const struct merge *merge, struct cursor *cursor)
{
    do {
        if (!cursor->rest.size && cursor->next && cursor->next != cursor->end)
            TRY(segment_read(*cursor->next++, cursor->buffer, &cursor->rest));
        if (!cursor->rest.size) {
            cursor->entry = (struct published_entry){0};
            return 0;
        }
        cursor->entry = published_entry_at(cursor->rest, 0);
        cursor->rest = span_of(cursor->rest.data + PUBLISHED_ENTRY_BYTES,
                               cursor->rest.size - PUBLISHED_ENTRY_BYTES);
    } while (cursor->is_sifted && merge->drops && merge->drops(&cursor->entry, merge->context));
    return 0;
}

static int add_cursor(struct merging *merging, struct cursor cursor)
{
    struct cursor *added = &merging->cursors[merging->count++];

    *added = cursor;
    if (cursor.next && !(added->buffer = malloc(SEGMENT_BYTES_MAX)))
        return -ENOMEM;
    return advance(merging->merge, added);
}

/* Gives generation zero at the end. */
static int take_next(struct merging *merging, struct published_entry *out)
{
    *out = (struct published_entry){0};
    for (const struct cursor *each = merging->cursors; each < merging->cursors + merging->count;
         each++) {
        const int order = out->generation ? memcmp(each->entry.id, out->id, OBJECT_ID_BYTES) : -1;

        if (each->entry.generation &&
            (order < 0 || (order == 0 && published_supersedes(&each->entry, out))))
            *out = each->entry;
    }
    for (struct cursor *each = merging->cursors; each < merging->cursors + merging->count; each++)
        if (each->entry.generation && memcmp(each->entry.id, out->id, OBJECT_ID_BYTES) == 0)
            TRY(advance(merging->merge, each));
    return 0;
}

int merge_run(const struct merge *merge)
{
    const struct published_index *index = &merge->edition->index;
    SCOPED(merging_clear)
    struct merging merging = {merge,
                              .out = writer_of(malloc(SEGMENT_BYTES_MAX), SEGMENT_BYTES_MAX)};
    struct published_entry entry;

    if (!merging.out.data)
        return -ENOMEM;
    for (unsigned i = 0; i < index->run_count; i++) {
        struct segment **first = merge->edition->segments + index->runs[i].first;

        if (merge->runs >> i & 1)
            TRY(add_cursor(
                &merging, (struct cursor){first, first + index->runs[i].count, .is_sifted = true}));
    }
    const bool takes_all = merging.count == index->run_count;

    TRY(add_cursor(&merging, (struct cursor){.rest = index->entries, .is_sifted = true}));
    TRY(add_cursor(&merging, (struct cursor){.rest = merge->entries}));
    do {
        TRY(take_next(&merging, &entry));
        if (entry.generation && !(takes_all && (entry.flags & PUBLISHED_GONE)))
            published_entry_encode(&merging.out, &entry);
        if (merging.out.size == SEGMENT_BYTES_MAX || (merging.out.size && !entry.generation)) {
            TRY(merge->emit(writer_span(&merging.out), merge->context));
            merging.out.size = 0;
        }
    } while (entry.generation);
    return 0;
}
