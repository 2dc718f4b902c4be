/* Tells a client where to look for what has changed since a snapshot. Hold no lock. */
#pragma once

#include "ganesha-fsal/snapshot/past.h"

/* Returns 1 if the way to some change between two snapshots is unknown. */
MUST_CHECK int changes_are_partial(struct database *catalog, int64_t from, int64_t to);

/* These write the value of a key that starts with KEY_CHANGES. */

/* Up to the snapshot that the object is in. */
MUST_CHECK int changes_write(struct past *past, const char *key, struct writer *out);
/* Up to now. */
MUST_CHECK int changes_write_live(struct handle *object, const char *key, struct writer *out);
