/* How two directory entries differ. What may not be read counts as different. */
#pragma once

#include "common/cleanup.h"

#include <sys/stat.h>

struct compared {
    int directory;
    const char *name;
    struct stat status;
};

/* Each gives 1 if they differ, and 0 if not. */

/* The type, and a file's bytes, a link's target or a device's number. */
MUST_CHECK int compare_contents(const struct compared *a, const struct compared *b);
/* The mode, owner, group and xattrs, and the modification time of all but a directory. */
MUST_CHECK int compare_attributes(const struct compared *a, const struct compared *b);
