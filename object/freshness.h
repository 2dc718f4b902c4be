/* What a ledger holds of one object, and whether an authentic state is fresh enough beside it. */
#pragma once

#include "format/published.h"
#include "object/version.h"

enum {
    LEDGER_ENTRY_BYTES_MAX = OBJECT_ID_BYTES + DIGEST_BYTES + 28 + 16 * HEADER_WRITERS_MAX
};

enum ledger_flag {
    LEDGER_GONE = 1,      /* deleted */
    LEDGER_HOMEGROWN = 2, /* every change to it was made through this ledger */
    LEDGER_MISSED = 4,    /* by the last walk of the whole volume */
    LEDGER_ABSENT = LEDGER_GONE | LEDGER_MISSED,
    LEDGER_OWN = 8,          /* this very state was written through this ledger */
    LEDGER_UNPUBLISHED = 16, /* it has a change that this machine has yet to publish */
    LEDGER_UNSETTLED = 32,   /* it is own, and nobody can take it for settled (lineage.h) */
};

struct ledger_entry {
    uint8_t id[OBJECT_ID_BYTES];
    uint8_t digest[DIGEST_BYTES]; /* of the stored header */
    uint64_t generation;          /* zero if nothing is known */
    struct horizons horizons;
    uint16_t epoch; /* zero if the first release noted it */
    uint8_t flags;
    uint8_t writer_count;
    struct header_writer writers[HEADER_WRITERS_MAX];
};

enum ledger_order {
    LEDGER_SAME,
    LEDGER_NEWER,
    LEDGER_OLDER,
    LEDGER_FORKED, /* neither can have come from the other */
};

/* How `other` stands to `held`. */
enum ledger_order ledger_entry_compare(const struct ledger_entry *held,
                                       const struct ledger_entry *other);

struct ledger_entry freshness_entry(const struct version *version);
struct published_entry freshness_to_publish(const struct ledger_entry *entry, uint32_t author);
/* Sound, a rollback or a fork. */
enum verdict freshness_judge_published(const struct published_entry *published,
                                       const struct ledger_entry *seen);
/* Sound, VERDICT_LEDGER_BEHIND or VERDICT_LEDGER_FORKED: whether the index has come from the head.
 */
enum verdict freshness_judge_head(const struct published_index *index, struct ledger_head head);
/*
 * For a reply, against what was known when it was asked for. Something later that was learnt
 * meanwhile is no fault of the reply's. `digest` is that of the `known` generation, or NULL.
 */
enum verdict freshness_judge_reply(const struct version *version, uint64_t asked_generation,
                                   uint64_t known_generation, const uint8_t *digest);
/* These two give sound, a rollback or a fork. */
enum verdict freshness_of_order(enum ledger_order order);
enum verdict freshness_judge(const struct ledger_entry *held, const struct ledger_entry *seen);
/*
 * Whoever was removed can still seal under a retired epoch. So if the ring knew of that when the
 * header was asked for, only the very state that is held is sound. `held` may be NULL.
 */
enum verdict freshness_judge_epoch(const struct keyring *keyring, const struct version *version,
                                   const struct ledger_entry *held, int64_t asked_ns);
/*
 * Both judgments from a header's clear part, for a caller that has no key. So it may be forged
 * though this gives sound. VERDICT_DAMAGED if it is not of that object.
 */
MUST_CHECK int freshness_judge_unopened(struct span stored, const uint8_t id[OBJECT_ID_BYTES],
                                        uint32_t min_epoch, const struct ledger_entry *held);

void ledger_entry_encode(struct writer *out, const struct ledger_entry *entry);
MUST_CHECK int ledger_entry_decode(struct reader *in, struct ledger_entry *out);
