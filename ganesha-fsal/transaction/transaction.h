/*
 * A transaction (docs/reference/transactions.md) is collected by stage.c, and then locked by
 * commit.c, judged by check.c and carried out by apply.c.
 */
#pragma once

#include "ganesha-fsal/request.h"
#include "ganesha-fsal/snapshot/history.h"
#include "ganesha-fsal/transaction/names.h"
#include "ganesha-fsal/transaction/reservation.h"
#include "ganesha-fsal/transaction/staged.h"
#include "ganesha-fsal/usage/quota.h"

struct transaction {
    const char *principal;
    struct redo_number number;
    struct writer_identity writer;
    int64_t patience_ns; /* when it stops waiting for others' reservations */
    bool alone;          /* it may not join a chain */
    bool committed;      /* whatever the result was */
    bool applied;
    struct chain_link link; /* joined while it shares its body's lock */
    struct usage_pass usage;
    struct history_pass history; /* not entered for a new volume */

    struct staged *objects[TRANSACTION_OBJECTS_MAX]; /* those that exist already */
    unsigned object_count;
    struct staged *created;
    struct edit edits[TRANSACTION_EDITS_MAX];
    unsigned edit_count;
    struct handle *predecessor; /* a reference: the object that KEY_INHERIT was set on, or NULL */
    uint8_t *record;
    size_t record_size;
};

/* Takes the value of KEY_NUMBER, before anything is staged. */
MUST_CHECK int transaction_set_number(struct span value);
/* These add to the current request's transaction. The first two begin one if need be. */
MUST_CHECK int transaction_stage(struct handle *target, struct span value);
MUST_CHECK int transaction_add_record(struct handle *target, struct span piece);
MUST_CHECK int transaction_add_edit(struct handle *target, struct edit edit);
MUST_CHECK int transaction_set_predecessor(struct handle *target);
/* The current request's transaction, or -EPERM if none is open. */
MUST_CHECK int transaction_current(struct transaction **out);
/* Among the objects that exist already. NULL if the body is NULL or not staged. */
struct staged *transaction_find(const struct transaction *transaction, const struct handle *body);
void transaction_free(struct transaction *transaction);

/* Applies all of the current request's transaction and this change, or none of it. */
MUST_CHECK int transaction_commit(struct name_change *change);
/* The same, for a change that creates an object. Gives MDCACHE its handle. */
MUST_CHECK int transaction_commit_creation(struct name_change *change,
                                           struct fsal_obj_handle **out);

/* The rules that do not depend on what is stored. */
MUST_CHECK int transaction_check_form(const struct transaction *transaction,
                                      const struct name_change *change);
/* The others. Everything is locked, and each stored header is the expected one. */
MUST_CHECK int transaction_check_stored(struct transaction *transaction,
                                        const struct name_change *change);
/* Everything is locked and checked. It is durable on return. */
MUST_CHECK int transaction_apply(struct transaction *transaction, struct name_change *change);
