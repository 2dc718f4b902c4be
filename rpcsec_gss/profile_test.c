#include "common/files.h"
#include "common/testing.h"
#include "rpcsec_gss/profile.h"

#include <string.h>
#include <sys/stat.h>

#define NAMES "realm = R\nprincipal = a@R\nservice = nfs/s@R\n"
#define PORTS "nfs_port = 1\nkdc_port = 2\npolicy_port = 3\n"
#define START "[profile]\nformat = 1\n" NAMES PORTS
#define KEYTAB "keytab = BQIAAAAC\nkeytab = aGk=\n"

static char path[] = "/tmp/rtnfs-profile-XXXXXX";

static int load(const char *text, struct profile *out, struct fault *fault)
{
    assert_ok(file_replace(path, span_of_text(text), 0600));
    return profile_load(path, out, fault);
}

static void a_saved_profile_is_private_and_loads(void **state)
{
    uint8_t keytab[206] = {5, 2, 0, 0, 0, 0, 0xfb, 0xff};
    struct profile saved = {"R", "a@R", "nfs/s@R", 2049, 2050, 65535, keytab, 0};
    struct fault fault;
    struct stat status;

    (void)state;
    for (keytab[5] = 1; keytab[5] <= 200; keytab[5] += keytab[5] < 4 ? 1 : 49) {
        SCOPED(profile_clear) struct profile loaded = {0};

        saved.keytab_size = 6 + keytab[5];
        assert_ok(profile_save(path, &saved, &fault));
        assert_ok(profile_load(path, &loaded, &fault));
        assert_memory_equal(&loaded, &saved, offsetof(struct profile, policy_port) + 2);
        assert_true(span_equal(span_of(loaded.keytab, loaded.keytab_size),
                               span_of(keytab, saved.keytab_size)));
    }
    assert_ok(stat(path, &status));
    assert_int_equal(status.st_mode & 0777, 0600);
    saved.principal[1] = '\n';
    assert_true(profile_save(path, &saved, &fault) < 0);
}

static void editors_do_no_harm(void **state)
{
    static const char *const texts[] = {
        START KEYTAB,
        "\xef\xbb\xbf" START "keytab = BQIAAAACaGk=",
        "  [Profile] \r\n\r\n# note\r\n\tFormat=1\r\n" NAMES PORTS "  keytab = BQIA \r keytab "
        "=\tAAACaGk=\r\n",
        "[profile] # mine\nformat = \"1\"#one\n" NAMES PORTS "keytab =\xc2\xa0'BQIAAAACaGk=';key\n",
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        SCOPED(profile_clear) struct profile profile = {0};
        struct fault fault;

        assert_ok(load(texts[i], &profile, &fault));
        assert_string_equal(profile.service, "nfs/s@R");
        assert_int_equal(profile.kdc_port, 2);
        assert_int_equal(profile.keytab_size, 8);
        assert_memory_equal(profile.keytab, "\5\2\0\0\0\2hi", 8);
    }
}

static void a_bad_profile_is_refused_with_its_cause(void **state)
{
    static const char *const cases[][2] = {
        {"", "not an rtnfs profile"},
        {"correct horse\n", "not an rtnfs profile"},
        {"[profile]\nformat = 2\nnew = thing\n", "upgrade"},
        {"[profile]\nformat = 1\n" PORTS KEYTAB, "has no realm"},
        {"[profile]\nformat = 1\nnfs_port = 65536\n", "not a port"},
        {"[profile]\nformat = 1\nrealm = A B\n", "not a Kerberos name"},
        {START "realm = S\n" KEYTAB, "repeats"},
        {START "colour = red\n" KEYTAB, "line 9 of"},
        {START "stray\ncolour = red\n" KEYTAB, "name = value"},
        {START, "missing or damaged"},
        {START "keytab = BQIAAAAC\n", "missing or damaged"},
        {START "keytab = BQIAAAACaG!=\n", "line 9 of"},
        {START "keytab = BQIAAAAD----\n", "line 9 of"},
        {"[profile]\nformat = one\n", "line 2 of"},
        {"[profile]\n" NAMES PORTS KEYTAB, "has no format"},
    };
    static char huge[70000];
    struct profile profile;
    struct fault fault;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_true(load(cases[i][0], &profile, &fault) < 0);
        assert_int_equal(fault.kind, FAULT_USAGE);
        assert_non_null(strstr(fault.text, cases[i][1]));
    }
    memset(huge, '#', sizeof huge - 1);
    assert_true(load(huge, &profile, &fault) < 0);
    assert_non_null(strstr(fault.text, "too large"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_saved_profile_is_private_and_loads),
        cmocka_unit_test(editors_do_no_harm),
        cmocka_unit_test(a_bad_profile_is_refused_with_its_cause),
    };
    AUTO_CLOSE int fd = mkstemp(path);
    int failed = fd < 0 || cmocka_run_group_tests(tests, NULL, NULL);

    unlink(path);
    return failed;
}
