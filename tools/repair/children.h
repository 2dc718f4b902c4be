/* All that can be read of one version of a directory. */
#pragma once

#include "client-module/volume/read/buckets.h"
#include "tools/repair/inspection.h"

struct child {
    struct dir_name name; /* owns its text */
    uint8_t id[OBJECT_ID_BYTES];
    mode_t type;
};

/* Starts zeroed, and must not move. */
struct children {
    struct stored_file probe;
    struct inspection inspection;
    struct child *all; /* by stored name */
    size_t count;
    size_t capacity;
    nlink_t subdirectories;
    /* The leading BUCKET_DEPTH_MAX bits of the positions that no sound bucket answers for. */
    struct stretches gaps;

    struct stretches covered;
    struct name_hasher *hasher;
};

/* Reads the newest version, in place of any that it holds. -EACCES unless it can try all of it. */
MUST_CHECK int children_load(struct children *children, struct object *directory);
void children_close(struct children *children);

bool children_has_stored(const struct children *children, const char *stored);
bool children_lost_buckets(const struct children *children);
bool children_counts_are_right(const struct children *children);
