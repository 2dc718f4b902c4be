/*
 * Write-behind. Bytes and attribute changes go to the store in the order that they were made, when
 * a batch fills, when someone needs them there, and within about a second in any case.
 */
#pragma once

#include "client-module/fuse/state.h"

/* May wait for room. */
MUST_CHECK int writeback_write(struct file *file, struct store_extent bytes, bool append);
/* Writes behind all that is queued, and waits. A failure is the caller's alone. */
MUST_CHECK int writeback_write_through(struct file *file, struct store_extent bytes, bool append);
/*
 * Queues a change, which has no size, behind the bytes. -EBUSY if the queue is full, or if nobody
 * has the file open to write, since no close would then flush it.
 */
MUST_CHECK int writeback_change(struct file *file, const struct store_change *change);

/* Waits until everything queued so far has been written, or has failed. */
void writeback_flush(struct file *file);
/* The same for an object, if it is open. */
void writeback_flush_object(struct mount *mount, struct store_object *object);
/*
 * Flushes if anything queued could lie in this range. Returns where the bytes that are still queued
 * end, or zero: they all lie outside the range, so before that the store's end is only a hole.
 */
uint64_t writeback_clear_range(struct file *file, uint64_t offset, uint64_t size);
/* Flushes, and gives the error of a write that fails meanwhile. */
MUST_CHECK int writeback_finish(struct file *file);
/* That, and then makes the file durable. */
MUST_CHECK int writeback_sync(struct file *file);
/* After changing the contents in the store directly. */
void writeback_edited(struct file *file);

/* Logs that written bytes are lost, and why, and has each handle hear of it. Hold no lock. */
void writeback_fail(struct file *file, int result, const char *why);
/* Reports each failed write once to each handle. */
MUST_CHECK int writeback_error(struct handle *handle);

/*
 * For a mount that is ending. writeback_drain flushes every file, and fails if a write has failed
 * since writeback_watch, or before that without its program having been told.
 */
void writeback_watch(struct mount *mount);
MUST_CHECK int writeback_drain(struct mount *mount);

/* The sum of what is queued. */
struct unwritten {
    struct store_change change;
    uint64_t end;
    size_t bytes;
};

void writeback_unwritten(struct file *file, struct unwritten *out);
void unwritten_apply(const struct unwritten *unwritten, struct stat *stat);

/* The flusher thread. */
void *writeback_run(void *argument);
