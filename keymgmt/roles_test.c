/* Roles, guests and heirs in a record, and what an admin makes of them. */
#include "keymgmt/curve.h"
#include "keymgmt/peers.h"
#include "keymgmt/revise/work.h"
#include "keymgmt/roles.h"
#include "keymgmt/signing.h"
#include "keymgmt/slot.h"
#include "keymgmt/testing.h"

#include <time.h>

enum {
    PEOPLE_MAX = 16
};

static struct credential keys[PEOPLE_MAX]; /* the first is alice's, who is the admin */
static size_t key_count;
static struct credential *const alice = keys;
static uint8_t latest[RECORD_BYTES_MAX];
static struct span stored;
static struct record record;
static struct fault fault;

static void publish(struct span bytes)
{
    record_clear(&record);
    stored = span_of(memmove(latest, bytes.data, bytes.size), bytes.size);
    assert_ok(record_decode(stored, &record));
}

static struct credential *new_key(void)
{
    keys[key_count] = (struct credential){CREDENTIAL_IDENTITIES, .keys = secret_random(KEY_BYTES)};
    return &keys[key_count++];
}

static int make_volume(void **state)
{
    SCOPED(new_volume_clear) struct new_volume made = {0};

    TRY(start_secrets(state));
    TRY(keyring_create(SUITE_AES256, 0, "alice", new_key(), &made, &fault));
    publish(span_of(made.record, made.record_size));
    return 0;
}

static int free_volume(void **state)
{
    (void)state;
    record_clear(&record);
    while (key_count)
        credential_clear(&keys[--key_count]);
    return 0;
}

static struct keyring *ring_for(const struct credential *key)
{
    struct keyring *keyring = NULL;

    return keyring_unlock(stored, NULL, key, &keyring, &fault) < 0 ? NULL : keyring;
}

static bool opens(const struct credential *key)
{
    AUTO(keyring_free) struct keyring *keyring = ring_for(key);

    return keyring;
}

static int try_change(const struct credential *key, struct key_change change)
{
    SCOPED(revision_clear) struct revision revision = {0};
    AUTO(keyring_free) struct keyring *keyring = ring_for(key);
    const struct record_summary before = record.summary;

    assert_non_null(keyring);
    TRY(revision_make(keyring, &change, &revision, &fault));
    if (revision.record)
        publish(span_of(revision.record, revision.size));
    assert_true(record_descends(&record, &before));
    return 0;
}

static struct credential *try_add(const struct credential *by, enum key_change_kind kind,
                                  const char *name, struct terms terms)
{
    struct credential *key = new_key();
    uint8_t public_key[PUBLIC_KEY_BYTES];

    assert_ok(x25519_public(key->keys, public_key));
    return try_change(by, (struct key_change){kind, name, name, terms, .public_key = public_key}) <
                   0
               ? NULL
               : key;
}

static struct credential *add_host(const struct credential *by, const char *name)
{
    struct credential *key = try_add(by, KEY_ADD, name, (struct terms){.may_invite = CHOICE_YES});

    assert_non_null(key);
    return key;
}

static void assert_said(const char *words)
{
    assert_non_null(strstr(fault.text, words));
}

static void tend_at(uint64_t now)
{
    AUTO(keyring_free) struct keyring *keyring = ring_for(alice);
    struct work work = {.access = keyring->access, .now = now};
    AUTO_FREE uint8_t *bytes = NULL;
    size_t size;

    assert_ok(draft_open(work.access, &work.draft));
    assert_true(revise_tend(&work) >= 0);
    assert_ok(draft_sign(&work.draft, &bytes, &size));
    draft_clear(&work.draft);
    publish(span_of(bytes, size));
}

static void an_unused_invitation_lapses_after_a_week(void **state)
{
    const struct credential *unused = try_add(alice, KEY_INVITE, "bob", (struct terms){0});
    const struct credential *used = try_add(alice, KEY_INVITE, "carol", (struct terms){0});
    const struct credential *carol = new_key();
    const uint64_t created = record_slot_named(&record, "bob")->created;

    (void)state;
    assert_ok(try_change(used, (struct key_change){KEY_JOIN, .credential = carol}));
    assert_true(try_change(used, (struct key_change){KEY_JOIN, .credential = new_key()}) < 0);
    assert_said("already been used");
    tend_at(created + INVITATION_SECONDS - 1);
    assert_true(opens(unused) && opens(carol) && !opens(used));
    tend_at(created + INVITATION_SECONDS + 1);
    assert_true(!opens(unused) && opens(carol));
}

