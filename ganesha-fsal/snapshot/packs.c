#include "ganesha-fsal/snapshot/packs.h"

#define PACK_MODE 0600

struct pack_name {
    char text[sizeof PACK_PREFIX + SNAPSHOT_DIGITS];
};

static struct pack_name name_of(int64_t pack)
{
    struct pack_name name;

    (void)snprintf(name.text, sizeof name.text, PACK_PREFIX "%s", snapshot_spell(pack).text);
    return name;
}

static uint64_t offset_of(int64_t slot)
{
    return slot % PACK_SLOTS * BLOCK_BYTES;
}

/* How many of them lie in the first one's pack. */
static size_t run_from(int64_t slot, size_t count)
{
    return MIN(count, (size_t)(PACK_SLOTS - slot % PACK_SLOTS));
}

void *packs_buffer_new(size_t places)
{
    return gsh_malloc_aligned(COMPAT_BUFFER_ALIGNMENT, places * BLOCK_BYTES);
}

/* Holds a reference to its handle. */
static void pack_close(struct below_file *pack)
{
    below_close(pack);
    handle_release(TAKE(pack->handle));
}

int packs_write(struct history *history, int64_t slot, struct span blocks)
{
    AS_SERVER;

    for (size_t done = 0, size; done < blocks.size; done += size) {
        SCOPED(pack_close) struct below_file pack = {0};
        const int64_t first = slot + (int64_t)(done / BLOCK_BYTES);

        size = run_from(first, (blocks.size - done) / BLOCK_BYTES) * BLOCK_BYTES;
        TRY(below_open_or_make(history->files.folder, name_of(first / PACK_SLOTS).text, PACK_MODE,
                               &pack));
        TRY(below_write(&pack, offset_of(first), span_of(blocks.data + done, size)));
        TRY(below_sync(pack.handle));
        TRY(below_check_writes(&pack));
    }
    return 0;
}

int packs_punch(struct history *history, int64_t slot, size_t count)
{
    AS_SERVER;

    for (size_t run; count; slot += (int64_t)run, count -= run) {
        SCOPED(pack_close) struct below_file pack = {0};

        run = run_from(slot, count);
        TRY(below_lookup_if_present(history->files.folder, name_of(slot / PACK_SLOTS).text,
                                    &pack.handle));
        if (!pack.handle)
            continue;
        TRY(below_open(pack.handle, &pack));
        const int result = below_punch(&pack, offset_of(slot), run * BLOCK_BYTES);

        /* Then the room comes back with the whole pack. */
        TRY(result == -ENOTSUP || result == -ENOSPC ? 0 : result);
    }
    return 0;
}

int packs_drop_if_unused(const struct history_use *use, int64_t pack)
{
    int64_t unused;
    const int is_used = database_number(
        use->catalog, "SELECT 1 FROM places WHERE stored AND slot > ?1 AND slot < ?2",
        VALUES(value_number(pack * PACK_SLOTS - CHUNK_PLACES),
               value_number((pack + 1) * PACK_SLOTS)),
        &unused);

    return is_used ? MIN(is_used, 0)
                   : below_remove_if_present(use->history->files.folder, name_of(pack).text);
}

struct reading {
    struct history *history;
    struct handle *folder;
    struct below_file pack;
    int64_t number;
};

static void reading_close(struct reading *reading)
{
    pack_close(&reading->pack);
    handle_release(reading->folder);
}

static int read_run(struct reading *reading, int64_t slot, size_t count, uint8_t *out)
{
    size_t size = count * BLOCK_BYTES;

    if (!reading->folder)
        TRY(history_open_folder(reading->history, NULL, false, &reading->folder));
    if (!reading->pack.handle || reading->number != slot / PACK_SLOTS) {
        pack_close(&reading->pack);
        reading->number = slot / PACK_SLOTS;
        TRY(below_lookup(reading->folder, name_of(reading->number).text, NULL,
                         &reading->pack.handle));
    }
    TRY(below_read_at(&reading->pack, offset_of(slot), out, &size));
    return size == count * BLOCK_BYTES ? 0 : -EIO;
}

int packs_read(struct history *history, const int64_t *slots, size_t count, uint8_t *out)
{
    SCOPED(reading_close) struct reading reading = {.history = history};

    for (size_t i = 0, run; i < count; i += run) {
        run = 1;
        if (slots[i] == SLOT_ZEROS)
            memset(out + i * BLOCK_BYTES, 0, BLOCK_BYTES);
        if (slots[i] < 0)
            continue;
        while (run < run_from(slots[i], count - i) && slots[i + run] == slots[i] + (int64_t)run)
            run++;
        const int result = read_run(&reading, slots[i], run, out + i * BLOCK_BYTES);

        TRY(result == -ENOENT ? -EIO : result);
    }
    return 0;
}
