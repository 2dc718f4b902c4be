/*
 * The guard's cache of the service's decisions. Thread-safe.
 *
 * The service puts a notice on the oracle's socket before it acknowledges a change, and the oracle
 * reads that socket before every answer. So no answer is older than an acknowledged change, and
 * none outlives the service, without either side waiting for the other.
 */
#pragma once

#include "policy/identity.h"
#include "policy/rights.h"

struct oracle;

/* Borrows the name of the service's folder. Needs no service. */
MUST_CHECK int oracle_new(const char *folder, struct oracle **out);
void oracle_free(struct oracle *oracle);
DEFINE_AUTO(struct oracle, oracle_free)

/* Needs no service. True also for a moment before the first rule, after the last, and in doubt. */
bool oracle_is_marked(const struct oracle *oracle, const struct file_identity *file);

/* Leaves *out NULL for a file without rules. Fails for any other while the service is down. */
MUST_CHECK int oracle_rights(struct oracle *oracle, const struct file_identity *file,
                             const char *principal, struct rights **out);
