/*
 * What snapshots need of each kind of update, as the last part of its first step. Everything is
 * locked and checked, and the caller is inside the gate. It is durable on return.
 */
#pragma once

#include "ganesha-fsal/snapshot/history.h"

struct batch;
struct name_change;
struct transaction;

/* `made` is the transaction's new object, or NULL. */
MUST_CHECK int updates_save_transaction(struct transaction *transaction,
                                        const struct name_change *change, struct handle *made);
MUST_CHECK int updates_save_batch(struct batch *batch);
/* For a directory whose body, unless that is NULL, is about to be set aside under this name. */
MUST_CHECK int updates_save_renewal(const struct history_pass *pass, struct usage_pass *usage,
                                    struct handle *directory, struct handle *body,
                                    const char *name);
