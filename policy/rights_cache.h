/*
 * The guard's cache of the service's decisions. Thread-safe.
 *
 * The service puts a notice on the cache's socket before it acknowledges a change, and the cache
 * reads that socket before every answer. So no answer is older than an acknowledged change, and
 * none outlives the service, without either side waiting for the other.
 */
#pragma once

#include "policy/identity.h"
#include "policy/rights.h"

struct rights_cache;

/* Borrows the name of the service's folder. Needs no service. */
MUST_CHECK int rights_cache_new(const char *folder, struct rights_cache **out);
void rights_cache_free(struct rights_cache *cache);
DEFINE_AUTO(struct rights_cache, rights_cache_free)

void rights_cache_forget(struct rights_cache *cache);

/* Needs no service. True also for a moment before the first rule, after the last, and in doubt. */
bool rights_cache_is_marked(const struct rights_cache *cache, const struct file_identity *file);

/* Leaves *out NULL for a file without rules. Fails for any other while the service is down. */
MUST_CHECK int rights_cache_get(struct rights_cache *cache, const struct file_identity *file,
                                const char *principal, struct rights **out);
