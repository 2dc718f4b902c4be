/*
 * The redo log of one export, with group commit and checkpoints (docs/reference/crashes.md).
 * Thread-safe, apart from opening and closing. Whoever waits for a record does the syncing, so it
 * has no thread.
 */
#pragma once

#include "common/fault.h"
#include "ganesha-fsal/below.h"
#include "ganesha-fsal/journal/disk.h"
#include "ganesha-fsal/journal/gate.h"
#include "ganesha-fsal/journal/numbers.h"
#include "ganesha-fsal/usage/accounts.h"

struct journal;

/* Makes the log if there is none, and finishes the transactions in it. Needs op_ctx's export. */
MUST_CHECK int journal_open(const char *folder, struct handle *root, struct journal **out,
                            struct fault *fault);
/* Leaves the log empty, unless a sync has failed. */
void journal_close(struct journal *journal);

/* That of op_ctx's export. */
struct journal *journal_current(void);
struct disk *journal_disk(struct journal *journal);
struct numbers *journal_numbers(struct journal *journal);
struct accounts *journal_accounts(struct journal *journal);
/* Whatever changes the export does so WITH_GATE. */
struct gate *journal_gate(struct journal *journal);
/* -EROFS once a sync has failed. */
MUST_CHECK int journal_check(struct journal *journal);

/* Starts zeroed, and must not move between journal_submit and the end of journal_await. */
struct journal_entry {
    /* The caller's: what must be durable for the record to count. */
    struct handle *bodies[REDO_OBJECTS_MAX];
    struct below_file *files[REDO_OBJECTS_MAX]; /* that they were written through, or NULL */
    unsigned body_count;
    bool inodes;

    /* The journal's. */
    struct iovec bytes;
    unsigned updates; /* how many it counts as: a batch, as one for each object */
    bool decided;
    int result;
    uint64_t salt;
    struct journal_entry *prev, *next;
};

/* Gives the record its place in the log's order. After a success, call journal_await. */
MUST_CHECK int journal_submit(struct journal *journal, struct journal_entry *entry,
                              const struct redo *redo);
/*
 * Waits until the record is durable; then call one of the next two. With -EIO it may be durable or
 * not, so all that it refers to must stay as it is.
 */
MUST_CHECK int journal_await(struct journal *journal, struct journal_entry *entry);
/* The transaction is applied, and a checkpoint may drop its record. */
void journal_applied(struct journal *journal);
/* The transaction was refused and undone. Waits until no crash can bring it back; or -EIO. */
MUST_CHECK int journal_revoke(struct journal *journal, const struct journal_entry *entry);

/* Makes the whole export durable and empties the log; or -EIO. */
MUST_CHECK int journal_checkpoint(struct journal *journal);
/* A checkpoint that also wipes old headers and blocks from the log. Free if it has none. */
MUST_CHECK int journal_scrub(struct journal *journal);
/* Makes durable the xattrs that were changed outside a transaction. */
MUST_CHECK int journal_sync_xattrs(struct journal *journal);
