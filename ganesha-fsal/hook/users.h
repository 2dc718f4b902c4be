/* The table of users in the file that $RTNFS_USERS names, reread when it changes. Thread-safe. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct user {
    char principal[256];
    uid_t uid;
    gid_t gid;
};

/* If not, the site's own id mapping applies, and the table is empty. */
bool users_in_use(void);

bool users_find_principal(const char *principal, struct user *out);
bool users_find_uid(uid_t uid, struct user *out);
