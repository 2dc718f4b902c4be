/*
 * Removing a volume from an open server. One rename takes it out of everybody's reach, and then its
 * files are deleted.
 */
#pragma once

#include "common/cleanup.h"
#include "common/fault.h"

#include <stdbool.h>
#include <stdint.h>

/* Whether a removal of a volume with this name was interrupted, or with NULL of any. */
bool removal_is_unfinished(const char *name);

/* The first step. No removal under this name may be unfinished. */
MUST_CHECK int removal_begin(const char *name, struct fault *fault);
/* Deletes the files of every volume that has been through that, and its admissions. */
MUST_CHECK int removal_finish(struct fault *fault);

/* Whether the export has a volume of this id, or cannot be listed. */
bool removal_has_copy(const uint8_t *volume_id);
