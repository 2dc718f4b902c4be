/* Records that admins change, and the keyrings that follow them. */
#include "common/clock.h"
#include "keymgmt/curve.h"
#include "keymgmt/draft.h"
#include "keymgmt/peers.h"
#include "keymgmt/revision.h"
#include "keymgmt/signing.h"
#include "keymgmt/testing.h"

#include <stdio.h>

/* The recovery key's ring is the admin who stays. */
static struct keyring *admin;
static struct credential alice_identity;
static uint8_t latest[RECORD_BYTES_MAX];
static struct span record;
static struct fault fault;

static void publish(struct span bytes)
{
    record = span_of(memcpy(latest, bytes.data, bytes.size), bytes.size);
}

static struct keyring *open_with(const struct credential *credential)
{
    struct keyring *keyring;

    assert_ok(keyring_unlock(record, NULL, credential, &keyring, &fault));
    return keyring;
}

static struct credential new_identity(void)
{
    return (struct credential){CREDENTIAL_IDENTITIES, .keys = secret_random(KEY_BYTES)};
}

static int make_volume(void **state)
{
    SCOPED(new_volume_clear) struct new_volume made = {0};

    TRY(start_secrets(state));
    alice_identity = new_identity();
    TRY(keyring_create(SUITE_AES256, 0, "alice@EXAMPLE", &alice_identity, &made, &fault));
    publish(span_of(made.record, made.record_size));
    admin = open_with(&(struct credential){CREDENTIAL_RECOVERY_KEY, .keys = made.recovery_key});
    return 0;
}

static int free_volume(void **state)
{
    (void)state;
    keyring_free(admin);
    credential_clear(&alice_identity);
    return 0;
}

static void change_as(const struct keyring *keyring, struct key_change change)
{
    SCOPED(revision_clear) struct revision revision = {0};

    assert_ok(revision_make(keyring, &change, &revision, &fault));
    assert_false(revision_shows_in(&revision, record));
    publish(span_of(revision.record, revision.size));
    assert_ok(keyring_update(admin, record));
}

static struct keyring *join(const char *name)
{
    AUTO_CREDENTIAL struct credential identity = new_identity();
    uint8_t public_key[PUBLIC_KEY_BYTES];

    assert_ok(x25519_public(identity.keys, public_key));
    change_as(admin, (struct key_change){KEY_ADD, name, name, .public_key = public_key});
    return open_with(&identity);
}

static int take_latest(struct keyring *keyring, void *calls)
{
    ++*(int *)calls;
    return keyring_update(keyring, record);
}

static void a_ring_follows_until_its_slot_goes(void **state)
{
    AUTO(keyring_free) struct keyring *bob = join("bob");
    AUTO(keyring_free) struct keyring *carol = join("carol");
    AUTO_SECRET struct secret *before = NULL;
    AUTO_SECRET struct secret *after = NULL;
    uint8_t wrapped[WRAPPED_KEY_BYTES];
    int calls = 0;

    (void)state;
    keyring_set_refresher(bob, take_latest, &calls);
    keyring_set_refresher(carol, take_latest, &calls);
    assert_ok(keyring_new_key(carol, (struct wrapping){.epoch = 1}, wrapped));
    assert_ok(keyring_data_key(carol, (struct wrapping){.epoch = 1}, wrapped, 0, &before));
    change_as(admin, (struct key_change){KEY_REMOVE, .name = "carol"});
    assert_ok(keyring_rewrap(admin, (struct wrapping){.epoch = 1}, wrapped,
                             (struct wrapping){.epoch = 2}, wrapped));
    assert_int_equal(keyring_data_key(admin, (struct wrapping){.epoch = 1}, wrapped, 0, &after),
                     -EBADMSG);
    assert_ok(keyring_data_key(bob, (struct wrapping){.epoch = 2}, wrapped, 0, &after));
    assert_true(secret_equal(before, after));
    assert_int_equal(calls, 1);
    assert_int_equal(keyring_new_key(bob, (struct wrapping){.epoch = 3}, wrapped), -EBADMSG);
    assert_int_equal(keyring_new_key(carol, (struct wrapping){.epoch = 2}, wrapped), -EKEYREVOKED);
    assert_int_equal(keyring_new_key(carol, (struct wrapping){.epoch = 1}, wrapped), -EKEYREVOKED);

    int64_t asked_ns = clock_now_ns() - 1;
    change_as(admin, (struct key_change){KEY_RETIRE, .min_epoch = 2});
    assert_false(keyring_was_retired(admin, 1, asked_ns));
    assert_true(keyring_was_retired(admin, 1, clock_now_ns()));
    assert_false(keyring_was_retired(admin, 2, clock_now_ns()));
}

