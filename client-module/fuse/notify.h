/*
 * Telling the kernel to forget things: pages that another client has changed, and inodes beyond
 * the cache's size. That can wait on requests in progress, so a thread of its own does it.
 */
#pragma once

#include "client-module/fuse/state.h"

/* Stands for "never": no store gives this count of outside edits. */
#define EDITS_UNKNOWN UINT64_MAX

MUST_CHECK int notify_new(struct mount *mount, size_t cache_bytes);
void notify_stop(struct mount *mount);
/* After the nodes. */
void notify_free(struct mount *mount);

/* Has the node's pages dropped soon, unless they date from this count of outside edits. */
void notify_if_edited(struct mount *mount, struct node *node, uint64_t outside_edits);
/*
 * The same at once, and the kernel learns of growth. The caller holds no lock, and its request
 * holds no page.
 */
void notify_now_if_edited(struct mount *mount, struct node *node, uint64_t outside_edits);
/* Has them dropped soon in any case. */
void notify_pages_wrong(struct mount *mount, struct node *node);

/*
 * After a write that went round the page cache, which only the newest kernels fully make up for.
 * Drops the range at once if anyone could be reading it, and otherwise at the next open.
 */
void notify_written_directly(struct file *file, uint64_t offset, size_t size);

/* For locking, once no request can add a node. The caller holds no lock. */
void notify_drop_pages(struct mount *mount);
/* The kernel keeps the names of what is in use, and before Linux 6.18 those of directories. */
void notify_drop_names(struct mount *mount);

/* These two need the node table's lock held. */
void notify_looked_up(struct mount *mount, struct node *node);
void notify_forget(struct mount *mount, struct node *node);
