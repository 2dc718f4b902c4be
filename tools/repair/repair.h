/*
 * Makes a damaged volume consistent again (docs/reference/verify.md). Each step is one transaction
 * that checks its own reasons afresh, so it may be interrupted, and others may use the volume
 * meanwhile. Blocks, on one thread.
 */
#pragma once

#include "client-module/published/published.h"
#include "client-module/store/store.h"
#include "keymgmt/keyring.h"
#include "tools/repair/event.h"

struct repair_observer {
    void (*done)(void *context, const struct repair_event *event);
    void (*progress)(void *context, uint64_t objects); /* may be NULL */
    void *context;
};

/*
 * The published ledger has been read whole. What cannot be repaired is an event, and no failure.
 * Only -ECANCELED fills the fault.
 */
MUST_CHECK int repair_volume(struct remote remote, const struct keyring *keyring,
                             struct published *published, struct repair_observer observer,
                             struct fault *fault);
/* Counts what the caller's unfinished repairs hold, to which no name leads. Changes nothing. */
MUST_CHECK int repair_count_held(struct store *store, uint64_t *count);
/* Deletes the originals that the caller's repairs have kept, and counts them. Fails alike. */
MUST_CHECK int repair_discard(struct remote remote, const struct keyring *keyring,
                              struct published *published, uint64_t *count, struct fault *fault);
