#include "common/testing.h"
#include "format/schedule.h"

#include <stdio.h>
#include <string.h>

enum {
    MINUTE = 60,
    HOUR = 60 * MINUTE,
    DAY = 24 * HOUR,
    START = 1000000007,
};

static struct schedule parsed(const char *text)
{
    struct schedule schedule;

    assert_ok(schedule_parse(text, &schedule, &(struct fault){0}));
    return schedule;
}

static void assert_spelt(const struct schedule *schedule, int64_t ends, const char *expected)
{
    char text[SCHEDULE_TEXT_BYTES];

    schedule_spell(schedule, ends, text);
    assert_string_equal(text, expected);
}

static int change(struct schedule *schedule, const char *text, int64_t now)
{
    const struct schedule wanted = parsed(text);

    return schedule_change(schedule, &wanted, now);
}

static void text_is_spelt_again_in_its_largest_units(void **state)
{
    static const char *const cases[][2] = {
        {"off", "off"},
        {"default", SCHEDULE_DEFAULT},
        {"60s:120M, 24h:14d", "1m:2h,1d:2w"},
        {"1s:1000s,366d:366d", "1s:1000s,366d:366d"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct schedule schedule = parsed(cases[i][0]);

        assert_spelt(&schedule, 0, cases[i][1]);
    }
}

static void bad_text_is_refused_with_its_reason(void **state)
{
    static const char *const cases[][2] = {
        {"", "1 to 8 rules"},
        {"1s:1s,2s:2s,3s:3s,4s:4s,5s:5s,6s:6s,7s:7s,8s:8s,9s:9s", "1 to 8 rules"},
        {"1h", "'1h' is no rule"},
        {"10:2h", "is no rule"},
        {"0s:1s", "is no rule"},
        {"1h:1y", "is no rule"},
        {"1h:1d:1w", "is no rule"},
        {"1h:1d,off", "'off' is no rule"},
        {"1w:7102w", "is no rule"}, /* which is more than 32 bits hold */
        {"2h:1h", "past the limits"},
        {"1s:1001s", "past the limits"},
        {"1w:367d", "past the limits"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct fault fault = {0};

        assert_true(schedule_parse(cases[i][0], &(struct schedule){0}, &fault) < 0);
        assert_int_equal(fault.kind, FAULT_USAGE);
        assert_non_null(strstr(fault.text, cases[i][1]));
    }
}

static void bytes_round_trip_and_only_whole_allowed_ones_decode(void **state)
{
    struct schedule schedule = {START, 2, {{MINUTE, HOUR, 0}, {HOUR, DAY, START + DAY}}};
    uint8_t bytes[SCHEDULE_BYTES_MAX] = {0};
    struct writer out = writer_of(bytes, sizeof bytes);
    struct schedule decoded = {0};

    (void)state;
    schedule_encode(&out, &schedule);
    assert_ok(schedule_decode(writer_span(&out), &decoded));
    assert_int_equal(decoded.start, START);
    assert_memory_equal(decoded.rules, schedule.rules, sizeof schedule.rules);
    for (size_t size = 0; size <= sizeof bytes; size++)
        assert_int_equal(schedule_decode(span_of(bytes, size), &decoded),
                         size == out.size ? 0 : -EBADMSG);
    schedule.rules[1].every = 0;
    out.size = 0;
    schedule_encode(&out, &schedule);
    assert_int_equal(schedule_decode(writer_span(&out), &decoded), -EBADMSG);
}

static void the_longest_keep_of_the_rules_that_are_due_counts(void **state)
{
    struct schedule schedule = {0};

    (void)state;
    assert_ok(change(&schedule, "default", START));
    assert_int_equal(schedule_keep_due(&schedule, 0, START - 1), 0);
    assert_int_equal(schedule_keep_due(&schedule, 0, START), 14 * DAY);
    assert_int_equal(schedule_keep_due(&schedule, START, START + 10 * MINUTE - 1), 0);
    assert_int_equal(schedule_keep_due(&schedule, START, START + 10 * MINUTE), 2 * HOUR);
    assert_int_equal(schedule_keep_due(&schedule, START + HOUR - 1, START + HOUR), 2 * DAY);
    /* After the server has been down, and after its clock has been set back. */
    assert_int_equal(schedule_keep_due(&schedule, START + 1, START + DAY + MINUTE), 14 * DAY);
    assert_int_equal(schedule_keep_due(&schedule, START + DAY, START), 0);
}

static void a_dropped_rule_goes_on_for_the_longest_keep(void **state)
{
    const int64_t ends = START + HOUR + 14 * DAY;
    struct schedule schedule = {0};

    (void)state;
    assert_ok(change(&schedule, "default", START));
    assert_ok(change(&schedule, "5m:3h,1h:1d", START + HOUR));
    assert_int_equal(schedule.start, START);
    assert_spelt(&schedule, 0, "5m:3h,1h:1d");
    assert_spelt(&schedule, ends, "1h:2d,1d:2w");

    /* A second change neither hastens that nor puts it off. */
    assert_ok(change(&schedule, "off", START + DAY));
    assert_spelt(&schedule, 0, "off");
    assert_spelt(&schedule, START + 15 * DAY, "5m:3h,1h:1d");
    schedule_tidy(&schedule, ends - 1);
    assert_spelt(&schedule, ends, "1h:2d,1d:2w");
    schedule_tidy(&schedule, ends);
    assert_int_equal(schedule.count, 2);

    /* With nothing left, the next one starts afresh. */
    assert_ok(change(&schedule, "1h:1d", START + 15 * DAY));
    assert_int_equal(schedule.count, 1);
    assert_int_equal(schedule.start, START + 15 * DAY);
}

static void no_number_of_changes_pushes_a_rule_out(void **state)
{
    struct schedule schedule = {0};
    char text[32];

    (void)state;
    for (int i = 0; i <= SCHEDULE_RULES_MAX; i++) {
        (void)snprintf(text, sizeof text, "%dh:1d", i + 1);
        assert_int_equal(change(&schedule, text, START), i < SCHEDULE_RULES_MAX ? 0 : -E2BIG);
    }
    assert_spelt(&schedule, 0, "16h:1d");
    assert_int_equal(schedule_keep_due(&schedule, START, START + HOUR), DAY);
    assert_ok(change(&schedule, "1h:1d", START));
    assert_int_equal(schedule.count, 1);
}

static void no_change_puts_a_rules_turn_off(void **state)
{
    (void)state;
    for (int every = 1; every <= 24; every++) {
        struct schedule schedule = {0};
        char text[32];

        assert_ok(change(&schedule, "12s:1h", START));
        (void)snprintf(text, sizeof text, "1s:1s,%ds:%ds", every + 3, HOUR);
        assert_ok(change(&schedule, text, START + 7));
        assert_int_equal(schedule.count, 12 % (every + 3) ? 3 : 2);
        assert_int_equal(schedule_keep_due(&schedule, START + 11, START + 12), HOUR);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_is_spelt_again_in_its_largest_units),
        cmocka_unit_test(bad_text_is_refused_with_its_reason),
        cmocka_unit_test(bytes_round_trip_and_only_whole_allowed_ones_decode),
        cmocka_unit_test(the_longest_keep_of_the_rules_that_are_due_counts),
        cmocka_unit_test(a_dropped_rule_goes_on_for_the_longest_keep),
        cmocka_unit_test(no_number_of_changes_pushes_a_rule_out),
        cmocka_unit_test(no_change_puts_a_rules_turn_off),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
