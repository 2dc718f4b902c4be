/*
 * A verified segment of a published ledger. It never changes, and is thread-safe.
 *
 * `cache` is a folder on this machine, or -1. A large segment lies there and not in memory. Each
 * process verifies what it finds there, so the folder needs no sync and may be deleted.
 */
#pragma once

#include "format/published.h"

struct segment;

/* -EBADMSG unless the bytes are the ones that have this name. */
MUST_CHECK int segment_new(const struct segment_name *name, struct span bytes, int cache,
                           struct segment **out);
/* NULL unless the cache has it, and it is sound. */
struct segment *segment_from_cache(const struct segment_name *name, int cache);
struct segment *segment_hold(struct segment *segment);
void segment_release(struct segment *segment);

const struct segment_name *segment_name_of(const struct segment *segment);
const uint8_t *segment_first_id(const struct segment *segment);
const uint8_t *segment_last_id(const struct segment *segment);

/* These give -ENOENT once the cache has lost it, as when another host deletes it over NFS. */

/* Gives generation zero if it has no entry for the id. */
MUST_CHECK int segment_find(const struct segment *segment, const uint8_t id[OBJECT_ID_BYTES],
                            struct published_entry *out);
/* The buffer has SEGMENT_BYTES_MAX. *out lies there, or in the segment. */
MUST_CHECK int segment_read(const struct segment *segment, uint8_t *buffer, struct span *out);

/* Deletes from the cache what the index does not name. */
void segment_tidy_cache(int cache, const struct published_index *index);
