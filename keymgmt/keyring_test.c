/* Records, as they are made and as a server might alter them, and the keyring that they open. */
#include "format/digest.h"
#include "keymgmt/curve.h"
#include "keymgmt/derive.h"
#include "keymgmt/keyring.h"
#include "keymgmt/slot.h"
#include "keymgmt/testing.h"

#include <stdio.h>

#define ALICE "alice@EXAMPLE"

static struct new_volume made;
static struct credential passphrase, recovery_key, other_recovery_key;
static uint8_t buffer[RECORD_BYTES_MAX];

static struct credential recovery_key_of(struct secret *key)
{
    return (struct credential){CREDENTIAL_RECOVERY_KEY, .keys = key};
}

static int make_volume(void **state)
{
    struct fault fault;

    TRY(start_secrets(state));
    passphrase = passphrase_of("caf\u00e9 au lait");
    TRY(keyring_create(SUITE_AES128, 0, ALICE, &passphrase, &made, &fault));
    recovery_key = recovery_key_of(TAKE(made.recovery_key));
    other_recovery_key = recovery_key_of(secret_random(RECOVERY_KEY_BYTES));
    return 0;
}

static int free_volume(void **state)
{
    (void)state;
    new_volume_clear(&made);
    credential_clear(&passphrase);
    credential_clear(&recovery_key);
    credential_clear(&other_recovery_key);
    return 0;
}

static struct span genuine(void)
{
    return span_of(made.record, made.record_size);
}

static struct keyring *unlock(struct span record, const char *principal,
                              const struct credential *credential, struct fault *fault)
{
    struct keyring *keyring;

    return keyring_unlock(record, principal, credential, &keyring, fault) == 0 ? keyring : NULL;
}

static void assert_opens(struct span record, const struct credential *credential)
{
    struct fault fault;
    AUTO(keyring_free) struct keyring *keyring = unlock(record, NULL, credential, &fault);
    AUTO_SECRET struct secret *key = NULL;
    uint8_t wrapped[WRAPPED_KEY_BYTES];

    assert_non_null(keyring);
    assert_ok(keyring_new_key(made.keyring, (struct wrapping){.epoch = 1}, wrapped));
    assert_ok(keyring_data_key(keyring, (struct wrapping){.epoch = 1}, wrapped, 0, &key));
}

static void assert_refused(struct span record, const struct credential *credential,
                           enum fault_kind kind, const char *words)
{
    struct fault fault;

    assert_null(unlock(record, ALICE, credential, &fault));
    assert_int_equal(fault.kind, kind);
    assert_non_null(strstr(fault.text, words));
}

static struct span sign(const struct record *record, const struct secret *admin)
{
    struct writer out = writer_of(buffer, sizeof buffer);
    uint8_t signature[SIGNATURE_BYTES];

    record_encode_signed(record, &out);
    assert_ok(ed25519_sign(admin, writer_span(&out), signature));
    writer_copy(&out, signature, sizeof signature);
    record_encode_unsigned(record, &out);
    assert_ok(writer_end(&out));
    return writer_span(&out);
}

static struct secret *take_over(struct record *record)
{
    struct secret *admin = secret_random(KEY_BYTES);

    assert_ok(ed25519_public(admin, record->first_admin));
    assert_ok(digest_of(span_of(record->first_admin, PUBLIC_KEY_BYTES), record->summary.volume_id));
    return admin;
}

static void passphrase_and_recovery_key_open_the_volume(void **state)
{
    AUTO_CREDENTIAL struct credential decomposed = passphrase_of("cafe\u0301 au lait");

    (void)state;
    assert_opens(genuine(), &decomposed);
    assert_opens(genuine(), &recovery_key);
}

static void wrong_keys_are_told_apart(void **state)
{
    AUTO_CREDENTIAL struct credential wrong = passphrase_of("cafe au lait");

    (void)state;
    assert_refused(genuine(), &wrong, FAULT_WRONG_KEY, "wrong passphrase");
    assert_refused(genuine(), &other_recovery_key, FAULT_WRONG_KEY, "another volume");
}

