/* A record that an admin is changing. For keymgmt alone. */
#pragma once

#include "keymgmt/ring.h"

/* Has room for one more slot, epoch and admin key. */
struct draft {
    struct record record;
    uint8_t *successors;
    struct secret *epoch_key;
    struct secret *admin_key; /* NULL unless the access is an admin's */
};

/* *out needs draft_clear even after a failure. It borrows from the access. */
MUST_CHECK int draft_open(const struct access *access, struct draft *out);
void draft_clear(struct draft *draft);

/* Wraps the keys for a slot, and appends it. -EBADMSG for a public key of low order. */
MUST_CHECK int draft_add(struct draft *draft, const struct record_slot *slot);
/*
 * Takes a slot out, and replaces every key that it could open: the epoch's, and if it was an
 * admin's the admin key. -EOVERFLOW once either has been replaced as often as a record can hold.
 */
MUST_CHECK int draft_remove(struct draft *draft, struct record_slot *slot);
/* The epoch that draft_remove ended. */
struct past_epoch *draft_last_epoch(struct draft *draft);
