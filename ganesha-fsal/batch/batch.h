/*
 * A batch (docs/reference/batches.md) is collected by collect.c, and then locked and judged by
 * commit.c and carried out by apply.c.
 */
#pragma once

#include "format/batch.h"
#include "ganesha-fsal/journal/numbers.h"
#include "ganesha-fsal/snapshot/history.h"
#include "ganesha-fsal/transaction/create.h"

struct batch_item {
    struct staged staged;  /* its body is NULL until a new object has been made */
    struct handle *object; /* a reference: the file or directory, or NULL likewise */
    bool is_new;
    bool is_directory;
    struct below_file file;
    struct wire_handle hints[2];
};

struct batch {
    struct members *volume;
    struct writer manifest_bytes; /* these two grow as pieces come */
    struct writer body;
    bool is_committed; /* whatever the result was */
    bool is_applied;
    bool is_repeat;     /* an earlier request has applied it */
    unsigned next_made; /* the first item that KEY_MADE has not given */

    struct manifest *manifest;
    struct batch_item *items; /* one for each of the manifest's objects */
    struct edit *edits;
    struct number_claim claim;
    struct usage_pass usage;
    struct history_pass history;
};

/* These act on the current request's batch. The first begins it. */
MUST_CHECK int batch_add_manifest(struct handle *target, struct span piece);
MUST_CHECK int batch_add_body(uint64_t offset, struct span data);
MUST_CHECK int batch_commit(void);
/* Writes the next value of KEY_MADE. */
MUST_CHECK int batch_write_made(struct writer *out);
void batch_free(struct batch *batch);

/* For commit.c: the current request's, decoded, with no handle found yet. */
MUST_CHECK int batch_decode(struct batch **out);
/* Finds the item's object, if it is one that exists. Hold no lock. */
MUST_CHECK int batch_find(struct batch *batch, unsigned index);
/* For a batch that was applied before: finds what it made, as far as that is still there. */
void batch_find_made(struct batch *batch);
/* Everything is locked and checked. It is durable on return. */
MUST_CHECK int batch_apply(struct batch *batch);
