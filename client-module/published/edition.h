/*
 * One authentic index of a published ledger, and its segments. It never fetches, and judges no
 * freshness. Thread-safe once it has been handed to other threads, since it no longer changes.
 */
#pragma once

#include "client-module/published/segment.h"
#include "keymgmt/era.h"
#include "keymgmt/keyring.h"

struct edition {
    _Atomic unsigned references;
    uint8_t *stored;
    size_t size;
    uint8_t digest[DIGEST_BYTES]; /* of that; zeros for a volume that has no index */
    struct era era;
    struct segment **segments; /* in the index's order; NULL for each that is still to come */
    bool is_whole;
    struct published_index index;
};

/*
 * Parses an index, and checks its era's signatures. With NULL data it gives the edition of a volume
 * that has none. VERDICT_DAMAGED or VERDICT_NEWER_FORMAT. It is not authentic yet.
 */
MUST_CHECK int edition_parse(struct span stored, struct edition **out);
/*
 * VERDICT_DAMAGED unless a key holder has published it. VERDICT_ROLLBACK or VERDICT_FORK if the
 * ring's record has not come from the one that they held.
 */
MUST_CHECK int edition_authenticate(const struct edition *edition, const struct keyring *keyring);
/*
 * Whether it can have come from the head that a record names, which was at hand before it was asked
 * for. Gives what freshness_judge_head does.
 */
MUST_CHECK int edition_judge_record(const struct edition *edition,
                                    const struct record_summary *record);
struct edition *edition_hold(struct edition *edition);
void edition_release(struct edition *edition);
DEFINE_AUTO(struct edition, edition_release)

/* Takes the segments that another edition has too. */
void edition_share(struct edition *edition, const struct edition *other);
/* Once it has all its segments. VERDICT_DAMAGED if a run is out of order. */
MUST_CHECK int edition_complete(struct edition *edition);

/* For a whole edition. Gives generation zero if nothing is published of the object. */
MUST_CHECK int edition_find(const struct edition *edition, const uint8_t id[OBJECT_ID_BYTES],
                            struct published_entry *out);
