/* Passphrase files, as people really save them. */
#include "cli/credential/source.h"
#include "common/files.h"
#include "keymgmt/testing.h"

#include <stdio.h>
#include <sys/mman.h>

#define BYTES(literal)                                                                             \
    {                                                                                              \
        (const uint8_t *)(literal), sizeof(literal) - 1                                            \
    }

static struct secret *read_as_file(struct span contents, struct fault *fault)
{
    AUTO_CLOSE int file = memfd_create("passphrase", 0);
    AUTO_CREDENTIAL struct credential passphrase = {0};
    char path[64];

    assert_ok(fd_write_all(file, contents));
    sprintf(path, "/proc/self/fd/%d", file);
    if (credential_read((struct credential_source){.file = path}, false, &passphrase, fault) < 0)
        return NULL;
    return TAKE(passphrase.text);
}

static void encodings_and_line_ends_make_no_difference(void **state)
{
    static const struct span files[] = {
        BYTES(" \u00e9 "),
        BYTES(" \u00e9 \n"),
        BYTES(" \u00e9 \r\n"),
        BYTES(" \u00e9 \r"),
        BYTES("\t\n \u00e9 \r\n  \r\n"),
        BYTES("\ufeff \u00e9 "),
        BYTES("\ufeff \u00e9 \r\n"),
        BYTES("\xff\xfe \0\xe9\0 \0\r\0\n\0"),
        BYTES("\xfe\xff\0 \0\xe9\0 "),
    };
    struct fault fault;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        AUTO_SECRET struct secret *passphrase = read_as_file(files[i], &fault);

        assert_non_null(passphrase);
        assert_true(span_equal(secret_span(passphrase), files[0]));
    }
}

static void doubtful_files_are_refused_by_name(void **state)
{
    static uint8_t long_line[10000];
    static const struct {
        struct span contents;
        const char *words;
    } cases[] = {
        {BYTES(""), "is empty"},
        {BYTES("\ufeff \r\n"), "is empty"},
        {BYTES("\xff\xfe"), "is empty"},
        {BYTES("one\ntwo\n"), "several lines"},
        {BYTES("one\rtwo"), "several lines"},
        {BYTES("caf\xe9"), "not UTF-8"},
        {BYTES("a\0b\0"), "not UTF-8"},
        {BYTES("\xff\xfe\x00\xd8z\0"), "not UTF-8"},
        {{long_line, 2049}, "too long"},
        {{long_line, sizeof long_line}, "too long"},
    };
    AUTO_SECRET struct secret *longest = NULL;
    struct fault fault;

    (void)state;
    memset(long_line, 'x', sizeof long_line);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_null(read_as_file(cases[i].contents, &fault));
        assert_int_equal(fault.kind, FAULT_USAGE);
        assert_non_null(strstr(fault.text, cases[i].words));
    }
    longest = read_as_file(span_of(long_line, 2048), &fault);
    assert_non_null(longest);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(encodings_and_line_ends_make_no_difference),
        cmocka_unit_test(doubtful_files_are_refused_by_name),
    };

    return cmocka_run_group_tests(tests, start_secrets, NULL);
}
