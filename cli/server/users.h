/* The table of principals that the hook reads: one "PRINCIPAL UID GID" to a line. */
#pragma once

#include "cli/server/folder.h"

#define USERS_FILE "users"

enum {
    /* Above the ranges of login accounts, subuids and systemd's containers, and below 2^31. */
    USER_FIRST_ID = 1900000000,
    USER_LAST_ID = 1999999999,
    USER_TABLE_BYTES_MAX = 4 << 20,
};

MUST_CHECK int user_check_name(const char *name, struct fault *fault);

/*
 * Adds a user and writes their profile, at an absolute path. With reissue, the user must exist and
 * keeps their uid. The caller holds the folder's lock.
 */
MUST_CHECK int user_add(const struct folder *folder, const char *name, const char *profile_path,
                        bool reissue, struct fault *fault);
