/* How far this machine has read the volume's published ledger. These block on the local disk. */
#pragma once

#include "client-module/ledger/ledger.h"
#include "keymgmt/era.h"

struct ledger_mark {
    uint64_t machine; /* the id under which this ledger publishes */
    struct ledger_head head;
    uint64_t shown_position; /* of the machine's latest publication, as an index has shown it */
    uint64_t noted_position; /* of the latest whose entries have been noted as published */
    bool has_pins;           /* or else nobody need look for one */
};

MUST_CHECK int ledger_recall_mark(struct ledger *ledger, struct ledger_mark *out,
                                  struct fault *fault);
/*
 * Moves the mark on to an authentic index that has come from the head which was recalled before it
 * was asked for. VERDICT_LEDGER_FORKED if it has not come from one that was noted meanwhile.
 */
MUST_CHECK int ledger_note_index(struct ledger *ledger, const struct published_index *index);

/* The start of the era that it has entered last. */
MUST_CHECK int ledger_recall_era(struct ledger *ledger, uint64_t *start, struct fault *fault);
/*
 * For an era that the server's record has come from. If it is new to this machine and an admin whom
 * the ledger trusts has started it, gives up what it voids. Returns 1 unless the era is new and
 * cannot be trusted, while the ledger has read an earlier one.
 */
MUST_CHECK int ledger_enter_era(struct ledger *ledger, const struct era *era, struct span record,
                                struct fault *fault);
/* After a restore has been accepted here: goes on as a machine that has never read or published. */
MUST_CHECK int ledger_forget_mark(struct ledger *ledger, uint64_t era_start, struct fault *fault);
