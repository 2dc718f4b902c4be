/* Replaces a volume's record (docs/transactions.md). */
#pragma once

#include "common/buffer.h"
#include "ganesha-fsal/handle.h"

/* Commits the current request's record, in place of the one whose SHA-256 is `expected`. */
MUST_CHECK int replace_record(struct handle *directory, struct span expected);
