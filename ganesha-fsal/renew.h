/*
 * Gives a directory a new, empty body, for one whose header is lost
 * (docs/reference/transactions.md).
 */
#pragma once

#include "common/buffer.h"
#include "ganesha-fsal/handle.h"

/* Takes the value of KEY_RENEW. The old body stays in the directory, under a random name. */
MUST_CHECK int renew_directory(struct handle *directory, struct span value);
