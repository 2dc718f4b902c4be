/*
 * Which of the kernel's requests reach a handler, and when the last one did. While the mount is
 * locked or ending, the others are refused as they are read. Thread-safe.
 */
#pragma once

#include "client-module/fuse/state.h"

struct fuse_in_header;

MUST_CHECK int admission_new(struct mount *mount, int64_t idle_ns);
void admission_free(struct mount *mount);

/* For a request that has just been read: zero, or the error to refuse it with. */
int admission_judge(struct mount *mount, const struct fuse_in_header *header, size_t size);
/* The error that requests are refused with, or zero. */
int admission_refusal(const struct mount *mount);
/* Refuses new requests, waits for the others, and takes what programs changed in mapped pages. */
void admission_close(struct mount *mount, int refusal);
void admission_open(struct mount *mount);

/* Counts the present as a use, as a request does. */
void admission_note_use(struct mount *mount);
/* Until the mount has gone unused for idle_ns. */
int64_t admission_idle_left_ns(const struct mount *mount);
