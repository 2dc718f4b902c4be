#include "object/ciphers.h"

#include "object/sealed.h"

#include <assert.h>
#include <string.h>

void block_choice_clear(struct block_choice *choice)
{
    block_cipher_free(choice->cipher);
    *choice = (struct block_choice){0};
}

static int cipher_of(const struct keyring *keyring, const uint8_t *object_id,
                     const struct header_key *key, const struct secret *range_key,
                     struct entry_key named, struct block_cipher **out)
{
    const struct volume_facts facts = keyring_facts(keyring);
    AUTO_SECRET struct secret *data_key = NULL;

    if (!key || key->index >> ENTRY_INDEX_BITS)
        return VERDICT_DAMAGED;
    TRY(keyring_data_key(keyring, (struct wrapping){key->epoch, key->is_bound ? object_id : NULL},
                         key->wrapped, named.step, &data_key));
    return block_cipher_for(facts.suite, facts.volume_id, data_key, range_key, named, out);
}

int data_key_cipher(const struct keyring *keyring, const uint8_t *object_id,
                    const struct header_key *key, uint8_t step, struct block_cipher **out)
{
    return cipher_of(keyring, object_id, key, NULL, (struct entry_key){key->index, step, 0}, out);
}

static bool serves(const struct block_choice *choice, uint64_t block)
{
    return choice->cipher && choice->first <= block && block < choice->end;
}

static int find_range(struct span list, uint64_t block, uint8_t number, struct sealed_key *out)
{
    struct reader in = reader_of(list);

    while (sealed_next(&in, out) > 0)
        if (out->number == number && out->first <= block && block < out->end)
            return 0;
    return VERDICT_DAMAGED;
}

int version_cipher(const struct keyring *keyring, const struct version *version, struct span list,
                   uint64_t block, const uint8_t entry[ENTRY_BYTES], struct block_choice *choice)
{
    const struct entry_key named = entry_key_of(entry);

    if (serves(choice, block) && memcmp(&named, &choice->named, sizeof named) == 0)
        return 0;
    AUTO_SECRET struct secret *range_key = NULL;
    struct sealed_key range = {.end = BLOCKS_MAX};
    struct header header;

    block_choice_clear(choice);
    if (named.range) {
        TRY(version->has_sealed_ranges ? find_range(list, block, named.range, &range)
                                       : VERDICT_DAMAGED);
        TRY(sealed_unwrap(keyring, version->object_id, &range, &range_key));
    }
    *choice = (struct block_choice){NULL, named, range.first, range.end};
    version_header(version, &header);
    const struct header_key *key = header_find_key(&header, named.index);

    /* Whoever sealed the header may not have known that epoch's key. */
    if (key && key->epoch + named.step > header.epoch)
        return VERDICT_DAMAGED;
    return cipher_of(keyring, version->object_id, key, range_key, named, &choice->cipher);
}

int header_cipher(const struct keyring *keyring, const struct header *header, struct span list,
                  uint64_t block, struct block_choice *choice)
{
    const struct header_key *key = &header->keys[header->key_count - 1];
    AUTO_SECRET struct secret *range_key = NULL;
    struct sealed_key range;
    int sealed = 0;

    if (serves(choice, block))
        return 0;
    assert(header->epoch - key->epoch <= ENTRY_STEP_MAX);
    block_choice_clear(choice);
    *choice = (struct block_choice){.named = {key->index, header->epoch - key->epoch, 0},
                                    .end = BLOCKS_MAX};
    if (header->has_sealed_ranges) {
        choice->first = block;
        sealed = sealed_for_writing(list, block, &range, &choice->end);
        TRY(sealed);
    }
    if (sealed) {
        /* Even the order to unseal a range counts only if its wrap opens. */
        TRY(sealed_unwrap(keyring, header->object_id, &range, &range_key));
        choice->named.range = range.number;
    }
    return cipher_of(keyring, header->object_id, key, choice->named.range ? range_key : NULL,
                     choice->named, &choice->cipher);
}
