#include "client-module/store/write_buffer.h"
#include "common/testing.h"

#include <string.h>

enum {
    FILE_BYTES = 3000
};

static uint32_t next_random(uint32_t *seed, uint32_t limit)
{
    *seed = *seed * 1664525 + 1013904223;
    return (*seed >> 8) % limit;
}

/* Applies the buffer to an image of the file, checking that no byte is in two extents. */
static void apply(struct write_buffer *buffer, uint8_t *image)
{
    struct store_write write = write_buffer_contents(buffer);
    bool written[FILE_BYTES] = {0};

    for (const struct store_extent *each = write.extents; each < write.extents + write.extent_count;
         each++) {
        for (size_t i = 0; i < each->data.size; i++) {
            assert_false(written[each->offset + i]);
            written[each->offset + i] = true;
            if (!each->changed || each->changed[i])
                image[each->offset + i] = each->data.data[i];
        }
    }
    write_buffer_clear(buffer);
    *buffer = (struct write_buffer){.limit = buffer->limit};
}

static void buffers_hold_exactly_the_bytes_written(void **state)
{
    uint8_t expected[FILE_BYTES] = {0};
    uint8_t image[FILE_BYTES] = {0};
    struct write_buffer buffer = {.limit = STORE_IO_BYTES_MAX};
    unsigned buffers = 0;
    uint32_t seed = 1;

    (void)state;
    for (unsigned step = 1; step < 20000; step++) {
        size_t size = 1 + next_random(&seed, step % 7 ? 20 : 400);
        size_t offset = next_random(&seed, FILE_BYTES - size);
        struct span data = span_of(memset(expected + offset, (int)step, size), size);

        if (write_buffer_add(&buffer, (struct store_extent){offset, data, NULL}, false) == -E2BIG) {
            apply(&buffer, image);
            buffers++;
            assert_ok(write_buffer_add(&buffer, (struct store_extent){offset, data, NULL}, false));
        }
        assert_true(write_buffer_overlaps(&buffer, offset + size - 1, 1));
    }
    apply(&buffer, image);
    assert_memory_equal(image, expected, FILE_BYTES);
    assert_in_range(buffers, 20000 / (2 * STORE_EXTENTS_MAX), 20000 / 4);
}

static void a_byte_without_a_flag_replaces_nothing(void **state)
{
    uint8_t expected[FILE_BYTES] = {0};
    uint8_t image[FILE_BYTES] = {0};
    struct write_buffer buffer = {.limit = STORE_IO_BYTES_MAX};
    uint32_t seed = 2;

    (void)state;
    for (unsigned step = 1; step < 5000; step++) {
        uint8_t data[400];
        uint8_t flags[sizeof data];
        const size_t size = 1 + next_random(&seed, sizeof data);
        const struct store_extent bytes = {next_random(&seed, FILE_BYTES - size),
                                           span_of(memset(data, (int)step, size), size),
                                           step % 10 ? flags : NULL};

        for (size_t i = 0; i < size; i++) {
            flags[i] = !bytes.changed || next_random(&seed, 3) == 0;
            expected[bytes.offset + i] = flags[i] ? data[i] : expected[bytes.offset + i];
        }
        if (write_buffer_add(&buffer, bytes, false) == -E2BIG) {
            apply(&buffer, image);
            assert_ok(write_buffer_add(&buffer, bytes, false));
        }
        if (step % 7 == 0) {
            apply(&buffer, image);
            assert_memory_equal(image, expected, FILE_BYTES);
        }
    }
    apply(&buffer, image);
}

static void appends_stay_whole_and_apart_from_other_writes(void **state)
{
    static const uint8_t large[STORE_IO_BYTES_MAX];
    struct write_buffer buffer = {.limit = STORE_IO_BYTES_MAX};

    (void)state;
    assert_ok(
        write_buffer_add(&buffer, (struct store_extent){10, span_of_text("one"), NULL}, true));
    assert_ok(
        write_buffer_add(&buffer, (struct store_extent){10, span_of_text("two"), NULL}, true));
    assert_int_equal(
        write_buffer_add(&buffer, (struct store_extent){16, span_of_text("x"), NULL}, false),
        -E2BIG);
    assert_int_equal(write_buffer_add(&buffer,
                                      (struct store_extent){16, span_of(large, sizeof large), NULL},
                                      true),
                     -E2BIG);
    assert_true(span_equal(write_buffer_contents(&buffer).extents[0].data, span_of_text("onetwo")));
    write_buffer_clear(&buffer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(buffers_hold_exactly_the_bytes_written),
        cmocka_unit_test(a_byte_without_a_flag_replaces_nothing),
        cmocka_unit_test(appends_stay_whole_and_apart_from_other_writes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
