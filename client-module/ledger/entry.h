/* What a ledger holds of one object, and how two states of an object are related. Pure. */
#pragma once

#include "format/header.h"

enum {
    LEDGER_ENTRY_BYTES_MAX = OBJECT_ID_BYTES + DIGEST_BYTES + 10 + 16 * HEADER_WRITERS_MAX
};

enum ledger_flag {
    LEDGER_GONE = 1,      /* deleted */
    LEDGER_HOMEGROWN = 2, /* every change to it was made through this ledger */
    LEDGER_MISSED = 4,    /* by the last walk of the whole volume */
    LEDGER_ABSENT = LEDGER_GONE | LEDGER_MISSED,
};

struct ledger_entry {
    uint8_t id[OBJECT_ID_BYTES];
    uint8_t digest[DIGEST_BYTES]; /* of the stored header */
    uint64_t generation;          /* zero if nothing is known */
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

void ledger_entry_encode(struct writer *out, const struct ledger_entry *entry);
MUST_CHECK int ledger_entry_decode(struct reader *in, struct ledger_entry *out);
