/*
 * What a server's redo log holds for one volume (docs/reference/crashes.md). None of it is
 * authentic yet.
 */
#pragma once

#include "common/buffer.h"
#include "format/sizes.h"

#include <uthash.h>

struct logged_write {
    uint64_t offset;
    struct span bytes;
    struct logged_write *next; /* an earlier one */
};

struct logged_object {
    uint8_t id[OBJECT_ID_BYTES];
    uint64_t generation;
    struct span header; /* the latest */
    struct logged_write *writes;
    UT_hash_handle hh;
};

/* Starts zeroed, which is an empty log. */
struct logged {
    uint8_t *file;
    struct logged_object *objects;
};

/* -EBADMSG for damage, and -EPROTONOSUPPORT for a later version. */
MUST_CHECK int logged_read(int fd, const uint8_t volume_id[VOLUME_ID_BYTES], struct logged *out);
void logged_clear(struct logged *logged);
/* NULL if the log does not mention it. */
const struct logged_object *logged_find(const struct logged *logged,
                                        const uint8_t id[OBJECT_ID_BYTES]);
/* One of the things that were written there, numbered from 0 for the latest; or NULL. */
const uint8_t *logged_bytes(const struct logged_write *writes, uint64_t offset, size_t size,
                            unsigned number);
