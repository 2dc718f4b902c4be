/* A daemon's view of the table of users, which follows the file. Thread-safe. */
#pragma once

#include "common/user_table.h"

#include <sys/stat.h>

/* Set the first three fields, and leave the rest zero. It lasts as long as the process. */
struct user_table_watch {
    const char *path;
    const char *logins_path; /* of USER_TABLE_LOGINS, which is read whenever the table is */
    pthread_mutex_t lock;

    struct user_table table;
    struct stat loaded;
    struct stat link; /* if the path is a symbolic link */
    int64_t followed_ns;
    uint64_t loads;
    int error;                /* of the last attempt, so that it is logged once */
    struct account *accounts; /* the system's latest answers, by principal */
};

/* Whether this is a user now. Asks the system again about an account, and so may wait. */
bool user_table_admit(struct user_table_watch *watch, const char *principal, struct user *out);
/*
 * The same for each call of someone who was admitted. It costs an lstat, and once a second a stat
 * of where a link leads.
 */
bool user_table_recall(struct user_table_watch *watch, const char *principal, struct user *out);
/* Whether user_table_admit would ask the system. */
bool user_table_leaves_to_system(struct user_table_watch *watch, const char *principal);

/* These look only at rows, and all but the first at those of removed users too. */
bool user_table_lists_uid(struct user_table_watch *watch, uid_t uid, struct user *out);
/* False unless exactly one row has the uid. */
bool user_table_names_uid(struct user_table_watch *watch, uid_t uid, char principal[256]);
bool user_table_lists(struct user_table_watch *watch, const char *principal);
