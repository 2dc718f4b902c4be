#include "client-module/volume/offline/drafts.h"

#include "common/files.h"
#include "common/text.h"
#include "object/cache.h"

#include <assert.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/uio.h>
#include <unistd.h>

enum {
    RUN_PLACES = 64,
    RUN_BYTES = RUN_PLACES * BLOCK_BYTES,
};

struct run_key {
    uint8_t id[OBJECT_ID_BYTES];
    uint64_t index;
};

struct drafted_run {
    struct run_key key;
    off_t offset;
    uint64_t written; /* a bit for each place */
    UT_hash_handle hh;
};

static struct drafted_run *find_run(struct drafts *drafts, const uint8_t *id, uint64_t place,
                                    bool makes)
{
    struct run_key key = {.index = place / RUN_PLACES};
    struct drafted_run *found;

    memcpy(key.id, id, OBJECT_ID_BYTES);
    HASH_FIND(hh, drafts->runs, &key, sizeof key, found);
    AUTO_FREE struct drafted_run *made = !found && makes ? malloc(sizeof *made) : NULL;

    if (!made)
        return found;
    *made = (struct drafted_run){key, .offset = (off_t)(drafts->run_count++ * RUN_BYTES)};
    HASH_ADD(hh, drafts->runs, key, sizeof key, made);
    return made->hh.tbl ? TAKE(made) : NULL;
}

static off_t offset_in(const struct drafted_run *run, uint64_t place)
{
    return run->offset + (off_t)(place % RUN_PLACES * BLOCK_BYTES);
}

static uint64_t bit_of(uint64_t place)
{
    return UINT64_C(1) << place % RUN_PLACES;
}

static int need_file(struct drafts *drafts, int folder)
{
    if (drafts->fd < 0)
        drafts->fd = openat(folder, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);
    return drafts->fd < 0 ? -errno : 0;
}

int drafts_reserve(struct drafts *drafts, int folder, const uint8_t id[OBJECT_ID_BYTES],
                   const struct piece *pieces, size_t count)
{
    WITH_LOCK(&drafts->lock);

    TRY(need_file(drafts, folder));
    for (const struct piece *piece = pieces; piece < pieces + count; piece++) {
        for (uint64_t place = piece->place.at;
             place < piece->place.at + layout_blocks_for(piece->data.size); place++) {
            const struct drafted_run *run = find_run(drafts, id, place, true);

            if (!run)
                return -ENOMEM;
            if (!(run->written & bit_of(place)))
                TRY(-posix_fallocate(drafts->fd, offset_in(run, place), BLOCK_BYTES));
        }
    }
    return 0;
}

void drafts_put(struct drafts *drafts, const uint8_t id[OBJECT_ID_BYTES],
                const struct piece *pieces, size_t count)
{
    static const uint8_t zeros[BLOCK_BYTES];
    WITH_LOCK(&drafts->lock);

    for (const struct piece *piece = pieces; piece < pieces + count; piece++) {
        for (size_t at = 0; at < piece->data.size; at += BLOCK_BYTES) {
            const uint64_t place = piece->place.at + at / BLOCK_BYTES;
            const size_t size = MIN(piece->data.size - at, BLOCK_BYTES);
            const struct iovec parts[] = {{(void *)(piece->data.data + at), size},
                                          {(void *)zeros, BLOCK_BYTES - size}};
            struct drafted_run *run = find_run(drafts, id, place, false);

            if (run && pwritev(drafts->fd, parts, COUNT_OF(parts), offset_in(run, place)) > 0)
                run->written |= bit_of(place);
        }
    }
}

bool drafts_overlay(struct drafts *drafts, const uint8_t id[OBJECT_ID_BYTES], struct place first,
                    size_t count, uint8_t *out)
{
    WITH_LOCK(&drafts->lock);
    bool has_any = false;

    for (size_t i = 0; drafts->runs && i < count; i++) {
        const uint64_t place = first.at + i;
        const struct drafted_run *run = find_run(drafts, id, place, false);

        if (run && (run->written & bit_of(place)))
            has_any |=
                pread(drafts->fd, out + i * BLOCK_BYTES, BLOCK_BYTES, offset_in(run, place)) > 0;
    }
    return has_any;
}

void drafts_drop(struct drafts *drafts, bool (*stays)(const uint8_t *id, void *context),
                 void *context)
{
    WITH_LOCK(&drafts->lock);

    for (struct drafted_run *run = drafts->runs, *next; run; run = next) {
        next = run->hh.next;
        if (stays && stays(run->key.id, context))
            continue;
        if (stays)
            fallocate(drafts->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, run->offset,
                      RUN_BYTES);
        assert(drafts->runs && (run == drafts->runs || run->hh.prev));
        HASH_DEL(drafts->runs, run);
        free(run);
    }
    if (drafts->runs)
        return;
    close_scoped(&drafts->fd);
    drafts->fd = -1;
    drafts->run_count = 0;
}
