/*
 * The keys of a file's sealed ranges, as its extensions hold them (docs/reference/format.md).
 * Anyone who may write the header can change this list. Only a wrap that opens shows that a key is
 * its owner's.
 */
#pragma once

#include "format/layout.h"
#include "keymgmt/peers.h"
#include "object/verdict.h"

enum {
    SEALED_READERS_MAX = 64,
    SEALED_REPLACES_MAX = 255,
    SEALED_WRAPS_MAX = 1024,
    SEALED_WRAP_BYTES = PUBLIC_KEY_BYTES + WRAPPED_KEY_BYTES,
};

enum sealed_state {
    SEALED_DONE = 1,
    SEALED_CONVERTING, /* new blocks use it, and older ones may not */
    SEALED_FORMER,     /* only for reading the blocks that have not been converted */
};

/* The spans borrow from the list. */
struct sealed_key {
    uint64_t first;
    uint64_t end;   /* BLOCKS_MAX if the range has none */
    uint8_t number; /* as leaf entries name it; zero while a range is being unsealed */
    uint8_t state;

    /* What the wraps authenticate, together with the number and the object's id. */
    struct span statement;
    uint64_t made_first; /* the blocks that the key was made for */
    uint64_t made_end;
    uint64_t id;          /* random, so that no two keys have one statement */
    struct span replaces; /* digests of the statements of the keys that it takes over from */
    char owner[256];
    char heir[256]; /* to whom the range is on offer, or empty */
    uint8_t reader_count;
    struct span readers; /* name fields */

    const uint8_t *author; /* the public key of the slot that made the wraps */
    struct span wraps;
};

/* One extension's value. VERDICT_DAMAGED for damage. */
MUST_CHECK int sealed_decode(struct span value, struct sealed_key *out);
void sealed_encode(struct writer *out, const struct sealed_key *key);
/* Writes the statement from the fields that follow it in the key. */
void sealed_encode_statement(struct writer *out, const struct sealed_key *key);

/* Returns 1 with the next key in a list of extensions, or 0 at its end. */
MUST_CHECK int sealed_next(struct reader *list, struct sealed_key *out);
/* Changes whenever the list's keys do. */
MUST_CHECK int sealed_digest(struct span list, uint8_t out[DIGEST_BYTES]);

bool sealed_has_reader(const struct sealed_key *key, const char *principal);
/* As its owner, its heir or a reader. */
bool sealed_has_party(const struct sealed_key *key, const char *principal);

/* The slot with this public key. VERDICT_DAMAGED unless an admin has said whose it is. */
MUST_CHECK int sealed_find_author(const struct keyring *keyring, const uint8_t *public_key,
                                  struct peer *out);
/* Whether it is wrapped to the slot that opened the ring. */
bool sealed_is_mine(const struct keyring *keyring, const struct sealed_key *key);
/* VERDICT_SEALED unless it is; VERDICT_DAMAGED unless one of its owner's slots made the wrap. */
MUST_CHECK int sealed_unwrap(const struct keyring *keyring, const uint8_t *object_id,
                             const struct sealed_key *key, struct secret **out);
/*
 * Wraps the secret to every slot of the key's parties, and appends the key to a list of extensions.
 * -E2BIG if they have over SEALED_WRAPS_MAX slots.
 */
MUST_CHECK int sealed_put_wrapped(const struct keyring *keyring, const uint8_t *object_id,
                                  struct sealed_key key, const struct secret *secret,
                                  struct writer *out);

/*
 * Returns 1 with the key for new data in this block, or 0 if it is not sealed. The answer holds up
 * to *end. VERDICT_DAMAGED if that key may not take over from the others that cover the block.
 */
MUST_CHECK int sealed_for_writing(struct span list, uint64_t block, struct sealed_key *out,
                                  uint64_t *end);
