/* What accounts.c, which stores the counts, shares with counts.c and quota.c, which use them. */
#pragma once

#include "ganesha-fsal/usage/accounts.h"
#include "ganesha-fsal/usage/row.h"

#include <uthash.h>

/* One volume id. It lasts as long as its export. */
struct account {
    struct accounts *accounts;
    struct usage_row row; /* as of the last checkpoint */
    struct charge logged; /* what has been applied since */
    size_t place;         /* of the row in the file, counting from 1; or zero */
    bool is_dirty;        /* the file has another row */
    bool is_bound;        /* the row's home is in the export, and the quota is from there */
    bool is_counted;
    bool is_rough;     /* some of the volume could not be read, so the count is not saved */
    unsigned unlogged; /* updates in progress that bypass the log, during which it is not either */

    unsigned updates; /* in progress */
    bool is_frozen;   /* no more may begin */

    int64_t quota;
    int64_t reserved_bytes;         /* for those updates */
    int64_t held_bytes;             /* by snapshots, whose catalog has the count */
    _Atomic int64_t nameless_bytes; /* opens.c changes it */
    struct promise *promises;
    int64_t no_promises_until_ns;
    UT_hash_handle hh;
};

/* Room that a mount in a burst can count on. */
struct promise {
    uint64_t mount_id;
    uid_t uid;
    int64_t bytes;
    int64_t recalled_ns; /* zero until somebody else wants the room */
    struct promise *next;
};

struct accounts {
    int folder;
    pthread_mutex_t mutex; /* guards the rest, and all in the accounts; before leases_lock */
    pthread_cond_t idle;   /* an account has no update in progress */
    struct account *all;
    uint64_t saved_salt;
    int fd; /* -1 while a full disk has no room for it */
    size_t place_count;
    size_t *free_places;
    size_t free_count;
};

/* All of these need the mutex. */

/* Makes one if need be. */
struct account *account_of(struct accounts *accounts, const uint8_t *volume_id);
struct charge account_used(const struct account *account);
/* What is neither used nor reserved. Negative past the quota. */
int64_t account_free_bytes(const struct account *account);
/* For a change that is in the log. */
void account_add(struct account *account, struct charge change);
void account_drop_promises(struct account *account);
/* Makes its row durable. If the disk is full, it makes sure that no older one is left instead. */
MUST_CHECK int account_save(struct account *account);
