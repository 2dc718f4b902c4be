/* What each user holds, against the export's limits (docs/reference/quotas.md). Thread-safe. */
#pragma once

#include "ganesha-fsal/below.h"

#include <uthash.h>

/* Never freed. */
struct user_counts {
    uid_t uid;
    uint64_t opens; /* under the lock of opens.c */
    uint64_t locks; /* under that of locks.c */
    _Atomic int64_t quiet_until_ns;
    UT_hash_handle hh;
};

/* The caller's. */
struct user_counts *users_current(void);
/* Logs, now and then, that the user has reached the limit with this name. */
void users_note_refusal(struct user_counts *user, const char *setting);

/* -EMLINK if the caller owns as many volumes as they may. The export's root is locked. */
MUST_CHECK int users_check_volumes(struct handle *root);
