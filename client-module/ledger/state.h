/* What the ledger's own files share. */
#pragma once

#include "client-module/ledger/ledger.h"
#include "client-module/ledger/tables.h"

#include <limits.h>

struct ledger {
    uint8_t volume_id[VOLUME_ID_BYTES]; /* constant */
    char folder[PATH_MAX];              /* constant */
    int recent;                         /* constant */

    pthread_mutex_t lock; /* taken before RECENT_ACCESS; guards the next four */
    struct tables *tables;
    bool walking;
    bool stalled;          /* the last wait for RECENT_ACCESS ran out */
    int64_t next_flush_ns; /* after one has failed */

    pthread_mutex_t trouble_lock; /* never held across I/O */
    struct fault trouble;
};

typedef int ledger_work(struct ledger *ledger, void *argument);

/* Runs the work under the ledger's lock. */
MUST_CHECK int ledger_with_lock(struct ledger *ledger, ledger_work *work, void *argument);
/* Under that lock, moves the recent entries to the tables and runs the work, as one transaction. */
MUST_CHECK int ledger_transact(struct ledger *ledger, ledger_work *work, void *argument);

/* Puts a failure of those into words. Passes on success, and what FAIL has already explained. */
MUST_CHECK int ledger_explain(const char *folder, int result, struct fault *fault);
/* The folder of a volume's ledger, which need not exist. */
MUST_CHECK int ledger_locate(const uint8_t volume_id[VOLUME_ID_BYTES], char out[PATH_MAX]);
