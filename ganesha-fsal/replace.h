/* Replaces a volume's record (docs/reference/transactions.md). */
#pragma once

#include "common/buffer.h"
#include "ganesha-fsal/handle.h"

/* Commits the current request's record, as the value of KEY_REPLACE says. */
MUST_CHECK int replace_record(struct handle *directory, struct span value);
/* Gives the public key against which a client proves that it holds a slot (keymgmt/proof.h). */
MUST_CHECK int replace_challenge(uint8_t *out);
