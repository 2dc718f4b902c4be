/*
 * Text that people are handed or keep: profiles, identities, passphrases, recovery and public keys.
 * Input: a byte that says how it is read, and then the text.
 */
#include "rpcsec_gss/profile.h"
#include "cli/credential/source.h"
#include "client-module/credential/bech32.h"
#include "client-module/credential/identity.h"
#include "client-module/credential/parse.h"
#include "client-module/credential/recovery.h"
#include "common/files.h"
#include "common/text.h"
#include "fuzz/fuzz.h"

#include <string.h>
#include <sys/mman.h>

enum kind {
    KIND_PROFILE,
    KIND_CREDENTIAL,
    KIND_RECIPIENT,
    KIND_COUNT
};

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

static const char *file_with(struct span text)
{
    REQUIRE(ftruncate(file, 0) == 0 && pwrite(file, text.data, text.size, 0) == (ssize_t)text.size);
    return file_path;
}

static int load(struct span text, struct profile *out)
{
    struct fault fault = {0};

    return explained(profile_load(file_with(text), out, &fault), &fault);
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

static int try_profile(struct span input)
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

static int read_credential(struct span text, struct credential *out)
{
    const struct credential_source source = {.file = file_with(text)};
    struct fault fault = {0};

    return explained(credential_read(source, false, out, &fault), &fault);
}

static int try_credential(struct span input)
{
    AUTO_CREDENTIAL struct credential credential = {0};
    AUTO_CREDENTIAL struct credential relayed = {0};
    AUTO_SECRET struct secret *keys = NULL;
    AUTO_SECRET struct secret *written = NULL;
    AUTO_SECRET struct secret *again = NULL;
    struct fault fault;

    /* Secrets lie in a heap of their own, where a read past the end would go unseen. */
    if (recovery_parse(input, &keys) == 0) {
        REQUIRE(recovery_resembles(input) && recovery_format(keys, &written) == 0);
        REQUIRE(recovery_parse(secret_span(written), &again) == 0 && secret_equal(keys, again));
    } else if (identity_parse(input, "it", &keys, &fault) == 0) {
        REQUIRE(identity_resembles(input) && secret_span(keys).size % BECH32_KEY_BYTES == 0);
        REQUIRE(identity_parse(with_crlf(input), "it", &again, &fault) == 0);
        REQUIRE(secret_equal(keys, again));
    }
    TRY(read_credential(input, &credential));
    REQUIRE(secret_span(credential.text).size);
    /* A mount's daemon gets only the text, and must take it for the same. */
    REQUIRE(credential_parse(secret_span(credential.text), &relayed, &fault) == 0);
    REQUIRE(relayed.kind == credential.kind && secret_equal(relayed.text, credential.text));
    REQUIRE(!credential.keys || secret_equal(relayed.keys, credential.keys));
    return 0;
}

static int try_recipient(struct span input)
{
    const char *text = memcpy(scratch(input.size + 1), input.data, input.size);
    uint8_t key[PUBLIC_KEY_BYTES];
    char again[RECIPIENT_TEXT_BYTES];
    struct fault fault = {0};

    TRY(explained(recipient_parse(text, key, &fault), &fault));
    recipient_format(key, again);
    REQUIRE(strstr(text, again));
    return 0;
}

int fuzz_one(struct span input)
{
    static int (*const tries[KIND_COUNT])(struct span) = {try_profile, try_credential,
                                                          try_recipient};
    struct reader in = reader_of(input);
    const enum kind kind = take_u8(&in) % KIND_COUNT;

    return tries[kind](in.rest);
}

static void seed_credentials(void)
{
    AUTO_SECRET struct secret *recovery_key = secret_random(RECOVERY_KEY_BYTES);
    AUTO_SECRET struct secret *recovery_text = NULL;
    AUTO_SECRET struct secret *identity = NULL;
    char recipient[RECIPIENT_TEXT_BYTES];

    REQUIRE(recovery_format(recovery_key, &recovery_text) == 0);
    REQUIRE(identity_generate(&identity, recipient) == 0);
    seed_kind(KIND_CREDENTIAL, secret_span(recovery_text));
    seed_kind(KIND_CREDENTIAL, secret_span(identity));
    seed_kind(KIND_CREDENTIAL, span_of("\xff\xfeh\0i\0\n\0", 8));
    seed_kind(KIND_RECIPIENT, span_of_text(recipient));
}

void fuzz_prepare(void)
{
    uint8_t keytab[2 + 4 + 64] = {5, 2, 0, 0, 0, 64, 'k', 'e', 'y'};
    const struct profile profile = {"REALM", "alice@REALM", "nfs/server@REALM", 2049, 88,
                                    2050,    keytab,        sizeof keytab};
    struct fault fault;

    file = memfd_create("text", MFD_CLOEXEC);
    REQUIRE(text_format(file_path, sizeof file_path, "/proc/self/fd/%d", file) == 0);
    REQUIRE(secret_init(&fault) == 0 && profile_save("", &profile, &fault) == 0);
    seed_kind(KIND_PROFILE, saved);
    seed_credentials();
}
