/* The directory that holds a volume's published ledger. */
#pragma once

#include "format/published.h"
#include "ganesha-fsal/below.h"

/* Makes it if need be. Hold no lock. */
MUST_CHECK int folder_open(struct handle *volume, struct handle **out);

/* The rest need its lock held alone, and act as the server. */

/* Reads up to *size bytes. -ENOENT if there is no such file. */
MUST_CHECK int folder_read(struct handle *folder, const char *name, uint8_t *bytes, size_t *size);
/* Puts the file in place of any other, durably. */
MUST_CHECK int folder_put(struct handle *folder, const char *name, struct span bytes);

/* Gives the bytes that its files take. */
MUST_CHECK int folder_measure(struct handle *folder, uint64_t *out);
/* -ENOENT unless it has every segment that the index names. */
MUST_CHECK int folder_check(struct handle *folder, const struct published_index *index);
/*
 * Deletes the segments that the index does not name, if the earlier one did or they are so old. The
 * others may be part of a publication that is on its way.
 */
MUST_CHECK int folder_sweep(struct handle *folder, const struct published_index *index,
                            const struct published_index *earlier, time_t age_seconds);
