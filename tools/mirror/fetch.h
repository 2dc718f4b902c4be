/* Stages the objects that differ from the copy's. Thread-safe. */
#pragma once

#include "tools/mirror/work.h"

enum {
    FETCHES_MAX = 16
};

struct fetch {
    struct spot spot;
    struct listed listed; /* with the key that the index has for it */
    bool needs_body;      /* or else only its handle */

    bool is_known; /* to the copy, in the state below */
    uint8_t known_digest[LISTED_DIGEST_BYTES];
    uint64_t known_generation;

    struct nfs_fh fh;
    bool is_done; /* false if there is a finding, or it is denied */
};

/*
 * For up to FETCHES_MAX in one directory, or for the root, with NULL. Small ones that are new take
 * one round trip in all.
 */
MUST_CHECK int fetch_objects(struct work *work, const struct nfs_fh *directory,
                             struct fetch *fetches, size_t count);
/* Has an object left out of the copy. */
MUST_CHECK int fetch_note_denial(struct work *work, const struct fetch *fetch);

/* Whatever a client does with ids, a directory never has a file's key. */
struct object_key fetch_key_of(const struct listed *listed);
