/* All that can be read of one version of a directory. */
#pragma once

#include "client-module/repair/scan.h"
#include "client-module/volume/directory.h"

struct child {
    struct dir_name name; /* owns its text */
    uint8_t id[OBJECT_ID_BYTES];
    mode_t type;
};

/* Starts zeroed, and must not move. */
struct roster {
    struct stored_file probe;
    struct scan scan;
    struct child *children; /* by stored name */
    size_t count;
    size_t capacity;
    nlink_t subdirectories;
    /* The leading BUCKET_DEPTH_MAX bits of the positions that no sound bucket answers for. */
    struct stretches gaps;

    struct stretches covered;
    struct name_hasher *hasher;
};

/* Reads the newest version, in place of any that it holds. -EACCES unless it can try all of it. */
MUST_CHECK int roster_load(struct roster *roster, struct object *directory);
void roster_close(struct roster *roster);

bool roster_has_stored(const struct roster *roster, const char *stored);
bool roster_lost_buckets(const struct roster *roster);
bool roster_counts_are_right(const struct roster *roster);
