/* Credentials as people type them, and what they then open. */
#include "client-module/credential/identity.h"
#include "client-module/credential/parse.h"
#include "client-module/credential/recovery.h"
#include "keymgmt/keyring.h"
#include "keymgmt/testing.h"

#include <stdio.h>

#define KNOWN_RECOVERY_KEY "000102-030405-060708-090A0B-0C0D0E-0F1011-1213E7-AEBF57"

static struct new_volume made;
static char recovery_text[64];
static struct fault fault;

/* Its passphrase is a well-formed recovery key, though not its own. */
static int make_volume(void **state)
{
    AUTO_CREDENTIAL struct credential passphrase = {0};
    AUTO_SECRET struct secret *text = NULL;

    TRY(start_secrets(state));
    TRY(credential_parse(span_of_text(KNOWN_RECOVERY_KEY), &passphrase, &fault));
    TRY(keyring_create(SUITE_AES128, 0, "alice@EXAMPLE", &passphrase, &made, &fault));
    TRY(recovery_format(made.recovery_key, &text));
    memcpy(recovery_text, secret_bytes(text), secret_span(text).size);
    return 0;
}

static int free_volume(void **state)
{
    (void)state;
    new_volume_clear(&made);
    return 0;
}

static int unlock(struct span text)
{
    AUTO_CREDENTIAL struct credential credential = {0};
    AUTO(keyring_free) struct keyring *keyring = NULL;

    assert_ok(credential_parse(text, &credential, &fault));
    return keyring_unlock(span_of(made.record, made.record_size), NULL, &credential, &keyring,
                          &fault);
}

static void assert_refused(struct span text, enum fault_kind kind, const char *words)
{
    assert_true(unlock(text) < 0);
    assert_int_equal(fault.kind, kind);
    assert_non_null(strstr(fault.text, words));
}

static void a_recovery_key_may_be_copied_sloppily(void **state)
{
    char sloppy[256] = "";

    (void)state;
    assert_ok(unlock(span_of_text(recovery_text)));
    for (const char *c = recovery_text; *c; c++)
        sprintf(strchr(sloppy, '\0'), *c == '-' ? "\u00a0\u2013\n" : "%c ",
                *c == '0' ? 'O' : *c | 0x20);
    assert_ok(unlock(span_of_text(sloppy)));
}

static void a_passphrase_may_look_like_a_recovery_key(void **state)
{
    AUTO_CREDENTIAL struct credential credential = {0};

    (void)state;
    assert_ok(credential_parse(span_of_text(KNOWN_RECOVERY_KEY), &credential, &fault));
    assert_int_equal(credential.kind, CREDENTIAL_RECOVERY_KEY);
    assert_hex(secret_bytes(credential.keys), "000102030405060708090a0b0c0d0e0f10111213");
    assert_ok(unlock(span_of_text(KNOWN_RECOVERY_KEY)));
    /* The same key, but another passphrase. */
    assert_refused(span_of_text(KNOWN_RECOVERY_KEY "-"), FAULT_WRONG_KEY, "another volume");
}

static void typing_mistakes_are_named(void **state)
{
    char mistyped[sizeof recovery_text];

    (void)state;
    assert_refused(span_of_text(recovery_text + 1), FAULT_WRONG_KEY, "typing mistake");
    for (size_t i = 0; recovery_text[i]; i++) {
        struct secret *key;

        memcpy(mistyped, recovery_text, sizeof mistyped);
        mistyped[i] = mistyped[i] == '7' ? 'Z' : '7';
        assert_int_equal(recovery_parse(span_of_text(mistyped), &key), -EBADMSG);
        assert_true(recovery_resembles(span_of_text(mistyped)));
    }
    assert_false(
        recovery_resembles(span_of_text("a long passphrase, made of forty-eight letters")));
}

static void a_refused_identity_is_named_by_its_public_key(void **state)
{
    AUTO_SECRET struct secret *text = NULL;
    char recipient[RECIPIENT_TEXT_BYTES];

    (void)state;
    assert_ok(identity_generate(&text, recipient));
    assert_refused(secret_span(text), FAULT_WRONG_KEY, recipient);
    assert_refused(span_of_text("AGE-PLUGIN-YUBIKEY-1QQ"), FAULT_USAGE, "age plugin");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_recovery_key_may_be_copied_sloppily),
        cmocka_unit_test(a_passphrase_may_look_like_a_recovery_key),
        cmocka_unit_test(typing_mistakes_are_named),
        cmocka_unit_test(a_refused_identity_is_named_by_its_public_key),
    };

    return cmocka_run_group_tests(tests, make_volume, free_volume);
}
