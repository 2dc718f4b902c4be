/* The table of users in the file that $RTNFS_USERS names, reread when it changes. Thread-safe. */
#pragma once

#include "common/roster.h"

/* If not, the site's own id mapping applies, and the table is empty. */
bool users_in_use(void);
/* Whether the table is for callers of every flavour. If not, it is for rt-privacy alone. */
bool users_cover_all(void);

/* For a new context. It may wait for the system's directory of accounts. */
bool users_find_principal(const char *principal, struct user *out);
/*
 * For each call under a context. It asks no directory of accounts. But a table on Ceph is looked at
 * through ceph-fuse once a second, and every caller waits for that.
 */
bool users_recall(const char *principal, struct user *out);
/* The same for a name that GSS gives. True also if there is no table. */
bool users_still_has(struct span principal);

bool users_find_uid(uid_t uid, struct user *out);
