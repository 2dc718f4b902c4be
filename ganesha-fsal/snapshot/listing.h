/* Lists a directory as a snapshot has it. Hold no lock. */
#pragma once

#include "ganesha-fsal/snapshot/past.h"

/* Writes the value of a key that starts with KEY_LISTING. */
MUST_CHECK int listing_write(struct past *directory, const char *key, struct writer *out);
