/*
 * The table of users in the file that $RTNFS_USERS names, reread when it changes. It is empty
 * unless that and $RTNFS_POLICY are set. Thread-safe.
 */
#pragma once

#include "common/user_table.h"

/* Whether the table is for callers of every flavour. If not, it is for rt-privacy alone. */
bool users_cover_all(void);

/* For a new context. It may wait for the system's directory of accounts. */
bool users_find_principal(const char *principal, struct user *out);
/*
 * For each call under a context. It asks no directory of accounts. But a table on Ceph is looked at
 * through ceph-fuse once a second, and every caller waits for that.
 */
bool users_recall(const char *principal, struct user *out);
/* The same for Ganesha's record of a context of any service, whose login must not have ended. */
struct svc_rpc_gss_data;
bool users_recall_context(const struct svc_rpc_gss_data *context, struct user *out);
/* The same, but it asks the directory about somebody whom it does not know. */
bool users_find_context(const struct svc_rpc_gss_data *context, struct user *out);

bool users_name_uid(uint32_t uid, char principal[256]);
bool users_find_uid(uid_t uid, struct user *out);
