/* One authenticated header: an object as it was at one generation. What it says never changes. */
#pragma once

#include "format/header.h"
#include "keymgmt/keyring.h"
#include "object/verdict.h"

#include <sys/stat.h>

/* The sealed part of a header. */
struct meta {
    /* Mode, owner, link count, device, size and times. A directory's size counts its entries. */
    struct stat stat;
    uint8_t name_key[WRAPPED_KEY_BYTES]; /* of a directory, wrapped under the header's epoch */
    struct span extensions;              /* empty if they are in the spill */
};

struct version {
    _Atomic unsigned references;
    uint8_t digest[DIGEST_BYTES]; /* of the stored header */
    struct span stored;
    struct meta meta;
    /* The clear fields that every read needs. version_header gives the rest. */
    uint8_t object_id[OBJECT_ID_BYTES];
    uint64_t generation;
    uint64_t blocks;
    uint64_t live_blocks;
    uint64_t reserved_blocks; /* and still holes */
    uint64_t writer_id;
    struct ledger_head head;
    uint32_t epoch;
    uint32_t oldest_epoch;
    uint32_t spill_bytes;
    bool has_sealed_ranges;
    bool has_compressed_runs;
    bool has_lineage;
    bool has_seal_marks;
    /* No check of its seals is outstanding. It starts true only for a version with no marks. */
    _Atomic bool seals_hold;
    const uint8_t *top;
    size_t footprint;
    uint8_t bytes[];
};

/* What belongs where a header was found. A field that is left zero asks for nothing. */
struct expected {
    const uint8_t *id;
    mode_t type;
    enum {
        STORED_ANYHOW,
        STORED_AS_FILE,
        STORED_AS_DIRECTORY
    } stored_as;
};

/*
 * The one way from a stored header to a version. It does not judge freshness (freshness.h).
 * A header of another volume is VERDICT_DAMAGED.
 */
MUST_CHECK int version_accept(const struct keyring *keyring, struct span stored,
                              struct expected expected, struct version **out);
bool version_is(const struct version *version, struct expected expected);
/* -EMSGSIZE if the extensions do not fit. */
MUST_CHECK int version_seal(const struct keyring *keyring, const struct header *header,
                            const struct meta *meta, struct version **out);

struct version *version_hold(struct version *version);
void version_release(struct version *version);
DEFINE_AUTO(struct version, version_release)

void version_header(const struct version *version, struct header *out);
bool version_equal(const struct version *a, const struct version *b);
/* Of a directory's name key. */
struct wrapping version_name_wrapping(const struct version *version);
/* Selects the key for what is sealed along with this header. */
struct seal_scope version_scope(const struct header *header);
