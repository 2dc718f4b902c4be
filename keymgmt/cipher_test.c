/* Secrets, the algorithms against their published vectors, and blocks. */
#include "format/digest.h"
#include "keymgmt/block.h"
#include "keymgmt/curve.h"
#include "keymgmt/primitive.h"
#include "keymgmt/stretch.h"
#include "keymgmt/testing.h"

#include <stdio.h>
#include <sys/wait.h>

#define COUNTING_KEY "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f"

/* Whether the kernel has the mapping around this address locked and left out of dumps. */
static bool is_guarded(const void *address)
{
    FILE *maps = fopen("/proc/self/smaps", "re");
    bool inside = false;
    bool guarded = false;
    char line[512];

    while (fgets(line, sizeof line, maps)) {
        char *rest;
        uintptr_t start = strtoull(line, &rest, 16);

        if (*rest == '-')
            inside = start <= (uintptr_t)address && (uintptr_t)address < strtoull(rest + 1, 0, 16);
        else if (inside && strstr(line, "VmFlags:"))
            guarded = strstr(line, " lo ") && strstr(line, " dd ");
    }
    fclose(maps);
    return guarded;
}

static void secrets_are_locked_again_after_a_fork(void **state)
{
    AUTO_SECRET struct secret *secret = secret_random(KEY_BYTES);
    const uint8_t *bytes = secret_bytes(secret);
    int status;

    assert_true(is_guarded(bytes));
    if (fork() == 0)
        _exit(!is_guarded(bytes) && start_secrets(state) == 0 && is_guarded(bytes) ? 0 : 1);
    wait(&status);
    assert_int_equal(status, 0);
}

static void secrets_are_wiped_and_bounded(void **state)
{
    struct secret *secret = secret_of_hex(COUNTING_KEY COUNTING_KEY);
    AUTO_SECRET struct secret *half = secret_of_hex(COUNTING_KEY);
    const uint8_t *bytes = secret_bytes(secret);

    (void)state;
    assert_false(secret_equal(secret, half));
    secret_shorten(secret, KEY_BYTES);
    assert_true(secret_equal(secret, half));
    assert_true(bytes_are_zero(bytes + KEY_BYTES, KEY_BYTES));
    secret_free(secret);
    assert_true(bytes_are_zero(bytes + 16, 16)); /* the heap keeps its links in the first 16 */
    assert_null(secret_new(1 << 20));
}

