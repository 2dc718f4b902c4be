/*
 * Numbers for lone changes (docs/reference/batches.md). The server refuses a number that it has
 * applied, and so tells a mount whose reply was lost what became of its update. Thread-safe.
 */
#pragma once

#include "client-module/nfs/call.h"
#include "format/batch.h"

struct volume;

/* Under the volume's lock. */
struct numbering {
    uint64_t last;
    uint64_t taken; /* a bit for each slot */
    pthread_cond_t freed;
};

/* Waits for a slot. Give it back with number_release, which also takes a number of zeros. */
struct update_number number_take(struct volume *volume);
void number_release(struct volume *volume, const struct update_number *number);
/* Adds the operations that must begin a transaction. */
void number_add(struct nfs_call *call, const struct nfs_fh *any,
                const struct update_number *number);

/* These two block. */
MUST_CHECK int numbers_ask(struct volume *volume, uint64_t mount_id, uint64_t out[NUMBER_SLOTS]);
/* Once nobody will ask about that mount again. A failure only leaves the server a row. */
void numbers_forget(struct volume *volume, uint64_t mount_id);
