/* The inside of a keyring. For keymgmt alone, where keys are in the open. */
#pragma once

#include "keymgmt/keyring.h"
#include "keymgmt/primitive.h"
#include "keymgmt/record.h"

#include <stdatomic.h>

/* A verified record, and what one slot's private key opens of it. */
struct access {
    uint8_t *stored;
    size_t stored_size;
    struct record record; /* borrows from stored */

    /* NULL until it is opened, and after it is wiped. */
    const struct record_slot *slot;
    struct secret *private_key; /* that it was opened with: the slot's, or its heir's */
    struct secret *slot_key;    /* the slot's */
    struct secret *epoch_keys;  /* from epoch 1 up */
};

/* Copies and verifies a record. Fails as record_decode does. */
MUST_CHECK int access_new(struct span record, struct access **out);
/* -EKEYREJECTED if the key has no slot, or one that gets no keys. */
MUST_CHECK int access_open(struct access *access, const struct secret *private_key);
struct span access_epoch_key(const struct access *access, uint32_t epoch);
void access_wipe(struct access *access);
void access_free(struct access *access);
DEFINE_AUTO(struct access, access_free)

/* Contexts and keys, kept ready. Each use takes microseconds. */
struct workspace;
void workspace_free(struct workspace *work);

enum {
    RETIREMENTS_KEPT = 8
};

struct retirement {
    uint32_t min_epoch;
    int64_t learned_ns;
};

struct keyring {
    keyring_refresher *refresh;
    void *refresh_context;

    /* Written under both locks. */
    atomic_int state; /* what keyring_check returns */
    _Atomic uint32_t epoch;

    /* Either lock lets a thread read what follows, and it takes both, in this order, to write. */
    pthread_mutex_t slow_lock; /* for public-key work; never held across I/O */
    pthread_mutex_t lock;
    struct access *access;
    struct retirement retirements[RETIREMENTS_KEPT]; /* the latest first */

    struct ledger_head head; /* under slow_lock; for the next revision */

    struct workspace *work; /* under lock; made on demand */
};

/* To its users a ring is constant, whatever it locks, caches or takes up. */
static inline struct keyring *ring_of(const struct keyring *keyring)
{
    return (struct keyring *)keyring;
}

/* Takes over an access that is open. */
MUST_CHECK int ring_new(struct access **access, struct keyring **out);
/* The same, for a ring that exists. -EBADMSG unless its record descends from the ring's. */
MUST_CHECK int ring_reopen(struct keyring *keyring, struct access **access);
/* The same, or -EKEYREJECTED unless the ring is open, with a slot of the same name. */
MUST_CHECK int ring_renew(struct keyring *keyring, struct access **access);
