/* Making one file's owner, xattrs, mode and times those of another. */
#pragma once

#include "common/target.h"

#define ACCESS_ACL_XATTR "system.posix_acl_access"

struct likeness {
    struct target from;
    struct stat stat; /* that file's, perhaps with another mode */
    bool skips_acl;
    bool is_abroad; /* the other is outside that mount, and gets no privileges */
};

/* Returns 1 if they differ in anything that the caller could set, apart from the times. */
MUST_CHECK int likeness_differs(const struct likeness *like, struct target other,
                                const struct stat *status);
/* Sets what differs, as far as it can. Gives the first failure. */
MUST_CHECK int likeness_give(const struct likeness *like, struct target other);
/* Whether that leaves out set-id bits or security xattrs. */
bool likeness_drops_privileges(const struct likeness *like);

static inline bool times_are_equal(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}
