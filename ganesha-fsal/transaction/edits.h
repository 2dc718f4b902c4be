/*
 * Applies an object's edits in two steps, on either side of a boundary: the stored body's end.
 * Nothing that is committed lies beyond it, so the first step can be undone by cutting the file.
 */
#pragma once

#include "ganesha-fsal/transaction/transaction.h"

uint64_t body_bytes_allowed(const struct header *header);
uint64_t edits_boundary(const struct staged *object);
/* How much is written beyond the boundary. */
uint64_t edits_growth_bytes(const struct staged *object);
/* Whether the stored body is longer than the new header allows. */
bool edits_cut(const struct staged *object);
bool edits_punch(const struct staged *object);

/* Makes the edits beyond the end, and claims the space for the others. No stored byte changes. */
MUST_CHECK int edits_prepare(const struct staged *object, const struct below_file *file);
/* Cuts the body back, if the file is open. No header refers to that, so it cannot fail. */
void edits_unprepare(const struct staged *object, const struct below_file *file);
/* Makes the others. Only a failing disk, or a full one that copies on write, can stop this. */
MUST_CHECK int edits_overwrite(const struct staged *object, const struct below_file *file);
/* For recovery: makes logged edits again, up to an offset. */
MUST_CHECK int edits_redo(const struct edit *edits, unsigned count, uint64_t end,
                          const struct below_file *file);
