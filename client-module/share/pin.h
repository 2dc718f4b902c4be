/* Which volume a command means. Anyone can make a volume with a slot for someone's identity. */
#pragma once

#include "keymgmt/keyring.h"

/* Checks the form of --volume-id, which may be NULL. */
MUST_CHECK int pin_parse(const char *given, struct fault *fault);
/* Refuses a record of another volume than --volume-id names. Passes any if that is NULL. */
MUST_CHECK int pin_check(const char *given, const struct record_summary *record,
                         struct fault *fault);
