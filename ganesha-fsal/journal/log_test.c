#include "common/testing.h"
#include "ganesha-fsal/journal/frame.h"
#include "ganesha-fsal/journal/redo.h"

#include <string.h>

enum {
    SALT = 0x5a17,
    LONG_RECORD = 2 * LOG_PAGE_BYTES,
};

static uint8_t file[LOG_BYTES];
static const struct span whole = {file, sizeof file};

static void put_head(uint64_t salt)
{
    struct writer out = writer_of(file, LOG_HEAD_BYTES_MAX);

    log_head_encode(&out, &(struct log_head){salt, span_of_text("root")});
    assert_ok(writer_end(&out));
}

/* A frame with a short record and one of this size. Returns the next frame's offset. */
static size_t put_frame(size_t offset, size_t size)
{
    struct writer out =
        writer_of(file + offset + FRAME_PREFIX_BYTES, LOG_BYTES - offset - FRAME_PREFIX_BYTES);

    writer_opaque(&out, span_of_text("short"));
    writer_u32(&out, size);
    memset(writer_claim(&out, size), 'x', size);
    struct iovec pieces[] = {{out.data, 3}, {out.data + 3, out.size - 3}};
    assert_ok(frame_seal(SALT, offset, pieces, COUNT_OF(pieces), file + offset));
    return offset + frame_room(out.size);
}

static int count_records(void)
{
    struct log_head head;
    struct span record;
    int count = 0;
    int result;

    TRY(log_head_decode(whole, &head));
    struct log_scan scan = log_scan_of(whole, &head);
    while ((result = log_scan_next(&scan, &record)) > 0)
        count++;
    return result < 0 ? result : count;
}

static int clear_log(void **state)
{
    (void)state;
    memset(file, 0, sizeof file);
    put_head(SALT);
    return 0;
}

static int count_with_flip(size_t at)
{
    file[at] ^= 1;
    int result = count_records();
    file[at] ^= 1;
    return result;
}

static void test_head(void **state)
{
    const size_t head_bytes = 8 + 2 + 8 + 4 + 4 + 8;
    struct log_head head;

    (void)state;
    assert_int_equal(count_records(), 0);
    for (size_t at = 0; at < head_bytes; at++)
        assert_int_equal(count_with_flip(at), at == 8 || at == 9 ? -EPROTONOSUPPORT : -EBADMSG);
    assert_int_equal(log_head_decode(span_of(file, LOG_BYTES - 1), &head), -EBADMSG);
    assert_int_equal(log_head_decode(span_of(file, 0), &head), -EBADMSG);
}

static void test_only_the_last_frame_may_be_bad(void **state)
{
    const size_t first = LOG_PAGE_BYTES;
    const size_t last = put_frame(first, LONG_RECORD);

    (void)state;
    put_frame(last, LONG_RECORD);
    assert_int_equal(count_records(), 4);
    for (size_t at = 0; at < LONG_RECORD; at += at < 64 ? 1 : 509) {
        assert_int_equal(count_with_flip(last + at), 2);
        assert_int_equal(count_with_flip(first + at), -EBADMSG);
    }
}

static void test_a_checkpoint_ends_older_frames(void **state)
{
    (void)state;
    put_frame(put_frame(LOG_PAGE_BYTES, 1), 1);
    put_head(SALT + 1);
    assert_int_equal(count_records(), 0);
}

static void test_a_frame_counts_only_in_its_place(void **state)
{
    const size_t next = put_frame(LOG_PAGE_BYTES, 1);

    (void)state;
    memcpy(file + next, file + LOG_PAGE_BYTES, LOG_PAGE_BYTES);
    assert_int_equal(count_records(), 2);
}

static void test_limits(void **state)
{
    size_t offset = LOG_PAGE_BYTES;
    int count = 0;

    (void)state;
    for (; offset < LOG_BYTES; count += 2)
        offset = put_frame(offset, 1);
    assert_int_equal(count_records(), count);
    put_frame(LOG_PAGE_BYTES, LOG_RECORD_BYTES_MAX + 1);
    assert_int_equal(count_records(), -EBADMSG);
}

static const struct edit edits[] = {
    {EDIT_DEALLOCATE, 0, 100, NULL},
    {EDIT_WRITE, 6, 8, (const uint8_t *)"kept----"},
    {EDIT_WRITE, 20, 2, (const uint8_t *)"--"},
};

