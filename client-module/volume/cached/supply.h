/*
 * Reading from this machine's disk in place of the server. What fails verification is a miss, and
 * raises no alarm. These block on the disk.
 */
#pragma once

#include "client-module/volume/objects.h"

/* Puts into the view as much of what is wanted as it finds. Of a stream, that is only the tree. */
void cached_supply(struct view *view, struct want want);
/* All of these blocks that the view's version has, in plaintext; or VERDICT_NOT_AT_HAND. */
MUST_CHECK int cached_read(struct view *view, uint64_t first, uint64_t count, uint8_t *out);

/* Whether it has this block of some version, and lacks only the tree that would tell of which. */
bool cached_lacks_only_tree(struct view *view, uint64_t index);

/*
 * For offline work: a reference to the object, with its draft or the last state that this machine
 * has seen. NULL if neither memory nor the disk has that.
 */
struct object *cached_find(struct volume *volume, const uint8_t id[OBJECT_ID_BYTES]);
/* That, but any earlier state will do, for a directory that is only passed through. */
struct object *cached_find_passage(struct volume *volume, const uint8_t id[OBJECT_ID_BYTES]);
/* Whether it was found to have rules, or to be denied. */
bool cached_is_closed(struct object *object);
