/*
 * Where the stored bytes of one object come from: a server, or a copy of its folder. Nothing that a
 * source gives is authentic until the core has accepted it. One thread at a time. These block.
 */
#pragma once

#include "common/buffer.h"
#include "format/layout.h"

/* Places of the body, and once they are read, their bytes. */
struct source_range {
    struct place first;
    uint64_t count;
    struct span data; /* short at the end of the stored file, and at a bad sector */
    bool ends_file;   /* it is known to be short for the first reason */
};

struct source;

struct source_ops {
    /*
     * Reads the ranges, and the header unless that is NULL, all from one moment. The bytes last
     * until the next read. -ESTALE, -ENOENT or -ENODATA if the object or its header is not there.
     */
    int (*read)(struct source *source, struct span *header, struct source_range *ranges,
                unsigned count);
    /* Zero if the stored file ends at this offset, and -EIO if it goes on or cannot be read. */
    int (*confirm_end)(struct source *source, uint64_t offset);
    /* Other bytes that may belong at the place, numbered from 0, and then NULL. May be NULL. */
    const uint8_t *(*alternative)(struct source *source, struct place place, size_t size,
                                  unsigned number);
};

/* The first member of an implementation's own state. */
struct source {
    const struct source_ops *ops;
    bool may_change; /* between two reads */
};

/*
 * The bytes of a range that was read, from one of its places on. They are fewer than `needed` only
 * if the stored file ends there.
 */
MUST_CHECK int source_locate(struct source *source, struct source_range *range, struct place place,
                             size_t needed, struct span *out);