static void every_signed_byte_and_the_length_are_checked(void **state)
{
    size_t unsigned_bytes = 4 + 68 + 4 + 40;
    struct record_summary summary;

    (void)state;
    memcpy(buffer, made.record, made.record_size);
    assert_ok(record_verify(span_of(buffer, made.record_size), &summary));
    assert_memory_equal(summary.volume_id, keyring_facts(made.keyring).volume_id, VOLUME_ID_BYTES);
    assert_int_equal(summary.serial, 1);
    for (size_t size = 0; size <= made.record_size + 1; size++)
        if (size != made.record_size)
            assert_int_equal(record_verify(span_of(buffer, size), &summary), -EBADMSG);
    for (size_t i = 0; i < made.record_size - unsigned_bytes; i++) {
        bool is_version_or_feature = i >= 8 && i < 14;

        buffer[i] ^= 64;
        assert_int_equal(record_verify(span_of(buffer, made.record_size), &summary),
                         is_version_or_feature ? -EPROTONOSUPPORT : -EBADMSG);
        buffer[i] ^= 64;
    }
}

static void a_slot_copied_into_another_volume_does_not_open(void **state)
{
    SCOPED(record_clear) struct record record = {0};
    AUTO_SECRET struct secret *admin = NULL;
    struct span forged;

    (void)state;
    assert_ok(record_decode(genuine(), &record));
    admin = take_over(&record);
    for (size_t i = 0; i < record.slot_count; i++)
        assert_ok(slot_grant(&record.slots[i], record.summary.volume_id, admin, admin));
    forged = sign(&record, admin);
    assert_refused(forged, &passphrase, FAULT_WRONG_KEY, "wrong passphrase");
    assert_refused(forged, &recovery_key, FAULT_WRONG_KEY, "wrong recovery key");
}

static void an_excessive_cost_spoils_only_its_own_slot(void **state)
{
    size_t cost_at = made.record_size - (68 + 4 + 40);
    struct span altered = span_of(buffer, made.record_size);

    (void)state;
    for (size_t field = 0; field < 3; field++) {
        memcpy(buffer, made.record, made.record_size);
        buffer[cost_at + 4 * field + 1] = 5;
        assert_refused(altered, &passphrase, FAULT_INTEGRITY, "slot 'alice'");
        assert_opens(altered, &recovery_key);
    }
}

static void a_thousand_slots_cost_a_few_attempts(void **state)
{
    static struct record_slot slots[1000];
    struct record record = {
        .summary = {.serial = 1, .suite = SUITE_AES256, .epoch = 1, .min_epoch = 1},
        .slots = slots,
        .slot_count = COUNT_OF(slots),
    };
    AUTO_SECRET struct secret *admin = take_over(&record);
    AUTO(keyring_free) struct keyring *keyring = NULL;
    struct record_slot *last = &slots[COUNT_OF(slots) - 1];
    struct fault fault;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(slots); i++) {
        /* Well formed, and as cheap as can be: 8 KiB, one pass, one lane. */
        slots[i] = (struct record_slot){.kind = SLOT_PASSPHRASE,
                                        .protected_key = {[3] = 8, [7] = 1, [11] = 1},
                                        .protected_size = 68};
        sprintf(slots[i].principal, "user%zu@EXAMPLE", i);
    }
    assert_ok(slot_protect(last, record.summary.volume_id, admin, passphrase.text));
    assert_ok(slot_grant(last, record.summary.volume_id, admin, NULL));
    assert_refused(sign(&record, admin), &passphrase, FAULT_WRONG_KEY, "8 key slots");
    keyring = unlock(sign(&record, admin), last->principal, &passphrase, &fault);
    assert_non_null(keyring);
    keyring_free(keyring);
    keyring = unlock(sign(&record, admin), NULL, &passphrase, &fault);
    assert_non_null(keyring);
}

