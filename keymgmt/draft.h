/* A record that is being changed. For keymgmt alone. */
#pragma once

#include "keymgmt/ring.h"

/* Has room for one more slot and adoption, and for all the epochs that its slots can end. */
struct draft {
    struct record record;
    uint8_t *successors;
    struct secret *epoch_key;
    struct secret *admin_key; /* NULL unless the access is an admin's */
    bool has_new_admin_key;
    bool needs_grants; /* every slot is to get the keys anew */
};

/* *out needs draft_clear even after a failure. It borrows from the access. */
MUST_CHECK int draft_open(const struct access *access, struct draft *out);
void draft_clear(struct draft *draft);

/* Wraps the keys for a slot, and appends it. -EBADMSG for a public key of low order. */
MUST_CHECK int draft_add(struct draft *draft, const struct record_slot *slot);

/* The rest are for an admin. -EOVERFLOW once a record can hold no more admin keys or epochs. */

MUST_CHECK int draft_replace_admin_key(struct draft *draft);
/* Replaces every key that the slot's key pair could open. */
MUST_CHECK int draft_end_epoch(struct draft *draft, const struct record_slot *slot,
                               enum ending ending);
/* The epoch that was ended last. */
struct past_epoch *draft_last_epoch(struct draft *draft);
/* Takes out the slot's guests, and then the slot. Other slots move. */
MUST_CHECK int draft_remove(struct draft *draft, struct record_slot *slot, enum ending ending);
MUST_CHECK int draft_remove_guests(struct draft *draft, const char *host_name);
/* Signs it as the next record. It gets roles if a slot needs them. The caller frees *out. */
MUST_CHECK int draft_sign(struct draft *draft, uint8_t **out, size_t *size);
