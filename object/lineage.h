/*
 * A header's list of recent writers, by which a machine knows that a later state has come from its
 * own (docs/reference/ledger.md).
 *
 * A write is *settled* once its own writer has published it, since from then on the published
 * ledger defends it. Only such a write makes way in a full list, unless there is none.
 */
#pragma once

#include "format/header.h"

/* Who makes an update, and what they know as they do. */
struct author {
    uint64_t writer_id;
    struct ledger_head head; /* the latest that they have read */
    bool builds_on_settled;  /* that shows the state being changed, as published by its writer */
    bool is_barred;          /* from writing, since someone who was removed has the keys again */
};

/* Starts the next generation, with the author first among the writers. */
void lineage_extend(struct header *header, struct author author);
/* After that: goes on to at least this generation, from which no ledger takes any for a fork. */
void lineage_leap(struct header *header, uint64_t generation);
