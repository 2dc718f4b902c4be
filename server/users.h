/*
 * Changing the table of users (common/user_table.h). A change is in force in the running daemons
 * when its function returns. A name is a principal, or one without the server's realm. The caller
 * holds the folder's lock.
 */
#pragma once

#include "common/user_table.h"
#include "server/folder.h"

#define USERS_FILE "users"

enum {
    /* Above the ranges of login accounts, subuids and systemd's containers, and below 2^31. */
    USER_FIRST_ID = 1900000000,
    USER_LAST_ID = 1999999999,
    USER_TABLE_BYTES_MAX = 4 << 20,
};

/* For a new server, once it has its realm. */
MUST_CHECK int users_create(struct fault *fault);
/* Needs user_table_clear even after a failure. */
MUST_CHECK int users_read(struct user_table *out, struct fault *fault);
/* Fails if a mistake in the table shuts somebody out. */
MUST_CHECK int users_check(struct fault *fault);

enum user_standing {
    USER_UNKNOWN, /* then *out has only their principal */
    USER_REMOVED,
    USER_ACTIVE,
};

/* Returns their standing. */
MUST_CHECK int user_find(const char *name, struct user *out, struct fault *fault);

/* For a principal of the server's own realm. */
MUST_CHECK int user_check_name(const char *name, struct fault *fault);

enum addition {
    ADD_NEW,
    ADD_REISSUE,   /* new keys for a user who exists, and an end to their tickets */
    ADD_REINSTATE, /* a removed user, with all that they had */
};

/* profile_path is absolute, or NULL in a site's realm. */
MUST_CHECK int user_add(const struct folder *folder, const char *name, const char *profile_path,
                        enum addition addition, struct fault *fault);

/* Raises *id to the next that nobody has. */
MUST_CHECK int users_next_id(uid_t *id, struct fault *fault);
/* Adds people as removed, so that their names and ids pass to nobody. The caller frees *before. */
MUST_CHECK int users_reserve(const struct user *people, size_t count, char **before,
                             struct fault *fault);
MUST_CHECK int users_put_back(const char *before, struct fault *fault);

/* Their row stays, so that neither name nor ids pass to another. It may be repeated. */
MUST_CHECK int user_remove(const struct folder *folder, const char *name, struct user *out,
                           struct fault *fault);
