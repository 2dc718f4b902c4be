#include "client-module/source/source.h"

int source_locate(struct source *source, struct source_range *range, struct place place,
                  size_t needed, struct span *out)
{
    const uint64_t skip = (place.at - range->first.at) * BLOCK_BYTES;

    *out = skip < range->data.size ? span_of(range->data.data + skip, range->data.size - skip)
                                   : span_of(NULL, 0);
    if (out->size >= needed || range->ends_file)
        return 0;
    TRY(source->ops->confirm_end(source, range->first.at * BLOCK_BYTES + range->data.size));
    range->ends_file = true;
    return 0;
}
