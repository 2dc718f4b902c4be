/*
 * Shared and exclusive locks on files and directories, granted in the order of asking so that
 * nobody starves. A body's lock covers its header and bytes; a directory's covers its names.
 *
 * Whoever holds one asks for no more, and does nothing that needs one of MDCACHE's directory locks,
 * since MDCACHE holds those while it calls down. Only the locks of kept.c come after these.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    /* Four bodies, two parents, a replaced directory with its body, and the shape of the tree. */
    LOCK_SET_MAX = 9
};

enum lock_mode {
    LOCK_READING, /* shared with other readers */
    LOCK_CHAINED, /* shared with the other writers in a chain (journal/chain.h) */
    LOCK_ALONE,
};

struct inode_key {
    uint64_t fsid_major;
    uint64_t fsid_minor;
    uint64_t fileid;
};

/* Locked to move a directory, so that such moves are logged in the order in which they are made. */
#define TREE_SHAPE ((struct inode_key){UINT64_MAX, UINT64_MAX, UINT64_MAX})

bool inode_key_equal(struct inode_key a, struct inode_key b);

struct lock_claim {
    struct inode_key key;
    enum lock_mode mode;
    struct lock_claim *prev, *next;
};

/* For any number of distinct keys. The claims are sorted, and must then stay where they are. */
void lock_claims_take(struct lock_claim *claims, size_t count, enum lock_mode mode);
void lock_claims_release(struct lock_claim *claims, size_t count);

/* Starts zeroed, and must not move while it is held. */
struct lock_set {
    unsigned count;
    struct lock_claim claims[LOCK_SET_MAX];
};

/* Adds a key, unless it is there already. */
void lock_set_add(struct lock_set *set, struct inode_key key);
void lock_set_take(struct lock_set *set, enum lock_mode mode);
/* The two steps above, for one reader's lock. */
void lock_set_share(struct lock_set *set, struct inode_key key);
/* Leaves the set empty. Does nothing to an empty one. */
void lock_set_release(struct lock_set *set);