static void a_successor_signs_and_older_epochs_stay_readable(void **state)
{
    struct record_slot slot = {.kind = SLOT_RECOVERY};
    struct record record = {
        .summary = {.serial = 1, .suite = SUITE_AES256, .epoch = 1, .min_epoch = 1},
        .slots = &slot,
        .slot_count = 1,
    };
    AUTO_SECRET struct secret *first = take_over(&record); /* as admin key and as epoch key */
    AUTO_SECRET struct secret *second = secret_random(KEY_BYTES);
    AUTO(keyring_free) struct keyring *before = NULL;
    AUTO(keyring_free) struct keyring *after = NULL;
    AUTO(name_hasher_free) struct name_hasher *hasher = NULL;
    const uint8_t *id = record.summary.volume_id;
    uint8_t message[22 + VOLUME_ID_BYTES + 2 + PUBLIC_KEY_BYTES] = "rtnfs admin successor";
    uint8_t successor[PUBLIC_KEY_BYTES + SIGNATURE_BYTES];
    struct past_epoch past = {0};
    uint8_t wrapped[WRAPPED_KEY_BYTES];
    struct fault fault;

    (void)state;
    assert_ok(slot_protect(&slot, id, first, other_recovery_key.keys));
    assert_ok(slot_grant(&slot, id, first, NULL));
    before = unlock(sign(&record, first), NULL, &other_recovery_key, &fault);
    assert_ok(keyring_new_key(before, (struct wrapping){.epoch = 1}, wrapped));

    assert_ok(ed25519_public(second, successor));
    memcpy(message + 22, id, VOLUME_ID_BYTES);
    message[55] = 1;
    memcpy(message + 56, successor, PUBLIC_KEY_BYTES);
    assert_ok(ed25519_sign(first, span_of(message, sizeof message), successor + PUBLIC_KEY_BYTES));
    assert_ok(derive_and_wrap((struct derivation){id, secret_span(second), LABEL_OLDER_EPOCH, {0}},
                              secret_bytes(first), past.key));
    assert_ok(slot_grant(&slot, id, second, NULL));
    record.successors = span_of(successor, sizeof successor);
    record.past = &past;
    record.summary.epoch = 2;
    after = unlock(sign(&record, second), NULL, &other_recovery_key, &fault);
    assert_int_equal(keyring_name_hasher(after, (struct wrapping){.epoch = 2}, wrapped, &hasher),
                     -EBADMSG);
    assert_ok(keyring_name_hasher(after, (struct wrapping){.epoch = 1}, wrapped, &hasher));
    assert_int_equal(keyring_new_key(before, (struct wrapping){.epoch = 2}, wrapped), -EBADMSG);
    assert_int_equal(keyring_new_key(before, (struct wrapping){.epoch = 0}, wrapped), -EBADMSG);

    assert_refused(sign(&record, first), &other_recovery_key, FAULT_INTEGRITY, "forged");
    assert_ok(ed25519_sign(second, span_of(message, sizeof message), successor + PUBLIC_KEY_BYTES));
    assert_refused(sign(&record, second), &other_recovery_key, FAULT_INTEGRITY, "forged");
}

static void a_seal_opens_only_in_its_own_scope(void **state)
{
    static const uint8_t ids[2][OBJECT_ID_BYTES] = {{1}, {2}};
    const struct seal_scope scope = {SEAL_HEADER, 1, ids[0], 0};
    const struct seal_scope others[] = {{SEAL_SPILL, 1, ids[0], 0},
                                        {SEAL_HEADER, 1, ids[1], 0},
                                        {SEAL_HEADER, 1, ids[0], 1},
                                        {SEAL_HEADER, 2, ids[0], 0}};
    struct span clear = span_of_text("clear");
    uint8_t bytes[4 + SEAL_OVERHEAD_BYTES];
    struct span sealed = span_of(bytes, sizeof bytes);
    uint8_t plain[4];

    (void)state;
    assert_ok(keyring_seal(made.keyring, scope, clear, span_of_text("mode"), bytes));
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        assert_ok(keyring_open(made.keyring, scope, clear, sealed, plain));
        assert_memory_equal(plain, "mode", 4);
        assert_int_equal(keyring_open(made.keyring, others[i], clear, sealed, plain), -EBADMSG);
        assert_true(bytes_are_zero(plain, sizeof plain));
    }
    assert_int_equal(keyring_open(made.keyring, scope, span_of_text(""), sealed, plain), -EBADMSG);
    sealed.size = SEAL_OVERHEAD_BYTES - 1;
    assert_int_equal(keyring_open(made.keyring, scope, clear, sealed, plain), -EBADMSG);
    sealed.size = SEAL_OVERHEAD_BYTES;
    assert_ok(keyring_seal(made.keyring, scope, clear, (struct span){0}, bytes));
    assert_ok(keyring_open(made.keyring, scope, clear, sealed, NULL));
}

static struct secret *vector(const char *wanted)
{
    static char line[3 * BLOCK_BYTES];
    FILE *file = fopen(VECTORS_PATH, "re");
    struct secret *found = NULL;

