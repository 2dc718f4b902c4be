/*
 * What the parts of the FUSE layer share. docs/architecture.md gives the order of their locks. Only
 * a listing's lock and a file's mapping_mutex are ever held across a wait for the network.
 */
#pragma once

#define FUSE_USE_VERSION 312

#include "client-module/fuse/baseline.h"
#include "client-module/fuse/counters.h"
#include "client-module/fuse/mount.h"
#include "client-module/store/update_queue.h"

#include <fuse_lowlevel.h>

/*
 * Constant once it is set up, but for the counters. Each part's state belongs to the file that is
 * named, whose _new function sets the field. Its _stop and _free also take a part that was not
 * made.
 */
struct mount {
    struct store *store;
    struct store *unlisted; /* as in struct mount_settings */
    const char *unlisted_name;
    struct fuse_session *session;
    struct node *root;
    uid_t uid;
    gid_t gid;
    bool kernel_checks; /* default_permissions is on */
    bool keeps_umask;
    struct counters counters;

    struct admission *admission;     /* admission.c */
    struct interrupts *interrupts;   /* interrupts.c */
    struct key_lock *key_lock;       /* key_lock.c */
    struct listings *listings;       /* listing.c */
    struct lock_waits *lock_waits;   /* locks.c */
    struct mount_point *mount_point; /* mount_point.c */
    struct node_table *nodes;        /* node.h */
    struct notifier *notifier;       /* notify.c */
    struct readahead *readahead;     /* readahead.c */
    struct writeback *writeback;     /* writeback.c */
};

/* An inode that the kernel knows, under the node table's lock. Its address is its FUSE node id. */
struct node {
    struct store_object *object; /* constant */
    struct node *twin;           /* the same directory, as it was found under another name */
    uint64_t references;         /* the kernel's lookups, and ours */
    struct file *file;           /* while it is open */
    uint64_t cached_edits;       /* outside_edits when the kernel's pages were last right */
    uint64_t cache_doubts;       /* rises whenever those pages are found wrong for another reason */
    bool is_directory;           /* constant */
    bool told_stale;
    atomic_bool is_repository; /* it has been seen under a name that ends in .git */
    fuse_ino_t parent;         /* where it was last looked up */
    uint64_t inode_number;
    uint64_t parent_inode_number;
    char *name;
    struct node *prev, *next;
    struct node *prune_prev, *prune_next;
    struct node *outdated_prev, *outdated_next;
};

/* A regular file that is open. */
struct file {
    struct mount *mount;  /* constant */
    struct node *node;    /* constant */
    unsigned references;  /* node table's lock */
    _Atomic bool guarded; /* the server may deny any block, so few writes are buffered */
    /* Rises with every change to the contents through this mount. */
    _Atomic uint64_t local_edits;
    struct write_owner writes; /* constant */
    struct file *prev, *next;

    pthread_mutex_t mapping_mutex;   /* mapping.c; guards the next */
    struct store_open *mapping_lock; /* keeps the lock on MAPPING_BYTE, or is NULL */

    pthread_mutex_t lock; /* guards what follows, and its handles */
    pthread_cond_t changed;
    struct handle *handles;
    unsigned mappable_handles;
    struct baseline baseline; /* kept only while there are such handles */

    pthread_mutex_t error_lock; /* writeback.c; guards what follows */
    int error;                  /* of the last write that failed behind the program's back */
    uint64_t error_serial;
};

/* One open(2) of a regular file. */
struct handle {
    struct store *store;
    struct file *file;
    struct store_open *open;
    int access; /* R_OK, W_OK or both */
    bool direct;
    bool may_map;                          /* it counts among the file's mappable_handles */
    uint64_t reported_error_serial;        /* file's error_lock */
    uint64_t warned_error_serial;          /* likewise; given to a write */
    struct store_open *_Atomic flock_open; /* set once flock(2) has been used */
    bool holds_flock;

    /* io.c: the run of writes, each soon after the last and just past it, that ends here */
    uint64_t run_start;
    uint64_t run_end;
    int64_t run_ns;

    /* readahead.c */
    struct chunk *chunks;
    uint64_t next_offset;
    uint64_t streak_bytes;
    uint64_t streak_start;
    uint64_t disorder_bytes;  /* the furthest that a read of this streak has come late */
    uint64_t past_streaks[2]; /* their lengths, the latest first */
    int64_t last_read_ns;
    int64_t period_ns;        /* when the present one began */
    uint64_t period_bytes[2]; /* read in it, and in the one before */

    struct handle *prev, *next;
};

static inline struct mount *mount_of(fuse_req_t request)
{
    return fuse_req_userdata(request);
}

/* FUSE carries our pointers as integers. */
static inline void *pointer_of(uint64_t number)
{
    union {
        uintptr_t number;
        void *pointer;
    } value = {.number = number};

    return value.pointer;
}

static inline struct handle *handle_of(const struct fuse_file_info *info)
{
    return pointer_of(info->fh);
}

/* Replies with zero or a negative errno. */
void reply_result(fuse_req_t request, int result);
