/* Finds a systemd credential by name. */
#pragma once

#include "common/cleanup.h"
#include "common/fault.h"

#include <limits.h>
#include <stdbool.h>

struct stored_credential {
    char path[PATH_MAX];
    bool is_encrypted; /* by systemd-creds */
};

MUST_CHECK int credstore_check_name(const char *name, struct fault *fault);
/*
 * Looks in $CREDENTIALS_DIRECTORY, and then where LoadCredential= would. The second is for mount
 * units: systemd 252 and 257 accept that setting in them, but never fill the directory.
 */
MUST_CHECK int credstore_find(const char *name, struct stored_credential *out, struct fault *fault);
