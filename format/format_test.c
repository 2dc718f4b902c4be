#include "common/testing.h"
#include "format/header.h"
#include "format/stage.h"

#include <string.h>

/* Grows a body block by block: each page must take the next free place as it becomes needed. */
static void layout_is_dense_and_never_moves(void **state)
{
    uint64_t pages[HEIGHT_MAX + 1] = {0};
    uint64_t next = 0;

    (void)state;
    for (uint64_t block = 0; block < 2200000; block++) {
        for (unsigned level = layout_height(block + 1); level > 0; level--)
            while (pages[level] <= layout_index(level, block))
                assert_int_equal(layout_place(level, pages[level]++).at, next++);
        assert_int_equal(layout_place(0, block).at, next++);
        assert_int_equal(layout_end(block + 1).at, next);
        assert_in_range(layout_top_count(block + 1), 1, TOP_ENTRIES);
    }
    assert_int_equal(layout_top_count(BLOCKS_MAX), TOP_ENTRIES);
}

static void header_round_trips_and_refuses_every_truncation(void **state)
{
    struct header header = {.principal = "a@B", .blocks = 300, .key_count = 2, .writer_count = 1};
    struct header decoded;
    uint8_t bytes[HEADER_BYTES_MAX] = {0};
    struct writer out = writer_of(bytes, sizeof bytes);
    struct span sealed;

    (void)state;
    header.keys[1].wrapped[39] = 7;
    header.top[2][31] = 9;
    header_encode(&out, &header);
    writer_claim(&out, SEAL_OVERHEAD_BYTES);
    assert_ok(header_decode(writer_span(&out), &decoded, &sealed));
    assert_true(header_same_body(&header, &decoded));
    assert_string_equal(decoded.principal, "a@B");
    decoded.top[2][31] = 0;
    assert_false(header_same_body(&header, &decoded));
    for (size_t size = 0; size < out.size; size++)
        assert_int_equal(header_decode(span_of(bytes, size), &decoded, &sealed), -EBADMSG);
    bytes[9] = 64; /* an unknown required feature */
    assert_int_equal(header_decode(writer_span(&out), &decoded, &sealed), -EPROTONOSUPPORT);
}

static void stage_refuses_unknown_flags_and_setuid(void **state)
{
    const struct stage stages[] = {{.flags = STAGE_CREATE}, {.flags = 1U << 31}, {.mode = 04755}};

    (void)state;
    for (size_t i = 0; i < COUNT_OF(stages); i++) {
        uint8_t bytes[64];
        struct writer out = writer_of(bytes, sizeof bytes);
        struct stage decoded;

        stage_encode(&out, &stages[i]);
        assert_int_equal(stage_decode(writer_span(&out), &decoded), i ? -EBADMSG : 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(layout_is_dense_and_never_moves),
        cmocka_unit_test(header_round_trips_and_refuses_every_truncation),
        cmocka_unit_test(stage_refuses_unknown_flags_and_setuid),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
