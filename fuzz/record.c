/*
 * The volume record, with every signature taken for good, and the unlocking of its slots.
 * Input: a byte that says how the record is opened, and then the record.
 */
#include "keymgmt/record.h"
#include "fuzz/fuzz.h"
#include "fuzz/keys.h"
#include "keymgmt/curve.h"
#include "keymgmt/peers.h"
#include "keymgmt/primitive.h"
#include "keymgmt/revision.h"

#include <string.h>

enum way {
    WAY_PASSPHRASE,
    WAY_RECOVERY_KEY,
    WAY_IDENTITY,
    WAY_UPDATE, /* by a ring that the volume's first record has opened */
    WAY_COUNT
};

static struct credential identity = {.kind = CREDENTIAL_IDENTITIES};
static struct credential recovery_key = {.kind = CREDENTIAL_RECOVERY_KEY};

static void check_encoding(const struct record *record, struct span stored)
{
    struct writer out = scratch_writer(stored.size);
    struct record_summary claimed;

    if (!record->amendment_count)
        record_encode_signed(record, &out);
    REQUIRE(out.size + SIGNATURE_BYTES <= record->fixed.size);
    writer_copy(&out, stored.data + out.size, record->fixed.size - out.size);
    record_encode_unsigned(record, &out);
    REQUIRE(span_equal(writer_span(&out), stored));
    REQUIRE(record_peek(stored, &claimed) == 0 &&
            claimed.serial + record->amendment_count == record->summary.serial);
}

static int open_record(enum way way, struct span stored, struct keyring **out)
{
    const struct new_volume *first = fuzz_volume();
    const struct credential *typed[WAY_COUNT] = {fuzz_passphrase(), &recovery_key, &identity,
                                                 &recovery_key};
    const struct span opened =
        way == WAY_UPDATE ? span_of(first->record, first->record_size) : stored;
    struct fault fault = {0};

    TRY(explained(keyring_unlock(opened, FUZZ_PRINCIPAL, typed[way], out, &fault), &fault));
    return way == WAY_UPDATE ? keyring_update(*out, stored) : 0;
}

static void use_ring(const struct keyring *keyring)
{
    SCOPED(revision_clear) struct revision next = {0};
    AUTO_FREE struct peer *peers = NULL;
    struct fault fault = {0};
    size_t count;

    REQUIRE(keyring_peers(keyring, &peers, &count) == 0);
    for (size_t i = 0; i < count; i++)
        (void)keyring_holds(keyring, peers[i].public_key);
    if (count)
        (void)!explained(
            revision_make(keyring, &(struct key_change){KEY_REMOVE, .name = peers[count - 1].name},
                          &next, &fault),
            &fault);
}

int fuzz_one(struct span input)
{
    SCOPED(record_clear) struct record record = {0};
    AUTO(keyring_free) struct keyring *keyring = NULL;
    struct reader in = reader_of(input);
    const enum way way = take_u8(&in) % WAY_COUNT;
    const int result = record_decode(in.rest, &record);
    struct fault fault = {0};

    TRY(explained(record_explain(result, &fault), &fault));
    check_encoding(&record, in.rest);
    TRY(open_record(way, in.rest, &keyring));
    /* Even one who can sign anything cannot have these keys pass for another volume's. */
    REQUIRE(memcmp(keyring_facts(keyring).volume_id,
                   keyring_facts(fuzz_volume()->keyring).volume_id, VOLUME_ID_BYTES) == 0);
    use_ring(keyring);
    return 0;
}

static struct span revised(struct span stored, struct key_change change)
{
    SCOPED(revision_clear) struct revision next = {0};
    AUTO(keyring_free) struct keyring *keyring = NULL;
    struct fault fault;

    REQUIRE(open_record(WAY_PASSPHRASE, stored, &keyring) == 0);
    REQUIRE(revision_make(keyring, &change, &next, &fault) == 0);
    return scratch_copy(span_of(next.record, next.size));
}

void fuzz_prepare(void)
{
    struct span stored = span_of(fuzz_volume()->record, fuzz_volume()->record_size);
    uint8_t public_key[PUBLIC_KEY_BYTES];

    identity.keys = secret_random(KEY_BYTES);
    recovery_key.keys = fuzz_volume()->recovery_key;
    recovery_key.text = secret_copy(span_of_text("what it would be as a passphrase"));
    REQUIRE(x25519_public(identity.keys, public_key) == 0);
    const struct span first = stored;
    stored =
        revised(stored, (struct key_change){KEY_ADD, "bob", "bob@REALM", .public_key = public_key});
    stored =
        revised(stored, (struct key_change){KEY_ADD, "eve", "eve@REALM", .terms.admin = CHOICE_YES,
                                            .credential = &recovery_key});
    stored = revised(stored, (struct key_change){KEY_REMOVE, .name = "eve"});
    stored = revised(stored, (struct key_change){KEY_ROTATE, .credential = fuzz_passphrase()});
    seed_kind(WAY_PASSPHRASE, first);
    for (enum way way = 0; way < WAY_COUNT; way++)
        seed_kind(way, stored);
}
