/* SHA-256. Thread-safe. */
#pragma once

#include "common/buffer.h"
#include "format/sizes.h"

MUST_CHECK int digest_of(struct span data, uint8_t out[DIGEST_BYTES]);
/* HMAC (RFC 2104). */
MUST_CHECK int digest_keyed(struct span key, struct span data, uint8_t out[DIGEST_BYTES]);
/* In constant time. */
bool digest_equal(const uint8_t *a, const uint8_t *b, size_t size);
