/* Finishes one logged transaction, from whatever point a crash stopped it at. */
#pragma once

#include "ganesha-fsal/journal/locator.h"
#include "ganesha-fsal/journal/recover.h"
#include "ganesha-fsal/transaction/edits.h"

/*
 * All earlier records are finished. Each body is left alone from its offset in dead_from. Returns 1
 * if the update stands, and 0 if it was refused.
 */
MUST_CHECK int replay(const struct recovery *recovery, const struct locator *locator,
                      const struct redo *redo, const uint64_t *dead_from);
