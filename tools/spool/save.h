/* Doing a spool's operations in a local folder, for what the server will not take. Blocks. */
#pragma once

#include "client-module/spool/operation.h"

/*
 * Makes directories as they are needed, and follows no symbolic link. What acts on something that
 * only the server has does nothing. Returns 1 if it has begun a file of which it has only the
 * changes.
 */
MUST_CHECK int save_operation(int folder, const struct operation *operation);
