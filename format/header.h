/* The clear part of an object's header, which needs no key. It authenticates nothing by itself. */
#pragma once

#include "common/buffer.h"
#include "format/layout.h"
#include "format/seal_marks.h"

enum {
    HEADER_VERSION = 1,
    HEADER_BYTES_MAX = 3584, /* ext4 keeps about 4,000 bytes of xattrs for an inode */
    HEADER_KEYS_MAX = 39,
    HEADER_WRITERS_MAX = 8,
    SPILL_BYTES_MAX = 256 * 1024,
};

struct header_key {
    uint8_t index; /* as named by leaf entries */
    bool is_bound; /* to the object's id; the first release's keys are not */
    uint32_t epoch;
    uint64_t uses; /* blocks ever stored under this key */
    uint64_t live; /* at least the number of blocks that use it now */
    uint8_t wrapped[WRAPPED_KEY_BYTES];
};

/* An id below this is of a mount that keeps no ledger, and so will never look for its writes. */
#define WRITER_WITH_LEDGER_MIN (UINT64_C(1) << 48)

struct header_writer {
    uint64_t id;         /* random, one for each mount */
    uint64_t generation; /* the last that it wrote */
};

/* The highest generations that have left a list of writers, of those that keep a ledger. */
struct horizons {
    uint64_t any;
    uint64_t unsettled;
};

/* One edition of a volume's published ledger (published.h). All zeros for none. */
struct ledger_head {
    uint64_t position;
    uint64_t machine; /* that published it */
    uint16_t epoch;
};

struct header {
    bool has_sealed_ranges;
    bool has_compressed_runs; /* or has had, since it was last empty or expanded */
    /* Or else nothing is settled, there is no head, horizons are inferred, and no key is bound. */
    bool has_lineage;
    uint8_t suite;
    uint32_t epoch;
    uint8_t volume_id[VOLUME_ID_BYTES];
    uint8_t object_id[OBJECT_ID_BYTES];
    char principal[256];
    uint64_t generation;
    uint64_t blocks;
    uint32_t spill_bytes;
    uint8_t spill_digest[DIGEST_BYTES];
    uint8_t key_count; /* the last key is the one for new blocks */
    struct header_key keys[HEADER_KEYS_MAX];
    uint8_t writer_count; /* the latest first; writers[0] wrote this header */
    struct header_writer writers[HEADER_WRITERS_MAX];
    uint8_t settled; /* a bit for each of those who has published that very generation */
    struct horizons horizons;
    struct ledger_head head; /* the latest that a writer had read */
    struct seal_marks seals;
    uint8_t top[TOP_ENTRIES][ENTRY_BYTES]; /* zero past layout_top_count(blocks) */
};

void ledger_head_encode(struct writer *out, struct ledger_head head);
MUST_CHECK int ledger_head_decode(struct reader *in, struct ledger_head *out);

/* Of a list from which the oldest writer always went first. */
struct horizons horizons_inferred(const struct header_writer *writers, unsigned count);

/*
 * Splits a stored header into its clear part and the sealed bytes that follow it.
 * -EPROTONOSUPPORT for a later version, feature or block size; -EBADMSG for damage.
 */
MUST_CHECK int header_decode(struct span stored, struct header *out, struct span *sealed);
void header_encode(struct writer *out, const struct header *header);

/* Whether both are one key, however much each has been used. */
bool header_same_key(const struct header_key *a, const struct header_key *b);
/* Whether both describe the same blocks under the same keys, and the same spill. */
bool header_same_body(const struct header *a, const struct header *b);
/* HEADER_KEYS_MAX, less those whose room the marks of its seals take. */
unsigned header_keys_max(const struct header *header);
/* The first with that index, or NULL. */
const struct header_key *header_find_key(const struct header *header, unsigned index);
/* The oldest epoch whose key is needed to read the object. Its spill's is never older. */
uint32_t header_oldest_epoch(const struct header *header);
