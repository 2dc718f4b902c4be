/*
 * The redo log: its head, its frames and their records. Every checksum is taken to be zero.
 * Input: a part for the head, and one for each frame. Each begins a page of the file.
 */
#include "ganesha-fsal/journal/redo.h"
#include "fuzz/fuzz.h"
#include "ganesha-fsal/journal/frame.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <xxhash.h>

enum {
    PAGES_MAX = 8,
    SALT = 0x5a17,
};

static uint8_t *whole_file; /* for the head, which is refused in a file of another size */

SUBSTITUTE(XXH64_hash_t, XXH3_64bits, const void *data, size_t size)
{
    touch(span_of(data, size));
    return 0;
}

SUBSTITUTE(XXH64_hash_t, XXH3_64bits_withSeed, const void *data, size_t size, XXH64_hash_t salt)
{
    (void)salt;
    return XXH3_64bits(data, size);
}

SUBSTITUTE(XXH64_hash_t, XXH3_64bits_digest, const XXH3_state_t *state)
{
    (void)state;
    return 0;
}

static struct span encoded(const struct redo *redo)
{
    struct writer out = scratch_writer(redo_room(redo));

    redo_encode(&out, redo);
    REQUIRE(writer_end(&out) == 0);
    return writer_span(&out);
}

static int try_record(struct span record)
{
    SCOPED(redo_clear) struct redo redo = {0};
    SCOPED(redo_clear) struct redo again = {0};

    TRY(redo_decode(scratch_copy(record), &redo));
    const uint8_t places[] = {redo.from, redo.to, redo.subject};
    for (size_t i = 0; i < COUNT_OF(places); i++)
        REQUIRE(places[i] == REDO_NOBODY || places[i] < redo.object_count);
    for (unsigned i = 0; i < redo.move_count; i++)
        REQUIRE(MAX(redo.moves[i].directory, redo.moves[i].object) < redo.object_count);
    REQUIRE(!strchr(redo.from_name, '/') && !strchr(redo.to_name, '/'));
    /* Encoding leaves out what bypassed the log, so only the second time must it change nothing. */
    const struct span once = encoded(&redo);
    REQUIRE(once.size <= record.size && redo_decode(once, &again) == 0);
    REQUIRE(span_equal(encoded(&again), once));
    return 0;
}

static struct span lay_out(struct span input)
{
    struct writer file = scratch_writer((size_t)PAGES_MAX * LOG_PAGE_BYTES);
    struct reader in = reader_of(input);

    do {
        const struct span part = take_part(&in);

        writer_copy(&file, part.data, part.size);
        writer_claim(&file, part.size ? -part.size % LOG_PAGE_BYTES : LOG_PAGE_BYTES);
    } while (in.rest.size);
    return scratch_copy(writer_span(&file));
}

int fuzz_one(struct span input)
{
    const struct span file = lay_out(input);
    struct log_head head;
    struct span record;
    int count = 0;
    int more;

    memcpy(whole_file, file.data, MIN(file.size, LOG_PAGE_BYTES));
    TRY(log_head_decode(span_of(whole_file, LOG_BYTES), &head));
    REQUIRE(head.root.size <= LOG_HANDLE_BYTES_MAX);
    struct log_scan scan = log_scan_of(file, &head);
    for (; (more = log_scan_next(&scan, &record)) > 0; count++)
        TRY(try_record(record));
    return more < 0 || count ? more : -ENODATA;
}

static void seed_of(struct redo redo)
{
    static const struct edit edits[] = {{EDIT_WRITE, 4096, 4, (const uint8_t *)"data"},
                                        {EDIT_DEALLOCATE, 0, 4096, NULL}};
    const struct span bytes = span_of_text("bytes");
    struct writer payload = scratch_writer(LOG_PAGE_BYTES);
    struct writer out = scratch_writer((size_t)2 * LOG_PAGE_BYTES);

    struct redo_object objects[REDO_OBJECTS_MAX];

    redo.objects = objects;
    redo.number = (struct redo_number){1, 2, 3, redo.object_count % 2};
    redo.charge = (struct charge){-BLOCK_BYTES, redo.object_count / 2};
    for (unsigned i = 0; i < redo.object_count; i++)
        redo.objects[i] =
            (struct redo_object){bytes, bytes,           bytes,           bytes, true,
                                 0644,  COUNT_OF(edits), REDO_ALL_LOGGED, edits, {i, 2, 1}};
    writer_opaque(&payload, encoded(&redo));
    log_head_encode(&out, &(struct log_head){SALT, bytes});
    for (size_t page = 1; page <= 2; page++) {
        end_part(&out);
        REQUIRE(frame_seal(SALT, page * LOG_PAGE_BYTES, &(struct iovec){payload.data, payload.size},
                           1, writer_claim(&out, FRAME_PREFIX_BYTES)) == 0);
        writer_copy(&out, payload.data, payload.size);
    }
    seed(&out);
}

#define CHANGE(what, count, ...)                                                                   \
    seed_of((struct redo){.kind = (what), .object_count = (count), .from = __VA_ARGS__})

void fuzz_prepare(void)
{
    whole_file = mmap(NULL, LOG_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(whole_file != MAP_FAILED);
    CHANGE(NAME_NONE, 1, REDO_NOBODY, REDO_NOBODY, REDO_NOBODY);
    CHANGE(NAME_CREATE_FILE, 2, REDO_NOBODY, 0, 1, "new", "name");
    CHANGE(NAME_CREATE_DIRECTORY, 1, REDO_NOBODY, REDO_NOBODY, 0, "new", "volume");
    CHANGE(NAME_LINK, 2, REDO_NOBODY, 0, 1, "", "name");
    CHANGE(NAME_REMOVE, 2, 0, REDO_NOBODY, REDO_NOBODY, "name");
    CHANGE(NAME_RENAME, 4, 0, 1, REDO_NOBODY, "from", "to");
    CHANGE(NAME_BATCH, 3, 0, .moves = (struct redo_move[]){{true, 0, 1, 0, "from"}},
           .move_count = 1);
}
