/* What the ledger's own files share. */
#pragma once

#include "client-module/ledger/mark.h"
#include "client-module/ledger/overflow.h"
#include "client-module/ledger/tables.h"

#include <limits.h>

struct ledger {
    uint8_t volume_id[VOLUME_ID_BYTES]; /* constant */
    char folder[PATH_MAX];              /* constant */
    int recent;                         /* constant */

    int mark; /* constant */
    _Atomic bool may_have_unpublished;

    pthread_mutex_t lock; /* taken before RECENT_ACCESS; guards the next six */
    struct tables *tables;
    struct overflow *overflow;
    struct unsaved_pin *unsaved_pins;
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

/* These need that lock. */
/* Moves the recent entries and the overflow to the tables, unless that has just failed. */
MUST_CHECK int ledger_flush(struct ledger *ledger);
/* Flags the state as LEDGER_UNSETTLED, if it is still the latest. */
MUST_CHECK int ledger_keep_unsettled(struct ledger *ledger, const struct ledger_entry *state);
/* Within a transaction. Once that is committed, the unsaved pins may be cleared. */
MUST_CHECK int pins_save(struct ledger *ledger);
void pins_clear_unsaved(struct ledger *ledger);
MUST_CHECK int mark_open(struct ledger *ledger);
MUST_CHECK int mark_read(struct ledger *ledger, struct ledger_mark *out);
MUST_CHECK int mark_write(struct ledger *ledger, const struct ledger_mark *mark);

/* Logs a failure, unless it is the one that lasts. Success ends the trouble. */
void ledger_set_trouble(struct ledger *ledger, int result);
/* Puts a failure of those into words. Passes on success, and what FAIL has already explained. */
MUST_CHECK int ledger_explain(const char *folder, int result, struct fault *fault);
/* The folder of a volume's ledger, which need not exist. */
MUST_CHECK int ledger_locate(const uint8_t volume_id[VOLUME_ID_BYTES], char out[PATH_MAX]);
