/*
 * What this machine has yet to publish. It is in the ledger from the moment that a write is, so
 * whichever process comes next can publish what a killed one has left. These block on the disk.
 */
#pragma once

#include "client-module/ledger/ledger.h"

struct unpublished {
    struct ledger_entry *entries; /* in the order of their ids, each once */
    size_t count;
    size_t capacity;
    bool has_more;
    /* An earlier publication may have had some of them, without that being noted. */
    bool is_in_doubt;
};

void unpublished_clear(struct unpublished *list);

/* False only if this handle has noted nothing since it last found none. Never blocks. */
bool ledger_may_have_unpublished(struct ledger *ledger);
/* They stay in the ledger. *out starts zeroed. */
MUST_CHECK int ledger_list_unpublished(struct ledger *ledger, struct unpublished *out,
                                       struct fault *fault);
/*
 * The published ledger has had these, or later states, since this machine's publication at that
 * position. Those that the caller has flagged LEDGER_UNSETTLED stay so.
 */
MUST_CHECK int ledger_note_published(struct ledger *ledger, const struct unpublished *list,
                                     uint64_t position, struct fault *fault);
/* Counts all that the ledger knows as unpublished, whoever wrote it. */
MUST_CHECK int ledger_offer_all(struct ledger *ledger, struct fault *fault);
