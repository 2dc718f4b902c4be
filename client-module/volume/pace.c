#include "client-module/volume/pace.h"

#include "client-module/store/nfs/connection.h"

#include <sys/param.h>

enum {
    UNIT = 64, /* of volume.savings */
    GAIN_MAX = 4,
    STREAM_BYTES_MAX = 16 * STORE_IO_BYTES_MAX,
};

/* Threads that race lose one sample of the average. */
void pace_note(struct volume *volume, bool is_write, uint64_t blocks, uint64_t places)
{
    if (blocks < RUN_BLOCKS / 2 || !places)
        return;
    const unsigned sample = UNIT - MIN(UNIT, MAX(UNIT * places / blocks, UNIT / GAIN_MAX));

    volume->savings[is_write] = (3 * volume->savings[is_write] + sample) / 4;
}

uint64_t pace_blocks(struct volume *volume, bool for_writes)
{
    const size_t bytes =
        MIN(volume_pace(&volume->store, for_writes).request_bytes, STORE_IO_BYTES_MAX);

    return MAX(bytes / BLOCK_BYTES, (size_t)RUN_BLOCKS);
}

struct store_pace volume_pace(struct store *store, bool for_writes)
{
    const unsigned cost = UNIT - volume_of(store)->savings[for_writes];
    struct store_pace pace = connection_pace(store, for_writes);

    if (cost == UNIT)
        return pace;
    pace.request_bytes = MAX(pace.request_bytes, (size_t)RUN_BLOCKS * BLOCK_BYTES);
    if (cost <= UNIT / 2 && pace.request_bytes < STORE_IO_BYTES_MAX)
        pace.request_bytes *= 2;
    pace.stream_bytes =
        MAX(pace.stream_bytes, MIN(pace.stream_bytes * UNIT / cost, STREAM_BYTES_MAX));
    return pace;
}
