/*
 * What each volume of one export uses. The log's records have the recent changes, and each
 * checkpoint saves the totals in a file beside it. Thread-safe, apart from opening and closing.
 */
#pragma once

#include "format/charge.h"

struct accounts;

/* Needs accounts_close even after a failure. */
MUST_CHECK int accounts_open(int journal_folder, struct accounts **out);
/* Accepts NULL. */
void accounts_close(struct accounts *accounts);

/* For recovery: adds the change of a record that stands, in the log with this salt. */
void accounts_replay(struct accounts *accounts, uint64_t salt, const uint8_t *volume_id,
                     struct charge change);
/* For a checkpoint, once every record in the log with this salt is applied. */
MUST_CHECK int accounts_save(struct accounts *accounts, uint64_t salt);
