/* SHA-256. Thread-safe. */
#pragma once

#include "common/buffer.h"
#include "format/sizes.h"

MUST_CHECK int digest_of(struct span data, uint8_t out[DIGEST_BYTES]);
