/*
 * The volume record, with every signature taken for good, and the unlocking of its slots.
 * Input: whether to type the recovery key instead of the passphrase, and then the record.
 */
#include "keymgmt/record.h"
#include "fuzz/fuzz.h"
#include "fuzz/keys.h"

#include <openssl/evp.h>
#include <string.h>

SUBSTITUTE(int, EVP_DigestVerify, EVP_MD_CTX *context, const unsigned char *signature,
           size_t signature_size, const unsigned char *message, size_t size)
{
    (void)context;
    touch(span_of(signature, signature_size));
    touch(span_of(message, size));
    return 1;
}

static struct span encoded(const struct record *record, struct span original)
{
    struct writer out = scratch_writer(original.size + BLOCK_BYTES);

    record_encode_signed(record, &out);
    const bool has_signature = out.size + SIGNATURE_BYTES <= original.size;
    writer_copy(&out, has_signature ? original.data + out.size : scratch(SIGNATURE_BYTES),
                SIGNATURE_BYTES);
    record_encode_unsigned(record, &out);
    return writer_span(&out);
}

int fuzz_one(struct span input)
{
    SCOPED(record_clear) struct record record = {0};
    AUTO(keyring_free) struct keyring *keyring = NULL;
    struct reader in = reader_of(input);
    const struct secret *typed = take_u8(&in) ? fuzz_volume()->recovery_key : fuzz_passphrase();
    struct fault fault = {0};
    const bool decodes = record_decode(in.rest, &record) == 0;

    REQUIRE(!decodes || span_equal(encoded(&record, in.rest), in.rest));
    TRY(explained(keyring_unlock(in.rest, FUZZ_PRINCIPAL, typed, &keyring, &fault), &fault));
    /* Even one who can sign anything cannot have the secret open another volume. */
    REQUIRE(decodes);
    REQUIRE(memcmp(keyring_facts(keyring).volume_id,
                   keyring_facts(fuzz_volume()->keyring).volume_id, VOLUME_ID_BYTES) == 0);
    return 0;
}

void fuzz_prepare(void)
{
    const struct span first = span_of(fuzz_volume()->record, fuzz_volume()->record_size);

    seed_kind(false, first);
    seed_kind(true, first);
}
