/*
 * Amendments to a record in which bob may invite, with every signature taken for good.
 * Input: the amendments. The protected keys that follow them are empty.
 */
#include "fuzz/fuzz.h"
#include "fuzz/keys.h"
#include "keymgmt/amendment.h"
#include "keymgmt/curve.h"
#include "keymgmt/primitive.h"
#include "keymgmt/revision.h"
#include "keymgmt/roles.h"

#include <string.h>
#include <time.h>

enum {
    ADMINS_SLOTS = 3, /* alice's, the recovery key's and bob's */
    BOB = 2,
};

static struct credential bob = {.kind = CREDENTIAL_IDENTITIES};
static struct credential recovery_key = {.kind = CREDENTIAL_RECOVERY_KEY};
static uint8_t signed_bytes[4096];
static struct span signed_record;
static struct record base;

/* It has a protected key for each slot, so the amendments are read once to count those. */
static int assemble(struct span amendments, struct span *out)
{
    SCOPED(record_clear) struct record counted = {0};
    struct reader in = reader_of(amendments);

    REQUIRE(record_decode(signed_record, &counted) == 0);
    while (in.rest.size)
        TRY(amendment_take(&in, &counted));
    struct writer whole =
        scratch_writer(signed_record.size + amendments.size + 4 * counted.slot_count);

    writer_copy(&whole, base.fixed.data, base.fixed.size);
    writer_copy(&whole, amendments.data, amendments.size);
    record_encode_unsigned(&counted, &whole);
    *out = writer_span(&whole);
    return 0;
}

static void check_guests(const struct record *record)
{
    const struct record_slot *first_host = &record->slots[BOB];

    for (size_t i = 0; i < record->slot_count; i++) {
        const struct record_slot *slot = &record->slots[i];
        const struct record_slot *limit = &base.slots[i < ADMINS_SLOTS ? i : BOB];

        REQUIRE(slot->role <= limit->role && slot->role != ROLE_MIRROR &&
                slot->admin <= limit->admin);
        REQUIRE(slot_end(slot) <= slot_end(limit));
        REQUIRE(i < ADMINS_SLOTS ||
                (slot_is_guest_of(record, slot, first_host) && slot_is_unvouched(slot) &&
                 record_slot_of(record, slot->principal) == slot));
    }
}

static struct span revised(struct span stored, const struct credential *by,
                           struct key_change change)
{
    SCOPED(revision_clear) struct revision next = {0};
    AUTO(keyring_free) struct keyring *keyring = NULL;
    struct fault fault;

    REQUIRE(keyring_unlock(stored, NULL, by, &keyring, &fault) == 0);
    REQUIRE(revision_make(keyring, &change, &next, &fault) == 0);
    return scratch_copy(span_of(next.record, next.size));
}

int fuzz_one(struct span input)
{
    SCOPED(record_clear) struct record record = {0};
    SCOPED(record_clear) struct record after = {0};
    struct span stored;

    TRY(assemble(input, &stored));
    REQUIRE(record_decode(stored, &record) == 0 && record_descends(&record, &base.summary));
    check_guests(&record);
    /* Nothing that bob and his guests sign keeps an admin from ending them all. */
    stored = revised(stored, &recovery_key, (struct key_change){KEY_REMOVE, .name = "bob"});
    REQUIRE(record_decode(stored, &after) == 0 && after.slot_count == ADMINS_SLOTS - 1);
    REQUIRE(record_descends(&after, &record.summary));
    return 0;
}

static struct key_change invitation_for(const char *name, struct credential *key,
                                        uint8_t *public_key)
{
    *key = (struct credential){CREDENTIAL_IDENTITIES, .keys = secret_random(KEY_BYTES)};
    REQUIRE(x25519_public(key->keys, public_key) == 0);
    return (struct key_change){
        KEY_INVITE, name, name, {.may_invite = CHOICE_YES}, .public_key = public_key};
}

static void seed_amendments(struct span stored)
{
    SCOPED(record_clear) struct record record = {0};
    struct writer input = scratch_writer(stored.size);

    REQUIRE(record_decode(stored, &record) == 0);
    writer_copy(&input, stored.data + base.fixed.size, record.fixed.size - base.fixed.size);
    seed(&input);
}

void fuzz_prepare(void)
{
    struct span stored = span_of(fuzz_volume()->record, fuzz_volume()->record_size);
    AUTO_CREDENTIAL struct credential one_time = {0};
    AUTO_CREDENTIAL struct credential carol = {CREDENTIAL_IDENTITIES,
                                               .keys = secret_random(KEY_BYTES)};
    AUTO_CREDENTIAL struct credential dave = {0};
    uint8_t public_key[PUBLIC_KEY_BYTES];
    struct key_change first = invitation_for("bob", &bob, public_key);

    recovery_key.keys = fuzz_volume()->recovery_key;
    first.kind = KEY_ADD;
    first.terms.until = time(NULL) + 3600;
    stored = revised(stored, &recovery_key, first);
    signed_record = span_of(memcpy(signed_bytes, stored.data, stored.size), stored.size);
    REQUIRE(record_decode(signed_record, &base) == 0);
    stored = revised(stored, &bob, invitation_for("carol", &one_time, public_key));
    seed_amendments(stored);
    stored = revised(stored, &one_time, (struct key_change){KEY_JOIN, .credential = &carol});
    stored = revised(stored, &carol, invitation_for("dave", &dave, public_key));
    seed_amendments(revised(stored, &bob, (struct key_change){KEY_REMOVE, .name = "dave"}));
}