/* RFC 4231 section 4.3, twice, since the context is reused; RFC 5869 appendix A.1. */
static void hmac_and_hkdf_match_their_rfcs(void **state)
{
    AUTO(EVP_MAC_CTX_free) EVP_MAC_CTX *hmac = hmac_new();
    AUTO_SECRET struct secret *input =
        secret_of_hex("0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b");
    AUTO_SECRET struct secret *salt = secret_of_hex("000102030405060708090a0b0c");
    AUTO_SECRET struct secret *info = secret_of_hex("f0f1f2f3f4f5f6f7f8f9");
    uint8_t out[KEY_BYTES];

    (void)state;
    assert_ok(hmac_set_key(hmac, span_of_text("Jefe")));
    for (int i = 0; i < 2; i++) {
        assert_ok(hmac_of(hmac, span_of_text("what do ya want for nothing?"), out));
        assert_hex(out, "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
    }
    assert_ok(hkdf_extract(hmac, secret_span(salt), secret_span(input)));
    assert_ok(hkdf_expand(hmac, secret_span(info), out));
    assert_hex(out, "3cb25f25faacd57a90434f64d0362f2a2d2d0a90cf1a5a4c5db02d56ecc4c5bf");
}

/* RFC 3394 section 4.6. */
static void key_wrap_matches_its_rfc(void **state)
{
    AUTO_SECRET struct secret *kek = secret_of_hex(COUNTING_KEY);
    AUTO_SECRET struct secret *key =
        secret_of_hex("00112233445566778899aabbccddeeff000102030405060708090a0b0c0d0e0f");
    uint8_t wrapped[WRAPPED_KEY_BYTES];
    uint8_t out[KEY_BYTES];

    (void)state;
    assert_ok(key_wrap(secret_bytes(kek), secret_bytes(key), wrapped));
    assert_hex(wrapped, "28c9f404c4b810f4cbccb35cfb87f8263f5786e2d80ed326"
                        "cbc7f0e71a99f43bfb988b9b7a02dd21");
    assert_ok(key_unwrap(secret_bytes(kek), wrapped, out));
    assert_memory_equal(out, secret_bytes(key), KEY_BYTES);
    wrapped[17] ^= 1;
    assert_int_equal(key_unwrap(secret_bytes(kek), wrapped, out), -EBADMSG);
}

/* Test cases 2 and 14 of McGrew and Viega's GCM specification: all zeros. */
static void gcm_matches_its_specification(void **state)
{
    static const char *const expected[] = {
        [SUITE_AES256] = "cea7403d4d606b6e074ec5d3baf39d18d0d1c8a799996bf0265b98b5d48ab919",
        [SUITE_AES128] = "0388dace60b6a392f328c2b971b2fe78ab6e47d42cec13bdf53a67b21257bddf",
    };
    static const uint8_t zeros[KEY_BYTES];
    uint8_t out[32];

    (void)state;
    for (enum suite suite = SUITE_AES256; suite <= SUITE_AES128; suite++) {
        AUTO(EVP_CIPHER_CTX_free) EVP_CIPHER_CTX *gcm = gcm_new(suite, zeros);

        assert_ok(gcm_seal(gcm, zeros, (struct span){0}, span_of(zeros, 16), out, out + 16));
        assert_hex(out, expected[suite]);
    }
}

/* RFC 7748 section 6.1; RFC 8032 section 7.1, test 2. */
static void curves_match_their_rfcs(void **state)
{
    AUTO_SECRET struct secret *alice =
        secret_of_hex("77076d0a7318a57d3c16c17251b26645df4c2f87ebc0992ab177fba51db92c2a");
    AUTO_SECRET struct secret *bob =
        secret_of_hex("de9edb7d7b7dc1b4d35b61c2ece435373f8343c85b78674dadfc7e146f882b4f");
    AUTO_SECRET struct secret *signer =
        secret_of_hex("4ccd089b28ff96da9db6c346ec114e0f5b8a319f35aba624da8cf6ed4fb8a6fb");
    AUTO_SECRET struct secret *shared = NULL;
    uint8_t out[SIGNATURE_BYTES] = {0};

    (void)state;
    assert_int_equal(x25519_shared(alice, out, &shared), -EBADMSG);
    assert_ok(x25519_public(alice, out));
    assert_hex(out, "8520f0098930a754748b7ddcb43ef75a0dbf3a0d26381af4eba4a98eaa9b4e6a");
    assert_ok(x25519_shared(alice, secret_bytes(bob), &shared));
    assert_hex(secret_bytes(shared),
               "4a5d9d5ba4ce2de1728e3bf480350f25e07e21c947d19e3376f09b3c1e161742");
    assert_ok(ed25519_public(signer, out));
    assert_hex(out, "3d4017c3e843895a92b70aa74d1b7ebc9c982ccf2ec4968cc0cd55f12af4660c");
    assert_ok(ed25519_sign(signer, span_of_text("\x72"), out));
    assert_hex(out, "92a009a9f0d4cab8720e820b5f642540a2b27b5416503f8fb3762223ebdb69da"
                    "085ac1e43e15996e458f3613d0f11d8c387b2eaeb4302aeeb00d291612bb0c00");
}

static void stretching_normalises_and_depends_on_the_salt(void **state)
{
    struct stretch cheap = {.memory_kib = 64, .passes = 1, .lanes = 2};
    /* U+1D160 is as far as NFC can lengthen text. */
    const char *spellings[] = {"\u00e9\U0001d160", "e\u0301\U0001d158\U0001d165\U0001d16e",
                               "\u00e9\U0001d160"};
    struct secret *keys[COUNT_OF(spellings)];

    (void)state;
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        AUTO_SECRET struct secret *typed = secret_copy(span_of_text(spellings[i]));

        cheap.salt[0] = i == 2;
        assert_ok(stretch_passphrase(&cheap, typed, &keys[i]));
    }
    assert_true(secret_equal(keys[0], keys[1]));
    assert_false(secret_equal(keys[0], keys[2]));
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        secret_free(keys[i]);
}

static struct block_cipher *counting_cipher(enum suite suite)
{
    AUTO_SECRET struct secret *key = secret_of_hex(COUNTING_KEY);
    struct block_cipher *cipher;

    assert_ok(block_cipher_new(suite, key, 5, &cipher));
    return cipher;
}