    assert_non_null(file);
    while (!found && fgets(line, sizeof line, file))
        if (strcmp(strtok(line, " "), wanted) == 0)
            found = secret_of_hex(strtok(NULL, "\n"));
    fclose(file);
    assert_non_null(found);
    return found;
}

/* The vector is the key as it was printed: its bytes and then a checksum, in groups of digits. */
static struct secret *frozen_recovery_key(void)
{
    AUTO_SECRET struct secret *text = vector("recovery_key");
    char digits[2 * RECOVERY_KEY_BYTES + 1] = "";

    for (size_t at = 0, count = 0; count < sizeof digits - 1; at++)
        if (secret_bytes(text)[at] != '-')
            digits[count++] = (char)secret_bytes(text)[at];
    return secret_of_hex(digits);
}

static void assert_frozen_seal_opens(const struct keyring *keyring, int purpose, const char *name)
{
    struct volume_facts facts = keyring_facts(keyring);
    AUTO_SECRET struct secret *sealed = vector(name);
    uint8_t plain[4];

    assert_ok(keyring_open(keyring, (struct seal_scope){purpose, 1, facts.root_id, 2},
                           span_of_text("clear"), secret_span(sealed), plain));
    assert_memory_equal(plain, "mode", 4);
}

static void the_frozen_volume_still_opens(void **state)
{
    AUTO_SECRET struct secret *record = vector("record");
    AUTO_CREDENTIAL struct credential typed = {CREDENTIAL_PASSPHRASE, .text = vector("passphrase")};
    AUTO_CREDENTIAL struct credential printed = recovery_key_of(frozen_recovery_key());
    AUTO_SECRET struct secret *wrapped = vector("wrapped_key");
    AUTO_SECRET struct secret *hash = vector("name_hash");
    AUTO_SECRET struct secret *entry = vector("entry");
    AUTO_SECRET struct secret *block = vector("block");
    AUTO_SECRET struct secret *key = NULL;
    AUTO(keyring_free) struct keyring *keyring = NULL;
    AUTO(keyring_free) struct keyring *recovered = NULL;
    AUTO(name_hasher_free) struct name_hasher *hasher = NULL;
    AUTO(block_cipher_free) struct block_cipher *cipher = NULL;
    uint8_t out[BLOCK_BYTES];
    struct fault fault;

    (void)state;
    assert_ok(keyring_unlock(secret_span(record), ALICE, &typed, &keyring, &fault));
    assert_ok(keyring_unlock(secret_span(record), ALICE, &printed, &recovered, &fault));
    assert_frozen_seal_opens(keyring, SEAL_HEADER, "header_seal");
    assert_frozen_seal_opens(recovered, SEAL_SPILL, "spill_seal");
    assert_ok(keyring_name_hasher(keyring, (struct wrapping){.epoch = 1}, secret_bytes(wrapped),
                                  &hasher));
    assert_ok(name_hash(hasher, "hello.txt", out));
    assert_memory_equal(out, secret_bytes(hash), NAME_HASH_BYTES);
    assert_ok(
        keyring_data_key(keyring, (struct wrapping){.epoch = 1}, secret_bytes(wrapped), 0, &key));
    assert_ok(block_cipher_new(keyring_facts(keyring).suite, key, 3, &cipher));
    assert_ok(
        block_open(cipher, (UINT64_C(1) << 32) + 9, secret_bytes(entry), secret_bytes(block), out));
    assert_string_equal((char *)out, "round-trip privacy");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(passphrase_and_recovery_key_open_the_volume),
        cmocka_unit_test(wrong_keys_are_told_apart),
        cmocka_unit_test(every_signed_byte_and_the_length_are_checked),
        cmocka_unit_test(a_slot_copied_into_another_volume_does_not_open),
        cmocka_unit_test(an_excessive_cost_spoils_only_its_own_slot),
        cmocka_unit_test(a_thousand_slots_cost_a_few_attempts),
        cmocka_unit_test(a_successor_signs_and_older_epochs_stay_readable),
        cmocka_unit_test(a_seal_opens_only_in_its_own_scope),
        cmocka_unit_test(the_frozen_volume_still_opens),
    };

    return cmocka_run_group_tests(tests, make_volume, free_volume);
}
