/* Starting an era. */
#pragma once

#include "keymgmt/era.h"
#include "keymgmt/keyring.h"

/*
 * Fills in the era's record and former key, and writes its statement. `former` is the record that a
 * restore has replaced, or NULL. -EPERM unless the ring's slot is an admin's.
 */
MUST_CHECK int era_sign(const struct keyring *keyring, const struct record *former, struct era *era,
                        uint8_t out[ERA_BYTES]);
