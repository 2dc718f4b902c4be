/* What table.c, which has the leases, shares with holders.c, which has the mounts that hold them.
 */
#pragma once

#include "format/lease.h"
#include "ganesha-fsal/lease/table.h"
#include "ganesha-fsal/members.h"

#include <uthash.h>

enum {
    LEASES_PER_HOLDER_MAX = 65536,
    LEASES_PER_USER_MAX = 4 * LEASES_PER_HOLDER_MAX,
    HOLDERS_PER_USER_MAX = 256,
};

/* Guards everything here. It comes after objects' locks, and is never held across I/O. */
extern pthread_mutex_t leases_lock;

struct lease {
    uint8_t id[OBJECT_ID_BYTES];
    uint64_t number;
    bool is_write;
    int64_t recalled_ns;
    uint64_t recall_serial; /* zero until it is recalled */
    struct holder *holder;
    struct leased *on;                         /* NULL once it holds nobody up any more */
    struct lease *prev, *next;                 /* on the object */
    struct lease *unheard_prev, *unheard_next; /* among the holder's recalls */
    UT_hash_handle hh;
};

struct lease_user {
    uid_t uid;
    unsigned holders;
    unsigned leases;
    UT_hash_handle hh;
};

/* One mount. Its other calls are known by their client id. */
struct holder {
    uint64_t mount_id;
    uint64_t clientid;
    struct lease_user *user;
    struct members *volume;
    uint64_t token;
    int64_t expires_ns;
    int64_t all_recalled_ns; /* zero unless it must join again */
    bool is_writer;
    bool must_stop;

    struct lease *leases;  /* by id */
    struct lease *unheard; /* by serial */
    uint64_t last_number;
    uint64_t last_serial;
    pthread_cond_t *listener; /* of the call that waits for a recall, or NULL */
    UT_hash_handle hh;        /* by client id */
};

/* All of these need the lock. */

/* table.c */
int64_t lease_term_ns(void);
/* Until when what was recalled at that time holds others up, as things stand. */
int64_t lease_binds_until(const struct holder *holder, int64_t recalled_ns);
void lease_drop(struct lease *lease);
/* Adds something that is in the way until that time. */
void lease_conflict_add(struct lease_conflict *conflict, int64_t free_ns);
/* Wakes the calls that wait for a lease to be given back. */
void leases_note_return(void);
/* Whether a thread can be spared to wait. If so, leases_end_wait must follow. */
bool leases_begin_wait(void);
void leases_end_wait(void);
/* Waits for the next return, or until one of the times. -EAGAIN once it is the second. */
MUST_CHECK int leases_wait(int64_t free_ns, int64_t deadline_ns);

/* holders.c */
/* The mount whose call this is, or NULL. */
struct holder *holder_current(void);
void holder_wake(struct holder *holder);
/* Whether its volume is about to get a new record. */
bool holder_is_hushed(const struct holder *holder);
