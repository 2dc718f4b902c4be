/*
 * An open file's writes, which its object's queue buffers (store/update_queue.h), and telling the
 * kernel and programs of those that fail.
 */
#pragma once

#include "client-module/fuse/state.h"

MUST_CHECK int writeback_new(struct mount *mount);
/* These two come after every file has been flushed. The second leaves no plaintext behind. */
void writeback_free(struct mount *mount);
void writeback_wipe(struct mount *mount);

/* Sets up a new file's `writes`. */
void writeback_init_file(struct file *file);

/* May wait for room. */
MUST_CHECK int writeback_write(struct file *file, struct store_extent bytes, bool append);
/* Writes behind all that is queued, and waits. A failure is the caller's alone. */
MUST_CHECK int writeback_write_through(struct file *file, struct store_extent bytes, bool append);
/*
 * Queues a change, which has no size, behind the bytes. -EBUSY if the queue is full, or if nobody
 * has the file open to write, since no close would then flush it.
 */
MUST_CHECK int writeback_change(struct file *file, const struct store_change *change);

/* Flushes, and gives the error of a write that fails meanwhile. */
MUST_CHECK int writeback_finish(struct file *file);
/* That, and then makes the file durable. */
MUST_CHECK int writeback_sync(struct file *file);

/* Logs that written bytes are lost, and why, and has each handle hear of it. */
void writeback_fail(struct file *file, int result, const char *why);
/* A new handle hears only of later failures. */
void writeback_skip_errors(struct handle *handle);
/*
 * Reports each failed write once to each handle's fsync or close, and before that once to a write.
 * That does not settle it: in the middle of a large one, the kernel makes it a mere short count.
 */
MUST_CHECK int writeback_error(struct handle *handle, bool is_write);

/*
 * For a mount that is ending. writeback_drain flushes every file, and fails if a write has failed
 * since writeback_watch, or before that without its program having been told.
 */
void writeback_watch(struct mount *mount);
MUST_CHECK int writeback_drain(struct mount *mount);
