/* Starting an era. */
#pragma once

#include "keymgmt/era.h"
#include "keymgmt/keyring.h"

/* Whether the ring's slot has the admin key of that record, or the ring's own record has had it. */
bool era_can_vouch(const struct keyring *keyring, const struct record *former);
/*
 * Fills in the era's record and former key, and writes its statement. `former` is the record that a
 * restore has replaced, or NULL. -EPERM unless the ring's slot is an admin's.
 */
MUST_CHECK int era_sign(const struct keyring *keyring, const struct record *former, struct era *era,
                        uint8_t out[ERA_BYTES]);