static void plain_ctr_decrypts_a_block(void **state)
{
    AUTO_SECRET struct secret *key = secret_of_hex(COUNTING_KEY);
    uint8_t plain[BLOCK_BYTES] = "round-trip privacy";

    (void)state;
    for (enum suite suite = SUITE_AES256; suite <= SUITE_AES128; suite++) {
        AUTO(block_cipher_free) struct block_cipher *cipher = counting_cipher(suite);
        AUTO(EVP_CIPHER_CTX_free) EVP_CIPHER_CTX *ctr = EVP_CIPHER_CTX_new();
        uint8_t counter[16] = {[15] = 2};
        uint8_t mask[DIGEST_BYTES];
        uint8_t entry[ENTRY_BYTES];
        uint8_t block[BLOCK_BYTES];
        int size;

        assert_ok(block_seal(cipher, 9, 1, plain, block, &entry));
        assert_hex(entry + ENTRY_KEY_INDEX_AT, "05001000");
        assert_ok(digest_of(span_of(block, 32), mask));
        for (size_t i = 0; i < NONCE_BYTES; i++)
            counter[i] = entry[i] ^ mask[i];
        assert_true(EVP_DecryptInit(ctr,
                                    suite == SUITE_AES256 ? EVP_aes_256_ctr() : EVP_aes_128_ctr(),
                                    secret_bytes(key), counter));
        assert_true(EVP_DecryptUpdate(ctr, block, &size, block, BLOCK_BYTES));
        assert_memory_equal(block, plain, BLOCK_BYTES);
    }
}

static void equal_blocks_never_share_a_keystream(void **state)
{
    enum {
        COUNT = 600 /* more than two draws of nonces */
    };
    static uint8_t blocks[COUNT][BLOCK_BYTES];
    static uint8_t entries[COUNT][ENTRY_BYTES];
    AUTO(block_cipher_free) struct block_cipher *cipher = counting_cipher(SUITE_AES256);

    (void)state;
    assert_ok(block_seal(cipher, UINT32_MAX, COUNT, blocks[0], blocks[0], entries));
    for (size_t i = 0; i < COUNT; i++) {
        for (size_t later = i + 1; later < COUNT; later++)
            assert_true(memcmp(blocks[i], blocks[later], 16) != 0);
        assert_ok(block_open(cipher, UINT32_MAX + i, entries[i], blocks[i], blocks[i]));
    }
    assert_true(bytes_are_zero(blocks, sizeof blocks));
}

static void any_change_to_a_block_is_refused(void **state)
{
    AUTO(block_cipher_free) struct block_cipher *cipher = counting_cipher(SUITE_AES128);
    uint8_t both[ENTRY_BYTES + BLOCK_BYTES];
    uint8_t plain[BLOCK_BYTES] = "secret";
    uint8_t *stored = both + ENTRY_BYTES;

    (void)state;
    assert_ok(block_seal(cipher, 7, 1, plain, stored, (void *)both));
    assert_int_equal(block_open(cipher, 7 + (UINT64_C(1) << 32), both, stored, plain), -EBADMSG);
    for (size_t i = 0; i < sizeof both; i++) {
        both[i] ^= 0x80;
        assert_int_equal(block_open(cipher, 7, both, stored, plain),
                         i == ENTRY_CODEC_AT ? -EPROTONOSUPPORT : -EBADMSG);
        assert_true(bytes_are_zero(plain, sizeof plain));
        both[i] ^= 0x80;
    }
    assert_ok(block_open(cipher, 7, both, stored, plain));
    assert_string_equal((char *)plain, "secret");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(secrets_are_locked_again_after_a_fork),
        cmocka_unit_test(secrets_are_wiped_and_bounded),
        cmocka_unit_test(hmac_and_hkdf_match_their_rfcs),
        cmocka_unit_test(key_wrap_matches_its_rfc),
        cmocka_unit_test(gcm_matches_its_specification),
        cmocka_unit_test(curves_match_their_rfcs),
        cmocka_unit_test(stretching_normalises_and_depends_on_the_salt),
        cmocka_unit_test(plain_ctr_decrypts_a_block),
        cmocka_unit_test(equal_blocks_never_share_a_keystream),
        cmocka_unit_test(any_change_to_a_block_is_refused),
    };

    return cmocka_run_group_tests(tests, start_secrets, NULL);
}
