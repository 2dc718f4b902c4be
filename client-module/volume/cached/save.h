/* Putting stored bytes into the disk cache. These block on the disk. */
#pragma once

#include "client-module/source/source.h"
#include "client-module/volume/objects.h"
#include "object/edit.h"

/* What the server has sent of this version. Fails only for what is pinned. */
int cached_save_fetched(struct object *object, const struct version *version,
                        const struct source_range *ranges, size_t count);

/* An update of this mount's that the server has applied. */
struct applied {
    const uint8_t *base; /* the digest of the version that it replaces; NULL for a new object */
    const struct version *version;
    const struct piece *pieces;
    size_t piece_count;
};

/* Whether the cache keeps the object's header, and what this mount writes to it. */
bool cached_is_pinned(struct object *object);
void cached_save_own(struct object *object, struct applied applied);
void cached_save_edit(struct object *object, const struct edit *edit);

/*
 * Notes that all of the version is pinned, or with `is_closed` that none of it may be.
 * VERDICT_OVERTAKEN if a later one is known.
 */
MUST_CHECK int cached_save_whole(struct object *object, const struct version *version,
                                 bool is_closed);

/* For an object that has gone, or has got rules. */
void cached_drop(struct object *object);
