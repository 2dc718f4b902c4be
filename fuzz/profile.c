/* Profiles. Input: the file. */
#include "rpcsec_gss/profile.h"
#include "common/files.h"
#include "common/text.h"
#include "fuzz/fuzz.h"

#include <string.h>
#include <sys/mman.h>

static int file;
static char file_path[64];
static struct span saved;

SUBSTITUTE(int, file_replace, const char *path, struct span data, mode_t mode)
{
    (void)path;
    (void)mode;
    saved = scratch_copy(data);
    return 0;
}

static int load(struct span text, struct profile *out)
{
    struct fault fault = {0};

    REQUIRE(ftruncate(file, 0) == 0 && pwrite(file, text.data, text.size, 0) == (ssize_t)text.size);
    return explained(profile_load(file_path, out, &fault), &fault);
}

static void check_same(struct span text, const struct profile *expected)
{
    SCOPED(profile_clear) struct profile profile = {0};

    REQUIRE(load(text, &profile) == 0);
    REQUIRE(memcmp(&profile, expected, offsetof(struct profile, policy_port) + 2) == 0);
    REQUIRE(span_equal(span_of(profile.keytab, profile.keytab_size),
                       span_of(expected->keytab, expected->keytab_size)));
}

/* As an editor on Windows would save it. */
static struct span with_crlf(struct span text)
{
    struct writer out = scratch_writer(2 * text.size);

    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] == '\n')
            writer_u8(&out, '\r');
        writer_u8(&out, text.data[i]);
    }
    return writer_span(&out);
}

int fuzz_one(struct span input)
{
    SCOPED(profile_clear) struct profile profile = {0};
    struct fault fault;

    TRY(load(input, &profile));
    /* These go into a Kerberos configuration. */
    REQUIRE(!strpbrk(profile.realm, "\n []{}=") && !strpbrk(profile.service, "\n []{}="));
    REQUIRE(profile_save("", &profile, &fault) == 0);
    check_same(saved, &profile);
    check_same(with_crlf(input), &profile);
    return 0;
}

void fuzz_prepare(void)
{
    uint8_t keytab[2 + 4 + 64] = {5, 2, 0, 0, 0, 64, 'k', 'e', 'y'};
    const struct profile profile = {"REALM", "alice@REALM", "nfs/server@REALM", 2049, 88,
                                    2050,    keytab,        sizeof keytab};
    struct writer out = scratch_writer(4096);
    struct fault fault;

    file = memfd_create("profile", MFD_CLOEXEC);
    REQUIRE(text_format(file_path, sizeof file_path, "/proc/self/fd/%d", file) == 0);
    REQUIRE(profile_save("", &profile, &fault) == 0);
    writer_copy(&out, saved.data, saved.size);
    seed(&out);
}
