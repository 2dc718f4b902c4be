#include "policy/rights.h"

#include "common/testing.h"
#include "policy/protocol.h"

enum {
    BLOCKS = 24,
    ROUNDS = 200
};

static const unsigned kinds[] = {0, RIGHT_READ, RIGHT_READ | RIGHT_WRITE,
                                 RIGHT_READ | RIGHT_WRITE | RIGHT_OWN, RIGHT_BY_MODE};

static void compare(const struct rights *rights, const unsigned table[BLOCKS], unsigned by_mode)
{
    for (unsigned wanted = RIGHT_READ; wanted <= RIGHT_OWN; wanted *= 2) {
        for (uint64_t first = 0; first < BLOCKS; first++) {
            uint64_t reach = first;

            while (reach < BLOCKS &&
                   ((table[reach] == RIGHT_BY_MODE ? by_mode : table[reach]) & wanted))
                reach++;
            for (uint64_t end = first; end <= BLOCKS; end++)
                assert_int_equal(rights_reach(rights, by_mode, wanted, first, end),
                                 reach < end ? reach : end);
        }
    }
}

static void test_runs_agree_with_a_table(void **state)
{
    unsigned seed = 1;

    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        AUTO(rights_release) struct rights *rights = NULL;
        uint8_t buffer[512];
        struct writer out = writer_of(buffer, sizeof buffer);
        unsigned table[BLOCKS];

        for (size_t block = 0; block < BLOCKS; block++) {
            const bool starts = !block || rand_r(&seed) % 3 == 0;

            table[block] = starts ? kinds[rand_r(&seed) % COUNT_OF(kinds)] : table[block - 1];
            if (starts)
                rights_encode_run(&out, block, table[block]);
        }
        rights_encode_summary(&out, &(struct rights_summary){.rules_end = BLOCKS});
        assert_ok(rights_decode(writer_span(&out), &rights));
        for (unsigned by_mode = 0; by_mode <= (RIGHT_READ | RIGHT_WRITE); by_mode++)
            compare(rights, table, by_mode);
    }
}

static int decode_two(uint64_t first, uint64_t second, size_t cut, struct rights **rights)
{
    uint8_t buffer[64];
    struct writer out = writer_of(buffer, sizeof buffer);

    rights_encode_run(&out, first, 0);
    rights_encode_run(&out, second, RIGHT_BY_MODE);
    rights_encode_summary(&out, &(struct rights_summary){.rules_end = second});
    return rights_decode(span_of(buffer, out.size - cut), rights);
}

static void test_the_mode_counts_only_within_the_file(void **state)
{
    AUTO(rights_release) struct rights *rights = NULL;

    (void)state;
    assert_ok(decode_two(0, 10, 0, &rights));
    assert_int_equal(rights_anywhere(rights, RIGHT_READ, 10), 0);
    assert_int_equal(rights_anywhere(rights, RIGHT_READ, 11), RIGHT_READ);
}

static void test_damage_is_refused(void **state)
{
    struct rights *rights = NULL;

    (void)state;
    assert_int_equal(decode_two(1, 10, 0, &rights), -EBADMSG);
    assert_int_equal(decode_two(0, 0, 0, &rights), -EBADMSG);
    assert_int_equal(decode_two(0, 10, 1, &rights), -EBADMSG);
    assert_int_equal(decode_two(0, 10, 16, &rights), -EBADMSG);
    assert_null(rights);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_runs_agree_with_a_table),
        cmocka_unit_test(test_the_mode_counts_only_within_the_file),
        cmocka_unit_test(test_damage_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
