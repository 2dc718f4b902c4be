#include "fuzz/keys.h"

#include "fuzz/fuzz.h"
#include "keymgmt/stretch.h"

#include <argon2.h>
#include <string.h>

/* Stands in for the library's. A server must not be able to choose a cost beyond the caps. */
int argon2id_ctx(argon2_context *context)
{
    REQUIRE(context->m_cost <= STRETCH_MEMORY_KIB_MAX && context->t_cost <= STRETCH_PASSES_MAX &&
            context->lanes <= STRETCH_LANES_MAX);
    memset(context->out, 0, context->outlen);
    for (size_t i = 0; i < context->pwdlen; i++)
        context->out[i % context->outlen] ^= context->pwd[i] ^ context->salt[i % context->saltlen];
    return ARGON2_OK;
}

const struct credential *fuzz_passphrase(void)
{
    static struct credential passphrase = {.kind = CREDENTIAL_PASSPHRASE};
    struct fault fault;

    if (!passphrase.text) {
        REQUIRE(secret_init(&fault) == 0);
        passphrase.text = secret_copy(span_of_text("a passphrase for the fuzzer"));
    }
    return &passphrase;
}

const struct new_volume *fuzz_volume(void)
{
    static struct new_volume made;
    struct fault fault;

    if (!made.keyring)
        REQUIRE(keyring_create(SUITE_AES256, 0, FUZZ_PRINCIPAL, fuzz_passphrase(), &made, &fault) ==
                0);
    return &made;
}

struct header fuzz_header(void)
{
    const struct volume_facts facts = keyring_facts(fuzz_volume()->keyring);
    struct header header = {
        .suite = facts.suite,
        .epoch = facts.epoch,
        .principal = FUZZ_PRINCIPAL,
        .generation = 1,
        .key_count = 1,
        .keys = {{.epoch = facts.epoch}},
        .writer_count = 1,
        .writers = {{1, 1}},
    };

    memcpy(header.volume_id, facts.volume_id, VOLUME_ID_BYTES);
    return header;
}
