/* The directory that holds a volume's published ledger. */
#pragma once

#include "format/published.h"
#include "ganesha-fsal/below.h"

/* Starts zeroed, and must not move while it is open. */
struct folder {
    struct handle *handle;
    struct lock_set lock;
    struct handle **gone; /* of which MDCACHE is told once the lock is released */
    size_t gone_count;
};

/* Makes it if need be, and locks it. Hold no lock. It needs folder_close even after a failure. */
MUST_CHECK int folder_open(struct handle *volume, struct folder *out);
void folder_close(struct folder *folder);

/* The rest act as the server. */

/* Reads up to *size bytes. -ENOENT if there is no such file. */
MUST_CHECK int folder_read(struct folder *folder, const char *name, uint8_t *bytes, size_t *size);
/* Puts the index in place of any other, durably. */
MUST_CHECK int folder_put_index(struct folder *folder, struct span bytes);
/* The same for a segment. One that is there already, and sound, only counts as new again. */
MUST_CHECK int folder_put_segment(struct folder *folder, const char *name, struct span bytes);

/* Gives the bytes that its files take. */
MUST_CHECK int folder_measure(struct folder *folder, uint64_t *out);
/* -ENOENT unless it has every segment that the index names. */
MUST_CHECK int folder_check(struct folder *folder, const struct published_index *index);
/*
 * Deletes the segments that the index does not name, if the earlier one did or they are so old. The
 * others may be part of a publication that is on its way.
 */
MUST_CHECK int folder_sweep(struct folder *folder, const struct published_index *index,
                            const struct published_index *earlier, time_t age_seconds);
