/*
 * On CephFS, lets many changes wait for the cluster together. Between the beginning and the end,
 * below.h only notes what it would have synced. So those changes are in no order, and none is
 * durable before the end. On a local disk there is nothing to put off.
 */
#pragma once

#include "ganesha-fsal/below.h"

/* For the calling thread. They do not nest. */
void shared_syncs_begin(void);
/* Syncs all that was noted, and gives the first failure. */
MUST_CHECK int shared_syncs_end(void);
/* For changes that a logged record has promised: a failure ends Ganesha. */
void shared_syncs_end_or_exit(void);

/*
 * Runs a step for each index, until one fails. On CephFS many run at once, on threads that have
 * the caller's ids but no request. So they must not depend on each other.
 */
typedef int shared_step(void *argument, size_t index);
MUST_CHECK int shared_syncs_each(size_t count, shared_step *step, void *argument);

/* For below.c. Returns false unless they have begun. It takes over the file, and leaves it closed.
 */
bool shared_syncs_note(struct handle *handle, struct below_file *file);
