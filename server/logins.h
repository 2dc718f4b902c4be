/* The file that says from when each user's tickets count (USER_TABLE_LOGINS in
 * common/user_table.h). */
#pragma once

#include "common/cleanup.h"
#include "common/fault.h"

/*
 * Notes that the principal's tickets so far are void, and waits up to a second, after which new
 * ones are good. The daemons take it up with the next change to the table of users.
 */
MUST_CHECK int logins_end(const char *principal, struct fault *fault);
