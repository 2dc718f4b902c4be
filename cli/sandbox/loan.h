/*
 * A temporary snapshot that lasts as long as this command. Another process takes, renews and
 * deletes it, so it goes however the command ends, and no wait for the server holds up a signal.
 */
#pragma once

#include "cli/snapshot/mounted.h"

struct loan {
    struct snapshot_order order;
    int socket; /* to that process, which deletes the snapshot when this end closes */
};

#define LOAN_NONE                                                                                  \
    {                                                                                              \
        .socket = -1                                                                               \
    }

MUST_CHECK int loan_begin(const struct mounted *mounted, struct loan *loan, struct fault *fault);
/* Waits a while for the deletion, and warns if it is not done. */
void loan_end(struct loan *loan);
