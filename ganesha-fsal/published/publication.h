/*
 * Storing a volume's published ledger (docs/reference/transactions.md). Clients do not rely on
 * these checks. They keep one member from spoiling it in another's name, or without a trace.
 */
#pragma once

#include "ganesha-fsal/below.h"

/* For KEY_SEGMENT and KEY_INDEX, whose bytes the request's transaction has collected. */
MUST_CHECK int publication_add_segment(struct handle *volume);
MUST_CHECK int publication_replace_index(struct handle *volume, struct span expected);
/* -EINVAL unless the stored index has come from it. Hold no lock. */
MUST_CHECK int publication_check_head(struct handle *volume, struct ledger_head head);