static struct redo sample(struct redo_object objects[2])
{
    objects[0] = (struct redo_object){span_of_text("new"),
                                      span_of_text("old"),
                                      span_of_text("body"),
                                      span_of_text("directory"),
                                      true,
                                      0750,
                                      COUNT_OF(edits),
                                      10,
                                      edits,
                                      {7, 2, 1}};
    objects[1] = (struct redo_object){span_of_text("other"), .direct_from = REDO_ALL_LOGGED};
    return (struct redo){
        .object_count = 2,
        .objects = objects,
        .kind = NAME_RENAME,
        .from = 0,
        .to = 1,
        .subject = REDO_NOBODY,
        .from_name = "a",
        .to_name = "b",
    };
}

static struct span encode(const struct redo *redo)
{
    struct writer out = writer_of(file, redo_room(redo));

    redo_encode(&out, redo);
    assert_ok(writer_end(&out));
    return writer_span(&out);
}

static int try_decode(struct span record)
{
    SCOPED(redo_clear) struct redo found = {0};

    return redo_decode(record, &found);
}

static void test_a_record_leaves_out_what_bypassed_the_log(void **state)
{
    const struct redo redo = sample((struct redo_object[2]){0});
    const struct span record = encode(&redo);
    SCOPED(redo_clear) struct redo found = {0};

    (void)state;
    assert_ok(redo_decode(record, &found));
    const struct redo_object *object = found.objects;
    assert_true(span_equal(object->old_header, span_of_text("old")));
    assert_true(span_equal(object->directory, span_of_text("directory")));
    assert_int_equal(object->mode, 0750);
    assert_int_equal(dir_size_blocks_at(object->dir_size, 6), 1);
    assert_int_equal(dir_size_blocks_at(object->dir_size, 7), 2);
    assert_int_equal(object->edits[0].length, 10);
    assert_true(
        span_equal(span_of(object->edits[1].data, object->edits[1].length), span_of_text("kept")));
    assert_int_equal(object->edits[2].length, 0);
    assert_string_equal(found.to_name, "b");

    for (size_t size = 0; size <= record.size + 1; size++)
        assert_int_equal(try_decode(span_of(file, size)), size == record.size ? 0 : -EBADMSG);
}

static void test_a_batch_keeps_its_moves_and_its_number(void **state)
{
    struct redo_move moves[] = {{true, 0, 1, 7, "from"}, {false, 0, 1, 7, "to"}};
    struct redo redo = sample((struct redo_object[2]){0});
    SCOPED(redo_clear) struct redo found = {0};

    (void)state;
    redo.kind = NAME_BATCH;
    redo.moves = moves;
    redo.move_count = COUNT_OF(moves);
    redo.number = (struct redo_number){11, 12, 13, 14};
    assert_ok(redo_decode(encode(&redo), &found));
    assert_int_equal(found.kind, NAME_BATCH);
    assert_int_equal(found.move_count, 2);
    assert_int_equal(found.moves[1].temp, 7);
    assert_memory_equal(found.moves[1].hash, moves[1].hash, NAME_HASH_BYTES);
    assert_int_equal(found.number.value, 14);

    moves[1].object = 2;
    assert_int_equal(try_decode(encode(&redo)), -EBADMSG);
    moves[1].object = 1;
    redo.number.slot = NUMBER_SLOTS;
    assert_int_equal(try_decode(encode(&redo)), -EBADMSG);
}

static void test_malformed_records(void **state)
{
    static const struct edit far = {EDIT_ALLOCATE, INT64_MAX, 1, NULL};
    static const struct edit many[TRANSACTION_EDITS_MAX];
    struct redo bad[9];
    struct redo_object objects[COUNT_OF(bad)][2];

    (void)state;
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        bad[i] = sample(objects[i]);
    bad[0].object_count = 0;
    bad[1].kind = NAME_BATCH + 1;
    bad[2].to = 2;
    bad[3].from = REDO_NOBODY;
    bad[4].to_name[0] = '/';
    bad[5].from_name[0] = '\0';
    bad[6].objects[0].mode = 04755;
    bad[7].objects[1].edits = &far;
    bad[7].objects[1].edit_count = 1;
    bad[8].objects[1].edits = many;
    bad[8].objects[1].edit_count = COUNT_OF(many);
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_int_equal(try_decode(encode(&bad[i])), -EBADMSG);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(test_head, clear_log),
        cmocka_unit_test_setup(test_only_the_last_frame_may_be_bad, clear_log),
        cmocka_unit_test_setup(test_a_checkpoint_ends_older_frames, clear_log),
        cmocka_unit_test_setup(test_a_frame_counts_only_in_its_place, clear_log),
        cmocka_unit_test_setup(test_limits, clear_log),
        cmocka_unit_test(test_a_record_leaves_out_what_bypassed_the_log),
        cmocka_unit_test(test_a_batch_keeps_its_moves_and_its_number),
        cmocka_unit_test(test_malformed_records),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