/* As a modified client would, which asks nobody whether it may. */
static int forge_guest(const struct credential *host, struct record_slot guest)
{
    AUTO(keyring_free) struct keyring *keyring = ring_for(host);
    const struct access *access = keyring->access;
    SCOPED(draft_clear) struct draft draft = {0};
    AUTO_SECRET struct secret *signing_key = NULL;
    AUTO_FREE uint8_t *bytes = NULL;
    size_t size;

    assert_ok(draft_open(access, &draft));
    draft.record.slots[draft.record.slot_count++] = guest;
    assert_ok(
        slot_signing_key(access->slot, record.summary.volume_id, access->slot_key, &signing_key));
    const struct amendment amendment = {AMENDMENT_GUEST, access->slot - access->record.slots,
                                        .guest = guest};

    assert_ok(signing_amend(&draft.record, &amendment, signing_key, &bytes, &size));
    return record_verify(span_of(bytes, size), &(struct record_summary){0});
}

static void a_guest_with_more_than_their_host_spoils_the_record(void **state)
{
    const uint64_t end = time(NULL) + 3600;
    const struct credential *bob =
        try_add(alice, KEY_ADD, "bob", (struct terms){.until = end, .may_invite = CHOICE_YES});
    const struct credential *carol = try_add(alice, KEY_ADD, "carol", (struct terms){0});
    struct record_slot fair = {"job", "job", SLOT_IDENTITY, .until = end, .host = "bob"};
    struct record_slot wrong[10];

    (void)state;
    assert_non_null(try_add(alice, KEY_ADD, "gone", (struct terms){0}));
    assert_ok(try_change(alice, (struct key_change){KEY_REMOVE, .name = "gone"}));
    assert_ok(x25519_public(new_key()->keys, fair.public_key));
    assert_ok(forge_guest(bob, fair));
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        wrong[i] = fair;
    wrong[0].role = ROLE_EDITOR;
    wrong[1].role = ROLE_MIRROR;
    wrong[2].admin = true;
    wrong[3].until = 0;
    wrong[4].until = end + 1;
    wrong[5].is_countersigned = true;
    stpcpy(wrong[6].host, "alice");
    stpcpy(wrong[7].principal, "alice");
    stpcpy(wrong[8].principal, "gone");
    memset(wrong[9].public_key, 0, PUBLIC_KEY_BYTES);
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_int_equal(forge_guest(bob, wrong[i]), -EBADMSG);
    stpcpy(fair.host, "carol");
    assert_int_equal(forge_guest(carol, fair), -EBADMSG);
}

static void every_byte_of_an_amendment_is_checked(void **state)
{
    const struct credential *bob = add_host(alice, "bob");
    const size_t start = record.fixed.size;

    (void)state;
    add_host(bob, "job");
    for (size_t at = start; at < record.fixed.size; at++) {
        latest[at] ^= 4;
        assert_int_equal(record_verify(stored, &(struct record_summary){0}), -EBADMSG);
        latest[at] ^= 4;
    }
}

static void amendments_lift_no_old_record_above_a_new_one(void **state)
{
    const struct credential *bob = add_host(alice, "bob");
    AUTO_SECRET struct secret *old = secret_copy(stored);

    (void)state;
    assert_ok(try_change(alice, (struct key_change){KEY_ROLE, "bob", .terms.role = ROLE_READER}));
    const struct record_summary demoted = record.summary;

    publish(secret_span(old));
    add_host(bob, "one");
    add_host(bob, "two");
    assert_true(record.summary.serial > demoted.serial);
    assert_false(record_descends(&record, &demoted));
}

