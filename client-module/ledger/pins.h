/*
 * The seals that this machine has seen of each file. No admin is trusted with seals, so only
 * ledger_walk_accept gives a pin up. These give -EIO if the ledger cannot be read.
 */
#pragma once

#include "client-module/ledger/ledger.h"
#include "format/seal_marks.h"

struct seal_pin {
    uint8_t slot[PUBLIC_KEY_BYTES]; /* that saw them, and so is told of every later declaration */
    uint32_t epoch;                 /* in which it did */
    struct seal_marks marks;
};

/* Gives no marks for a file that has no pin. */
MUST_CHECK int ledger_recall_pin(struct ledger *ledger, const uint8_t id[OBJECT_ID_BYTES],
                                 struct seal_pin *out);
/*
 * Keeps it, unless the ledger has a later one. A ledger that cannot be written is trouble, and
 * keeps its pins in memory until that is full too.
 */
MUST_CHECK int ledger_pin(struct ledger *ledger, const uint8_t id[OBJECT_ID_BYTES],
                          const struct seal_pin *pin);
