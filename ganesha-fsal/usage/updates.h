/*
 * Works out what an update costs, and begins its usage_pass, which needs quota_end even after a
 * failure. Everything is locked and checked.
 */
#pragma once

#include "ganesha-fsal/batch/batch.h"

MUST_CHECK int updates_charge_transaction(struct transaction *transaction,
                                          const struct name_change *change);
MUST_CHECK int updates_charge_batch(struct batch *batch);
