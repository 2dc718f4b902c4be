/*
 * Sending edits to the server as one transaction (docs/reference/transactions.md), and trying
 * again.
 */
#pragma once

#include "client-module/store/update_queue.h"
#include "client-module/volume/read/fetch.h"
#include "client-module/volume/update/change.h"
#include "format/stage.h"

/* What an update remembers from one attempt to the next. */
struct retry {
    int64_t since_ns; /* how fresh the next attempt's reading must be */
    unsigned rounds;
    bool is_applied;                     /* whatever has gone wrong since */
    uint8_t refused_state[DIGEST_BYTES]; /* stands for the headers when a name was last refused */
};

/* The first attempt trusts the cache, since the server checks what it was built on. */
#define RETRY_START ((struct retry){.since_ns = INT64_MIN})

/* Whether to make another attempt after this result, which it may turn into a final error. */
bool retry_again(struct retry *retry, struct object *object, int *result);

/* One attempt. */
struct txn {
    struct retry *retry;
    size_t count;
    struct object *objects[TRANSACTION_OBJECTS_MAX];
    struct update *updates; /* its place in each one's queue */
    struct update own_updates[TRANSACTION_OBJECTS_MAX];
    struct view views[TRANSACTION_OBJECTS_MAX];
    struct edit edits[TRANSACTION_OBJECTS_MAX];
    struct edit created; /* optional: a new child of the first object */
    bool pipelined;
    bool is_operation; /* all that a program has asked for, and no step towards that */
    bool is_step;      /* of a write that is too large for one call, and not its last */
    bool is_in_burst;  /* these two are set by burst_join */
    bool may_run_behind;
    bool is_behind;
    struct update_number number;
    struct nfs_call *call;
    int64_t sent_ns;
    bool reply_lost; /* it was applied, but the call's results were never filled in */
};

/*
 * Waits to be first in each object's queue, and opens a view of each. Repeated and NULL objects are
 * skipped. The objects must outlive the attempt.
 */
void txn_begin(struct txn *txn, struct retry *retry, struct object *const *objects, size_t count);
/*
 * For a pipelined update, which is in its object's queue and stays there. Takes over the view, and
 * moves it to the proposal ahead, or else to the present version with what is wanted. It needs
 * txn_end even if it fails.
 */
MUST_CHECK int txn_begin_pipelined(struct txn *txn, struct retry *retry, struct update *update,
                                   struct view *view, const struct want *wants, size_t want_count);
void txn_end(struct txn *txn);

struct view *txn_view(struct txn *txn, const struct object *object);
/* Opens the object's edit on the version that its view has now, unless it is open already. */
struct edit *txn_edit(struct txn *txn, const struct object *object);

/* For a sealed edit of an object that exists. */
bool edit_changes_bytes(const struct edit *edit);
/* Does nothing to an edit that is sealed already. */
MUST_CHECK int txn_seal(struct txn *txn);
/* Waits for all that runs behind, and begins txn->call with a number. */
MUST_CHECK int txn_begin_call(struct txn *txn);
/* Both, and stages the edits. The caller then adds the change of a name. */
MUST_CHECK int txn_stage(struct txn *txn);
/* Runs the call. commit_ops counts its operations up to the one that commits. */
MUST_CHECK int txn_run(struct txn *txn, unsigned commit_ops);
/* Stages and runs a transaction that changes no name. */
MUST_CHECK int txn_commit(struct txn *txn);

/* What to make of the server's refusal. */
MUST_CHECK int txn_explain_refusal(struct txn *txn, int result);
/* The server's copy of a mode, which only keeps other principals out. */
uint32_t txn_server_mode(mode_t mode);

/* Tells the server where a file lies, for `snapshot diff`, if that is known. It borrows *fh. */
void txn_add_hint(struct object *object, struct nfs_fh *fh, struct stage *stage);
/* Adds one sealed edit to a call whose current file is the right one. */
MUST_CHECK int txn_add_edit(struct nfs_call *call, const struct edit *edit, uint32_t flags);

/* Updates one object: runs change on a fresh edit, and commits, until there is no conflict. */
MUST_CHECK int txn_update(struct object *object, int (*change)(struct edit *, const void *),
                          const void *argument);
