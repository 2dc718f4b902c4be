/*
 * Which cipher a block takes. `list` is the object's extensions, and matters only if it has sealed
 * ranges. VERDICT_SEALED means that the block is sealed to others, which is no damage.
 */
#pragma once

#include "object/version.h"

/* Starts zeroed, and serves one header. It keeps the last cipher, so it is cheap for each block. */
struct block_choice {
    struct block_cipher *cipher;
    struct entry_key named;
    uint64_t first; /* the blocks that it is good for */
    uint64_t end;
};

void block_choice_clear(struct block_choice *choice);

/* For reading the block that has this entry. */
MUST_CHECK int version_cipher(const struct keyring *keyring, const struct version *version,
                              struct span list, uint64_t block, const uint8_t entry[ENTRY_BYTES],
                              struct block_choice *choice);
/* For writing the block, under the header's last data key and its epoch. */
MUST_CHECK int header_cipher(const struct keyring *keyring, const struct header *header,
                             struct span list, uint64_t block, struct block_choice *choice);
/* For blocks outside sealed ranges. */
MUST_CHECK int data_key_cipher(const struct keyring *keyring, const uint8_t *object_id,
                               const struct header_key *key, uint8_t step,
                               struct block_cipher **out);
