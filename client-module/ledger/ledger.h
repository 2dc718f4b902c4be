/*
 * This machine's memory of a volume: the newest state seen of each object, and of the record
 * (docs/reference/ledger.md). Processes share it, also across machines. Thread-safe, and blocks on
 * the disk. A function with no fault logs its failure, and ledger_trouble repeats it.
 */
#pragma once

#include "common/fault.h"
#include "object/freshness.h"

#define LEDGER_REMEDY "if it was restored from a backup on purpose, run 'rtnfs ledger accept'"

struct ledger;

/*
 * Makes the ledger if there is none. Never replaces one that is damaged. After this its folder is
 * reached only by descriptor, so a mount may cover it.
 */
MUST_CHECK int ledger_open(const uint8_t volume_id[VOLUME_ID_BYTES], struct ledger **out,
                           struct fault *fault);
void ledger_close(struct ledger *ledger);
DEFINE_AUTO(struct ledger, ledger_close)

const char *ledger_folder(const struct ledger *ledger);
/* Makes it if need be. Returns the descriptor, or -1. Call it before a mount can cover the path. */
int ledger_open_subfolder(const struct ledger *ledger, const char *name);
/* The failure that lasts, or FAULT_NONE. Never blocks. */
struct fault ledger_trouble(struct ledger *ledger);

/* Gives generation zero for an unknown object. -EIO if the ledger cannot be read. */
MUST_CHECK int ledger_recall(struct ledger *ledger, const uint8_t id[OBJECT_ID_BYTES],
                             struct ledger_entry *out);
/*
 * Keeps the state if it is newer than the one in *held, which is what the ledger had until now.
 * own_writer is the caller's id in headers. A state that is flagged LEDGER_OWN is to be published.
 * -EIO if the ledger cannot be read. One that cannot be written is trouble, and keeps its entries
 * in memory until that is full too.
 */
MUST_CHECK int ledger_note(struct ledger *ledger, const struct ledger_entry *seen,
                           uint64_t own_writer, struct ledger_entry *held);

/* A walk of the whole volume meets each object that is recalled or noted through this handle. */
MUST_CHECK int ledger_walk_begin(struct ledger *ledger, struct fault *fault);
/*
 * Only after a walk that reached everything. Takes the objects that it did not meet for deleted,
 * and counts them.
 */
MUST_CHECK int ledger_walk_end(struct ledger *ledger, uint64_t *forgotten, struct fault *fault);

/* Ends a walk, changes nothing, and counts the objects that it did not meet. */
MUST_CHECK int ledger_walk_unmet(struct ledger *ledger, uint64_t *out, struct fault *fault);

/* Fails if the ledger is open elsewhere, and then keeps others out until it is closed. */
MUST_CHECK int ledger_claim(struct ledger *ledger, struct fault *fault);
/* After ledger_claim and a walk: takes these states, and drops the objects that were not met, and
 * every pin. */
MUST_CHECK int ledger_walk_accept(struct ledger *ledger, const struct ledger_entry *entries,
                                  size_t count, struct fault *fault);
