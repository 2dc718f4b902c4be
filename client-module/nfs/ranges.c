#include "client-module/nfs/ranges.h"

#include <fcntl.h>
#include <string.h>

/* A range in the middle of another makes three of one. */
enum {
    GROWTH_MAX = 2
};

int lock_ranges_reserve(struct lock_ranges *ranges, int type)
{
    size_t needed = ranges->count + GROWTH_MAX;
    struct lock_range *items;

    if (type != F_UNLCK && needed > LOCK_RANGES_MAX)
        return -ENOLCK;
    if (needed <= ranges->capacity)
        return 0;
    items = reallocarray(ranges->items, 2 * needed, sizeof *items);
    if (!items)
        return -ENOMEM;
    ranges->items = items;
    ranges->capacity = 2 * needed;
    return 0;
}

static bool are_alike(const struct lock_range *a, const struct lock_range *b)
{
    return a->type == b->type && a->through == b->through;
}

void lock_ranges_set(struct lock_ranges *ranges, struct lock_range range)
{
    struct lock_range *items = ranges->items;
    struct lock_range pieces[1 + GROWTH_MAX];
    size_t count = 0;
    size_t begin = 0;
    size_t end;
    bool has_tail;

    /* Those from begin to end overlap the range or touch it. */
    while (begin < ranges->count && items[begin].last + 1 < range.first)
        begin++;
    for (end = begin; end < ranges->count && items[end].first <= range.last + 1;)
        end++;
    has_tail = begin < end && items[end - 1].last > range.last;
    if (has_tail && are_alike(&items[end - 1], &range)) {
        range.last = items[end - 1].last;
        has_tail = false;
    }
    if (begin < end && items[begin].first < range.first) {
        if (are_alike(&items[begin], &range)) {
            range.first = items[begin].first;
        } else {
            pieces[count] = items[begin];
            pieces[count++].last = range.first - 1;
        }
    }
    if (range.type != F_UNLCK)
        pieces[count++] = range;
    if (has_tail) {
        pieces[count] = items[end - 1];
        pieces[count++].first = range.last + 1;
    }
    memmove(items + begin + count, items + end, (ranges->count - end) * sizeof *items);
    memcpy(items + begin, pieces, count * sizeof *items);
    ranges->count = ranges->count - (end - begin) + count;
}

bool lock_ranges_within(const struct lock_ranges *ranges, uint64_t first, uint64_t last)
{
    return !ranges->count ||
           (first <= ranges->items[0].first && ranges->items[ranges->count - 1].last <= last);
}
