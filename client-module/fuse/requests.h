/* The handlers of the kernel's requests. Each file fills in its part of the table. */
#pragma once

#include "client-module/fuse/state.h"

#define CAPABILITY_XATTR "security.capability"

/*
 * flock and shared mappings each lock one byte past all that fcntl can name, so that none of the
 * three meets another.
 */
#define FLOCK_BYTE ((uint64_t)INT64_MAX - 1)
#define MAPPING_BYTE (FLOCK_BYTE - 1)
#define FCNTL_LAST_BYTE (MAPPING_BYTE - 1)

enum {
    RELEASE_WAIT_MS = 50 /* for a lock whose descriptor may have just been closed */
};

void names_register(struct fuse_lowlevel_ops *ops);
void attributes_register(struct fuse_lowlevel_ops *ops);
void xattrs_register(struct fuse_lowlevel_ops *ops);
void listing_register(struct fuse_lowlevel_ops *ops);
void files_register(struct fuse_lowlevel_ops *ops);
void io_register(struct fuse_lowlevel_ops *ops);
void locks_register(struct fuse_lowlevel_ops *ops);

/* names.c: makes an object. what has its type, and mode is as the program gave it. */
MUST_CHECK int names_make(fuse_req_t request, struct node *parent, const char *name, mode_t mode,
                          struct store_new what, struct fuse_entry_param *out);
MUST_CHECK int names_lookup(struct mount *mount, struct node *parent, const char *name,
                            enum store_age age, struct fuse_entry_param *out);

/* attributes.c: applies a change in the store, behind whatever is buffered for the node. */
MUST_CHECK int attributes_change(struct mount *mount, struct node *node,
                                 const struct store_change *change);

/* The same, or else buffers it if the server will not refuse it and a close will send it. */
MUST_CHECK int attributes_change_soon(struct mount *mount, struct node *node,
                                      const struct store_attr *attr,
                                      const struct store_change *change);

/* listing.c: the open directories. Freeing closes those that the kernel never released. */
MUST_CHECK int listings_new(struct mount *mount);
void listings_free(struct mount *mount);
/* Drops the names that open directories hold. They are fetched again when needed. */
void listing_forget_all(struct mount *mount);

/* files.c: closes what the kernel never released. */
void files_close_all(struct mount *mount);

/* locks.c: the thread that waits for locks. Stopping it, even again, refuses all who wait. */
MUST_CHECK int locks_new(struct mount *mount);
void locks_stop(struct mount *mount);
void locks_free(struct mount *mount);
/* What close(2) does to an owner's locks. */
MUST_CHECK int locks_close(struct handle *handle, uint64_t owner);
/* -EIO once a lock that was taken through the handle has been lost with the server's state. */
MUST_CHECK int locks_check(struct handle *handle);
/* Tells the waiters that a lock may have come free. */
void locks_wake(struct mount *mount);
/* Once the mount refuses requests: waits for the last attempt on behalf of a waiter. */
void locks_await_attempt(struct mount *mount);
