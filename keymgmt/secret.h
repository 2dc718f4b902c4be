/* Key material: locked in memory, left out of core dumps, and wiped on release. Thread-safe. */
#pragma once

#include "common/buffer.h"
#include "common/fault.h"
#include "common/pool.h"

struct secret;

/* Call once, before any other function here and after any fork: a child inherits no locks. */
MUST_CHECK int secret_init(struct fault *fault);

/* Zero-filled. NULL if the locked memory is used up. */
struct secret *secret_new(size_t size);
struct secret *secret_copy(struct span bytes);
/* From the kernel's generator. NULL on failure. */
struct secret *secret_random(size_t size);
void secret_free(struct secret *secret);
DEFINE_AUTO(struct secret, secret_free)
#define AUTO_SECRET AUTO(secret_free)

uint8_t *secret_bytes(struct secret *secret);
struct span secret_span(const struct secret *secret);
/* Keeps the first size bytes and wipes the rest. */
void secret_shorten(struct secret *secret, size_t size);
/* In constant time. */
bool secret_equal(const struct secret *a, const struct secret *b);

/* Libraries leave keys in dead stack frames. These wipe below the caller's as its scope ends. */
#define SCRUB_STACK SCOPED(thread_wipe_below) __attribute__((unused)) size_t scrub_bytes_ = 4096
/* For public-key and passphrase work. */
#define SCRUB_DEEP_STACK                                                                           \
    SCOPED(thread_wipe_below) __attribute__((unused)) size_t scrub_bytes_ = 32768
