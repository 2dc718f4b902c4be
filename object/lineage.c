#include "object/lineage.h"

#include <string.h>
#include <sys/param.h>

static bool is_settled(const struct header *header, unsigned place)
{
    return header->settled >> place & 1;
}

static bool keeps_ledger(const struct header *header, unsigned place)
{
    return header->writers[place].id >= WRITER_WITH_LEDGER_MIN;
}

/* The latest writer stays, since that is how a mount knows that somebody else has written. */
static unsigned make_way(struct header *header)
{
    unsigned place = HEADER_WRITERS_MAX - 1;

    while (place && keeps_ledger(header, place) && !is_settled(header, place))
        place--;
    place = place ?: HEADER_WRITERS_MAX - 1;
    if (!keeps_ledger(header, place))
        return place;
    header->horizons.any = MAX(header->horizons.any, header->writers[place].generation);
    if (!is_settled(header, place))
        header->horizons.unsettled =
            MAX(header->horizons.unsettled, header->writers[place].generation);
    return place;
}

void lineage_extend(struct header *header, struct author author)
{
    unsigned place = 0;

    header->has_lineage = true;
    header->settled |= author.builds_on_settled;
    if (author.head.position)
        header->head = author.head;
    while (place < header->writer_count && header->writers[place].id != author.writer_id)
        place++;
    if (place == HEADER_WRITERS_MAX)
        place = make_way(header);
    else if (place == header->writer_count)
        header->writer_count++;
    const unsigned moved = (1U << place) - 1;

    header->settled = (header->settled & moved) << 1 | (header->settled & ~(2 * moved + 1));
    memmove(header->writers + 1, header->writers, place * sizeof *header->writers);
    header->writers[0] = (struct header_writer){author.writer_id, ++header->generation};
}

void lineage_leap(struct header *header, uint64_t generation)
{
    header->generation = MAX(header->generation, generation);
    header->writers[0].generation = header->generation;
    header->writer_count = 1;
    header->settled = 0;
    header->horizons = (struct horizons){header->generation - 1, header->generation - 1};
}
