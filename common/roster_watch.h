/* A daemon's view of the table of users, which follows the file. Thread-safe. */
#pragma once

#include "common/roster.h"

#include <sys/stat.h>

/* Set the first three fields, and leave the rest zero. It lasts as long as the process. */
struct roster_watch {
    const char *path;
    const char *logins_path; /* of ROSTER_LOGINS, which is read whenever the table is */
    pthread_mutex_t lock;

    struct roster roster;
    struct stat loaded;
    struct stat link; /* if the path is a symbolic link */
    int64_t followed_ns;
    uint64_t loads;
    int error;                /* of the last attempt, so that it is logged once */
    struct account *accounts; /* the system's latest answers, by principal */
};

/* Whether this is a user now. Asks the system again about an account, and so may wait. */
bool roster_admit(struct roster_watch *watch, const char *principal, struct user *out);
/*
 * The same for each call of someone who was admitted. It costs an lstat, and once a second a stat
 * of where a link leads.
 */
bool roster_recall(struct roster_watch *watch, const char *principal, struct user *out);
/* Whether roster_admit would ask the system. */
bool roster_leaves_to_system(struct roster_watch *watch, const char *principal);

/* These look only at rows, and the second at those of removed users too. */
bool roster_lists_uid(struct roster_watch *watch, uid_t uid, struct user *out);
bool roster_lists(struct roster_watch *watch, const char *principal);