static void a_locked_ring_opens_again(void **state)
{
    AUTO_CREDENTIAL struct credential wrong = passphrase_of("wrong");
    uint8_t wrapped[WRAPPED_KEY_BYTES];
    struct secret *key;

    (void)state;
    assert_ok(keyring_new_key(admin, (struct wrapping){.epoch = 1}, wrapped));
    keyring_lock(admin);
    assert_int_equal(CRYPTO_secure_used(), 32 + 32); /* the two credentials */
    assert_true(keyring_reopen(admin, record, NULL, &wrong, &fault) < 0);
    assert_int_equal(keyring_data_key(admin, (struct wrapping){.epoch = 1}, wrapped, 0, &key),
                     -ENOKEY);
    assert_ok(keyring_reopen(admin, record, NULL, &alice_identity, &fault));
    assert_ok(keyring_data_key(admin, (struct wrapping){.epoch = 1}, wrapped, 0, &key));
    secret_free(key);
}

static void a_former_admin_cannot_lead_a_ring_astray(void **state)
{
    AUTO(keyring_free) struct keyring *alice = open_with(&alice_identity);
    AUTO_CREDENTIAL struct credential passphrase = passphrase_of("alice's");
    SCOPED(draft_clear) struct draft fork = {0};
    AUTO_FREE uint8_t *forged = NULL;
    size_t size;

    (void)state;
    /* She saw the recovery key, so only one of two slots of hers can go. */
    change_as(admin,
              (struct key_change){KEY_ADD, "second", "alice@EXAMPLE", .credential = &passphrase});
    change_as(admin, (struct key_change){KEY_REMOVE, .name = "alice"});
    assert_ok(keyring_update(admin, span_of(alice->access->stored, alice->access->stored_size)));
    assert_int_equal(keyring_facts(admin).epoch, 2);
    assert_ok(draft_open(alice->access, &fork));
    assert_ok(draft_remove(&fork, &fork.record.slots[0], ENDING_REMOVED));
    fork.record.summary.serial = 10;
    assert_ok(draft_sign(&fork, &forged, &size));
    assert_int_equal(keyring_update(admin, span_of(forged, size)), -EBADMSG);
    assert_int_equal(keyring_facts(admin).serial, 3);
}

