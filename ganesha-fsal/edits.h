/*
 * Applies an object's edits in two steps, on either side of a boundary: the stored body's end.
 * Nothing that is committed lies beyond it, so the first step can be undone by cutting the file.
 */
#pragma once

#include "ganesha-fsal/transaction.h"

/* Makes the edits beyond the end, and claims the space for the others. No stored byte changes. */
MUST_CHECK int edits_prepare(const struct staged *object, const struct below_file *file);
/* Makes the others. Only a failing disk, or a full one that copies on write, can stop this. */
MUST_CHECK int edits_overwrite(const struct staged *object, const struct below_file *file);
