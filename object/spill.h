/* Extensions that are too long for a header, sealed and stored after the last block. */
#pragma once

#include "object/cache.h"
#include "object/version.h"

/* Sets the header's spill fields. *stored is what to write, and *padded what spill_open gives. */
MUST_CHECK int spill_seal(const struct keyring *keyring, struct header *header, struct span list,
                          struct page **stored, struct page **padded);
/* Yields the list in its padded form. VERDICT_DAMAGED unless it is the spill that the header names.
 */
MUST_CHECK int spill_open(const struct keyring *keyring, const struct header *header,
                          struct span stored, struct page **padded);
