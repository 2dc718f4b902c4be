/*
 * What clients and the server's administrator ask of a volume's snapshots, and the holds that bind
 * the first. These block. Hold no lock.
 */
#pragma once

#include "ganesha-fsal/snapshot/history.h"

/* For a volume's directory. Each returns 1 if the key is none of theirs. */
MUST_CHECK int orders_get(struct handle *directory, const char *key, struct writer *out);
MUST_CHECK int orders_set(struct handle *directory, const char *key, struct span value);
/* -EBUSY if a snapshot has an object that needs an epoch below this. */
MUST_CHECK int orders_check_epoch(const uint8_t *volume_id, uint32_t min_epoch);

/* These heed no hold. -ENOENT if there is no such snapshot. */

void orders_sum_up(struct history *history, struct writer *out);
/* Writes as many as fit. */
MUST_CHECK int orders_list(struct history *history, int64_t after, struct writer *out);
MUST_CHECK int orders_delete(struct history *history, const char *name);
MUST_CHECK int orders_schedule(struct history *history, const struct schedule *wanted);
MUST_CHECK int orders_roll_back(struct history *history, const char *name, bool discards);
MUST_CHECK int orders_reset(struct history *history);
