/* Builds a keyring. For keymgmt alone, where the epoch keys are in the open. */
#pragma once

#include "keymgmt/keyring.h"
#include "keymgmt/record.h"

/* Starts from the key of the record's current epoch, and unwraps each older one in turn. */
MUST_CHECK int keyring_from_epoch_key(const struct record *record, const struct secret *epoch_key,
                                      struct keyring **out);
