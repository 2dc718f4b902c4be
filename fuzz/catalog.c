/*
 * A stored catalog of snapshots. A whole one is too large for an input, and is mostly empty: a page
 * has its head at one end and its rows at the other. Input: changes to a sound one, each of which
 * is a page's number, a signed distance from the start of that, and the bits to flip there.
 */
#include "ganesha-fsal/snapshot/catalog.h"
#include "common/files.h"
#include "common/text.h"
#include "fuzz/fuzz.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#define PATH HISTORY_NAME "/" CATALOG_NAME

enum {
    PAGE_BYTES = 2048,
    PAGES_MAX = 64,
    DIRECTORY = 7,
    FILE_ID = 9,
};

static uint8_t sound[PAGES_MAX * PAGE_BYTES];
static size_t sound_size;
static int volume = -1;
static char volume_path[4096];

static int read_snapshots(struct database *catalog)
{
    struct snapshot snapshot;

    TRY(catalog_find_snapshot(catalog, "one", &snapshot) ?: -ENOENT);
    REQUIRE(snapshot_name_is_valid(snapshot.name));
    TRY(catalog_next_snapshot(catalog, snapshot.number, &snapshot) ?: -ENOENT);
    REQUIRE(snapshot_name_is_valid(snapshot.name));
    return catalog_sum_up(catalog, &(struct history_summary){0});
}

static int read_names(struct database *catalog)
{
    char name[256] = "";
    char before[256] = "";
    int found;

    while ((found = catalog_next_name(catalog, DIRECTORY, 0, INT64_MAX, name)) > 0) {
        REQUIRE(strcmp(name, before) > 0 && !strchr(name, '/'));
        memcpy(before, name, sizeof name);
        TRY(catalog_find_entry(catalog, DIRECTORY, name, 1, &(struct past_entry){0}));
    }
    return found ?: *name ? 0 : -ENOENT;
}

static int read_file(struct database *catalog)
{
    const size_t count = 2 * CHUNK_PLACES - 3;
    int64_t *slots = scratch(count * sizeof *slots);
    struct past_state *state = scratch(sizeof *state);
    const int result = catalog_find_slots(catalog, FILE_ID, 1, 1, count, slots);

    for (size_t i = 0; i < count; i++)
        REQUIRE(slots[i] >= 0 || slots[i] == SLOT_LIVE || slots[i] == SLOT_ZEROS);
    TRY(catalog_find_state(catalog, FILE_ID, 1, state) ?: -ENOENT);
    REQUIRE(state->header_size <= sizeof state->header);
    return result;
}

int fuzz_one(struct span input)
{
    AUTO_CLOSE int fd = openat(volume, PATH, O_WRONLY | O_CLOEXEC);
    uint8_t *bytes = memcpy(scratch(sound_size), sound, sound_size);
    AUTO_CLOSE int folder = -1;
    AUTO(database_close) struct database *catalog = NULL;

    for (struct reader in = reader_of(input); in.rest.size;) {
        const size_t page = take_u8(&in);
        const size_t at = sound_size + page * PAGE_BYTES + (int8_t)take_u8(&in);

        bytes[at % sound_size] ^= take_u8(&in);
    }
    REQUIRE(fd_write_all(fd, span_of(bytes, sound_size)) == 0);
    TRY(catalog_open_stored(volume, &folder, &catalog));
    const int results[] = {read_snapshots(catalog), read_names(catalog), read_file(catalog)};

    return results[0] ?: results[1] ?: results[2];
}

static void make_catalog(void)
{
    AUTO(database_close) struct database *catalog = NULL;
    char path[sizeof volume_path + sizeof PATH];

    REQUIRE(text_format(path, sizeof path, "%s/" PATH, volume_path) == 0);
    REQUIRE(catalog_open(path, NULL, &catalog) == 0);
    REQUIRE(database_script(catalog,
                            "INSERT INTO snapshots (number, name, kind, time, ends)"
                            " VALUES (1, 'one', 1, 5, 6), (2, NULL, 0, 7, 8), (3, 'two', 0, 9, 0);"
                            "INSERT INTO names VALUES (7, 'aa', 1, 0, 9, 9, 0, 0),"
                            " (7, 'aa', 3, 0, 9, 0, 0, 0), (7, 'bb', 2, 0, 9, 11, 1, 1);"
                            "INSERT INTO states VALUES"
                            " (9, 2, 0, 9, 1, 4096, 384, 1, 1, 0, zeroblob(16), zeroblob(60));"
                            "INSERT INTO places VALUES (9, 0, 1, 0, 9, 255, 170, 16382),"
                            " (9, 0, 3, 0, 9, -1, -1, 1 << 62), (9, 1, 2, 0, 9, -1, 0, 5)") == 0);
}

static void remove_volume(void)
{
    unlinkat(volume, PATH, 0);
    unlinkat(volume, HISTORY_NAME, AT_REMOVEDIR);
    rmdir(volume_path);
}

void fuzz_prepare(void)
{
    REQUIRE(text_format(volume_path, sizeof volume_path, "%s/catalog-XXXXXX",
                        getenv("TMPDIR") ?: "/tmp") == 0);
    REQUIRE(mkdtemp(volume_path) && atexit(remove_volume) == 0);
    volume = open(volume_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    REQUIRE(mkdirat(volume, HISTORY_NAME, 0700) == 0);
    make_catalog();
    AUTO_CLOSE int fd = openat(volume, PATH, O_RDONLY | O_CLOEXEC);
    struct writer out = scratch_writer(6 * PAGES_MAX);

    REQUIRE(fd_read_all(fd, sound, sizeof sound, &sound_size) == 0);
    /* They flip nothing, but show the way to each page's head and last row. */
    for (size_t page = 0; page < sound_size / PAGE_BYTES; page++)
        writer_copy(&out, (uint8_t[]){page, 4, 0, page, -8, 0}, 6);
    seed(&out);
}
