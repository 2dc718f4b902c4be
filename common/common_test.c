#include "common/buffer.h"
#include "common/pool.h"
#include "common/testing.h"
#include "common/text.h"

#include <signal.h>
#include <string.h>

static void reader_refuses_short_long_and_trailing_input(void **state)
{
    struct reader in = reader_of(span_of("\0\0\0\3abcX", 8));
    struct span value;
    uint16_t number;
    char name[256];

    (void)state;
    assert_ok(reader_opaque(&in, 3, &value));
    assert_true(span_equal(value, span_of_text("abc")));
    assert_int_equal(reader_end(&in), -EBADMSG);
    assert_int_equal(reader_u16(&in, &number), -EBADMSG);
    in = reader_of(span_of("\0\0\0\3abc", 7));
    assert_int_equal(reader_opaque(&in, 2, &value), -EBADMSG);
    in = reader_of(span_of("\3a\0c", 4));
    assert_int_equal(reader_name(&in, name), -EBADMSG);
}

static void writer_overflow_sticks(void **state)
{
    uint8_t buffer[5];
    struct writer out = writer_of(buffer, sizeof buffer);

    (void)state;
    writer_u32(&out, 0x01020304);
    assert_ok(writer_end(&out));
    writer_u16(&out, 1);
    writer_u8(&out, 1);
    assert_int_equal(writer_end(&out), -EMSGSIZE);
    assert_true(span_equal(writer_span(&out), span_of_text("\1\2\3\4")));
}

static void escaping_keeps_text_and_removes_controls(void **state)
{
    char out[64];

    (void)state;
    text_escape("caf\xc3\xa9\n\x1b\xff\xc2\x9b\xe2\x82", out, sizeof out);
    assert_string_equal(out, "caf\xc3\xa9\\x0a\\x1b\\xff\\xc2\\x9b\\xe2\\x82");
    text_escape("ab\n", out, 5);
    assert_string_equal(out, "ab");
}

static void numbers_are_digits_within_range(void **state)
{
    uint64_t value;

    (void)state;
    assert_ok(text_number("65535", 1, 65535, &value));
    assert_int_equal(value, 65535);
    assert_int_equal(text_number("65536", 1, 65535, &value), -ERANGE);
    assert_int_equal(text_number("99999999999999999999", 0, UINT64_MAX, &value), -ERANGE);
    assert_int_equal(text_number("-1", 0, 9, &value), -EINVAL);
    assert_int_equal(text_number("", 0, 9, &value), -EINVAL);
}

static _Atomic unsigned jobs_run;

static void count_job(struct job *job)
{
    (void)job;
    jobs_run++;
}

static void pool_runs_every_job_before_it_stops(void **state)
{
    struct job jobs[100];
    struct pool *pool;

    (void)state;
    assert_ok(pool_new(4, &pool));
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        jobs[i].run = count_job;
        pool_submit(pool, &jobs[i]);
    }
    pool_free(pool);
    assert_int_equal(jobs_run, COUNT_OF(jobs));
}

static void ignore(int number)
{
    (void)number;
}

/* The kernel saves every register on the stack of a signal's handler. */
static void wiping_leaves_no_text_in_registers(void **state)
{
    static char text[250]; /* which memcpy spreads over several */
    static char copy[sizeof text];
    static char handler_stack[128 * 1024];
    volatile size_t size = sizeof text;

    (void)state;
    assert_ok(sigaltstack(&(stack_t){handler_stack, 0, sizeof handler_stack}, NULL));
    assert_ok(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore, .sa_flags = SA_ONSTACK},
                        NULL));
    for (size_t i = 0; i < size; i++)
        text[i] = "secret "[i % 7];
    memcpy(copy, text, size);
    thread_wipe_stack();
    assert_ok(raise(SIGUSR1));
    assert_ok(sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL));
    assert_memory_equal(copy, text, size);
    assert_false(bytes_are_zero(handler_stack, sizeof handler_stack));
    assert_null(memmem(handler_stack, sizeof handler_stack, "secret", 6));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reader_refuses_short_long_and_trailing_input),
        cmocka_unit_test(writer_overflow_sticks),
        cmocka_unit_test(escaping_keeps_text_and_removes_controls),
        cmocka_unit_test(numbers_are_digits_within_range),
        cmocka_unit_test(pool_runs_every_job_before_it_stops),
        cmocka_unit_test(wiping_leaves_no_text_in_registers),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
