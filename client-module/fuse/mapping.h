/*
 * Shared writable mappings. FUSE does not tell the daemon of a mapping, so every descriptor that is
 * open for reading and writing through the page cache counts as one.
 *
 * Two machines cannot share memory. So one at a time may map a file: the one that holds a lock on
 * MAPPING_BYTE. The others' descriptors bypass the page cache, and the kernel refuses to map those.
 * They can still write, so a mapped page is written back as only the bytes that were changed in it.
 */
#pragma once

#include "client-module/fuse/state.h"

#include <sys/uio.h>

/*
 * For a handle that is being opened, and is not yet in its file's list. It may make it direct.
 * Returns 1 if the kernel must drop its pages of the file. is_exclusive stands for O_EXCL.
 */
MUST_CHECK int mapping_open(struct handle *handle, bool is_exclusive);
void mapping_close(struct handle *handle);
/* Wipes what is kept of pages that the kernel has dropped. */
void mapping_forget(struct file *file);

/* Before the reply to a READ that fills the page cache. -EINTR if there is to be none. */
MUST_CHECK int mapping_note_read(struct file *file, uint64_t offset, size_t size,
                                 const struct iovec *pieces, size_t count);
/* Before the reply to a WRITE that went through the page cache. */
void mapping_note_write(struct file *file, uint64_t offset, struct span data);
void mapping_note_punch(struct file *file, uint64_t offset, uint64_t length);

/* Mapped pages that the kernel writes back, as what is to go to the store. */
struct mapped_write {
    struct store_extent extent;
    bool has_conflict; /* some pages are left out, since their changes cannot be told apart */
    uint8_t *flags;
};

/* May read from the store. */
MUST_CHECK int mapping_find_changes(struct file *file, uint64_t offset, struct span data,
                                    struct mapped_write *out);
void mapped_write_clear(struct mapped_write *write);