static void wraps_outlast_rotation_and_their_sender(void **state)
{
    AUTO_CREDENTIAL struct credential passphrase = passphrase_of("dave's");
    AUTO_SECRET struct secret *key = secret_random(KEY_BYTES);
    AUTO_SECRET struct secret *opened = NULL;
    AUTO(keyring_free) struct keyring *bob = join("bob");
    AUTO(keyring_free) struct keyring *dave = NULL;
    uint8_t wrapped[WRAPPED_KEY_BYTES];
    struct peer sender;
    struct peer receiver;
    struct peer found;
    struct peer_route route = {sender.public_key, receiver.public_key, span_of_text("range")};

    (void)state;
    change_as(admin, (struct key_change){KEY_ADD, "dave", "dave", .terms.admin = CHOICE_YES,
                                         .credential = &passphrase});
    dave = open_with(&passphrase);
    assert_ok(keyring_own_peer(bob, &sender));
    assert_ok(keyring_own_peer(dave, &receiver));
    assert_int_equal(keyring_wrap_for(admin, route, key, wrapped), -EACCES);
    assert_ok(keyring_wrap_for(bob, route, key, wrapped));
    for (int round = 0; round < 2; round++) {
        change_as(dave, (struct key_change){KEY_ROTATE, .credential = &passphrase});
        assert_int_equal(keyring_update(dave, record), -EKEYREVOKED);
        if (round == 0)
            change_as(admin, (struct key_change){KEY_REMOVE, .name = "bob"});
        assert_ok(keyring_reopen(dave, record, NULL, &passphrase, &fault));
    }
    assert_int_equal(keyring_unwrap_from(admin, route, wrapped, &opened), -EACCES);
    assert_ok(keyring_unwrap_from(dave, route, wrapped, &opened));
    assert_true(secret_equal(key, opened));
    assert_ok(keyring_find_peer(dave, sender.public_key, &found));
    assert_true(found.former);
    assert_string_equal(found.principal, "bob");
    route.context = span_of_text("another range");
    assert_int_equal(keyring_unwrap_from(dave, route, wrapped, &opened), -EBADMSG);
}

static void a_slot_takes_only_its_own_kind_of_credential(void **state)
{
    AUTO_CREDENTIAL struct credential passphrase = passphrase_of("a passphrase");
    AUTO_CREDENTIAL struct credential identity = new_identity();
    const struct key_change changes[] = {
        {KEY_ADD, "bob", "bob", .credential = &identity},
        {KEY_RECOVERY, .principal = "alice@EXAMPLE", .credential = &identity},
        {KEY_RECOVERY, .principal = "alice@EXAMPLE", .credential = &passphrase},
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        SCOPED(revision_clear) struct revision refused = {0};

        assert_true(revision_make(admin, &changes[i], &refused, &fault) < 0);
        assert_non_null(strstr(fault.text, strerror(EINVAL)));
    }
}

static void a_full_record_still_lets_an_admin_go(void **state)
{
    SCOPED(draft_clear) struct draft draft = {0};
    SCOPED(revision_clear) struct revision refused = {0};
    AUTO_FREE uint8_t *full = NULL;
    struct record_slot *slots;
    size_t size;

    (void)state;
    assert_ok(draft_open(admin->access, &draft));
    slots = reallocarray(draft.record.slots, RECORD_SLOTS_MAX, sizeof *slots);
    assert_non_null(slots);
    draft.record.slots = slots;
    for (size_t i = draft.record.slot_count; i < RECORD_SLOTS_MAX - 1; i++) {
        slots[i] = slots[0];
        sprintf(slots[i].name, "person%zu", i);
    }
    draft.record.slot_count = RECORD_SLOTS_MAX - 1;
    draft.record.summary.serial++;
    assert_ok(signing_write(&draft.record, draft.admin_key, &full, &size));
    publish(span_of(full, size));
    assert_ok(keyring_update(admin, record));
    assert_true(revision_make(admin, &(struct key_change){KEY_ADD, .name = "one more"}, &refused,
                              &fault) < 0);
    assert_non_null(strstr(fault.text, "record is full"));
    revision_clear(&refused);
    assert_ok(
        revision_make(admin, &(struct key_change){KEY_REMOVE, .name = "alice"}, &refused, &fault));
}

#define WITH_VOLUME(test) cmocka_unit_test_setup_teardown(test, make_volume, free_volume)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_VOLUME(a_ring_follows_until_its_slot_goes),
        WITH_VOLUME(a_locked_ring_opens_again),
        WITH_VOLUME(a_former_admin_cannot_lead_a_ring_astray),
        WITH_VOLUME(wraps_outlast_rotation_and_their_sender),
        WITH_VOLUME(a_slot_takes_only_its_own_kind_of_credential),
        WITH_VOLUME(a_full_record_still_lets_an_admin_go),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
