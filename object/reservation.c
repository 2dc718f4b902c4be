#include "object/reservation.h"

#include <string.h>
#include <sys/param.h>

static int decode(struct reader in, struct reservation *out)
{
    uint64_t before = 0;

    TRY(reader_u64(&in, &out->unwritten));
    for (; in.rest.size && out->count < RESERVED_RANGES_MAX; out->count++) {
        struct reserved_range *range = &out->ranges[out->count];

        TRY(reader_u64(&in, &range->first));
        TRY(reader_u64(&in, &range->end));
        if (range->first < before || range->first >= range->end)
            return VERDICT_DAMAGED;
        before = range->end;
    }
    return reader_end(&in);
}

void reservation_decode(struct span value, struct reservation *out)
{
    *out = (struct reservation){0};
    if (decode(reader_of(value), out) < 0)
        *out = (struct reservation){0};
}

void reservation_encode(struct writer *out, const struct reservation *reservation)
{
    if (!reservation->unwritten || !reservation->count)
        return;
    writer_u64(out, reservation->unwritten);
    for (unsigned i = 0; i < reservation->count; i++) {
        writer_u64(out, reservation->ranges[i].first);
        writer_u64(out, reservation->ranges[i].end);
    }
}

bool reservation_covers(const struct reservation *reservation, uint64_t block)
{
    for (unsigned i = 0; i < reservation->count; i++)
        if (reservation->ranges[i].first <= block && block < reservation->ranges[i].end)
            return true;
    return false;
}

struct range_list {
    struct reserved_range ranges[RESERVED_RANGES_MAX + 1];
    unsigned count;
};

static void append(struct range_list *list, uint64_t first, uint64_t end)
{
    if (first >= end)
        return;
    if (list->count && list->ranges[list->count - 1].end == first)
        list->ranges[list->count - 1].end = end;
    else
        list->ranges[list->count++] = (struct reserved_range){first, end};
}

static void join_closest(struct range_list *list)
{
    struct reserved_range *const last = list->ranges + list->count - 1;
    struct reserved_range *best = list->ranges;

    for (struct reserved_range *each = best + 1; each < last; each++)
        if (each[1].first - each->end < best[1].first - best->end)
            best = each;
    best[1].first = best->first;
    memmove(best, best + 1, (last - best) * sizeof *best);
    list->count--;
}

void reservation_set(struct reservation *reservation, struct reserved_range range, bool is_reserved)
{
    const struct reserved_range *old = reservation->ranges;
    struct range_list list = {0};

    for (unsigned i = 0; i < reservation->count; i++)
        append(&list, old[i].first, MIN(old[i].end, range.first));
    if (is_reserved)
        append(&list, range.first, range.end);
    for (unsigned i = 0; i < reservation->count; i++)
        append(&list, MAX(old[i].first, range.end), old[i].end);
    if (list.count > RESERVED_RANGES_MAX)
        join_closest(&list);
    reservation->count = list.count;
    memcpy(reservation->ranges, list.ranges, sizeof reservation->ranges);
}