static void a_chain_has_a_limit_and_follows_its_first_host(void **state)
{
    static const char *const names[] = {"bob", "1", "2", "3", "4"};
    const struct credential *last = alice;
    const uint64_t end = time(NULL) + 60;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        last = add_host(last, names[i]);
    assert_null(try_add(last, KEY_ADD, "5", (struct terms){0}));
    assert_said("at most 4 hosts");
    assert_ok(try_change(
        alice, (struct key_change){KEY_ROLE, "bob", .terms = {true, ROLE_READER, .until = end}}));
    assert_int_equal(record_standing(&record, "4").role, ROLE_READER);
    assert_int_equal(record_standing(&record, "4").end, end);
    assert_true(opens(last));
    assert_ok(try_change(alice, (struct key_change){KEY_REMOVE, .name = "bob"}));
    assert_int_equal(record.slot_count, 2);
    assert_false(opens(last));
}

static void a_lapsed_member_loses_the_key_until_an_admin_extends_them(void **state)
{
    const uint64_t end = time(NULL) + 60;
    const struct credential *bob = try_add(alice, KEY_ADD, "bob", (struct terms){.until = end});

    (void)state;
    tend_at(end);
    assert_int_equal(record.summary.epoch, 2);
    assert_false(opens(bob));
    assert_said("has ended");
    assert_ok(try_change(alice, (struct key_change){KEY_ROLE, "bob", .terms.until = NO_END}));
    assert_true(opens(bob));
}

static void a_guest_is_no_peer_until_an_admin_vouches(void **state)
{
    (void)state;
    add_host(add_host(alice, "bob"), "job");
    for (size_t vouched = 0; vouched < 2; vouched++) {
        assert_ok(
            try_change(alice, (struct key_change){vouched ? KEY_ROLE : KEY_TEND, .name = "job"}));
        AUTO(keyring_free) struct keyring *keyring = ring_for(alice);
        AUTO_FREE struct peer *peers = NULL;
        size_t count;

        assert_ok(keyring_peers(keyring, &peers, &count));
        assert_int_equal(count, 3 + vouched);
    }
}

static void take_roles_out(void)
{
    AUTO(keyring_free) struct keyring *keyring = ring_for(alice);
    SCOPED(draft_clear) struct draft draft = {0};
    AUTO_FREE uint8_t *bytes = NULL;
    size_t size;

    assert_ok(draft_open(keyring->access, &draft));
    draft.record.has_roles = false;
    assert_ok(signing_write(&draft.record, draft.admin_key, &bytes, &size));
    publish(span_of(bytes, size));
}

static void only_a_slots_holder_claims_an_heir_in_a_record_without_roles(void **state)
{
    AUTO_CREDENTIAL struct credential first = passphrase_of("the first");
    AUTO_CREDENTIAL struct credential second = passphrase_of("the second");

    (void)state;
    take_roles_out();
    assert_ok(try_change(alice, (struct key_change){KEY_ADD, "bob", "bob", .credential = &first}));
    assert_ok(try_change(&first, (struct key_change){KEY_ROTATE, .credential = &second}));
    AUTO_SECRET struct secret *claimed = secret_copy(stored);

    latest[stored.size - 1] ^= 1;
    assert_ok(try_change(alice, (struct key_change){.kind = KEY_TEND}));
    assert_int_equal(record.summary.epoch, 1);
    publish(secret_span(claimed));
    assert_ok(try_change(alice, (struct key_change){.kind = KEY_TEND}));
    assert_true(record.summary.epoch == 2 && !record.has_roles && opens(&second));
}

#define WITH_VOLUME(test) cmocka_unit_test_setup_teardown(test, make_volume, free_volume)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_VOLUME(an_unused_invitation_lapses_after_a_week),
        WITH_VOLUME(a_guest_with_more_than_their_host_spoils_the_record),
        WITH_VOLUME(every_byte_of_an_amendment_is_checked),
        WITH_VOLUME(amendments_lift_no_old_record_above_a_new_one),
        WITH_VOLUME(a_chain_has_a_limit_and_follows_its_first_host),
        WITH_VOLUME(a_lapsed_member_loses_the_key_until_an_admin_extends_them),
        WITH_VOLUME(a_guest_is_no_peer_until_an_admin_vouches),
        WITH_VOLUME(only_a_slots_holder_claims_an_heir_in_a_record_without_roles),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
