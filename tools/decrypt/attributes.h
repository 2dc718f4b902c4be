/* Giving a plain file the owner, xattrs, mode and times of a stored object. */
#pragma once

#include "tools/decrypt/report.h"
#include "tools/decrypt/stored_copy.h"

/* An open file or directory; or with no fd, a name in a directory that nobody else can change. */
struct target {
    int fd;
    int directory;
    const char *name;
};

/* Reports what the destination refuses, and goes on. */
MUST_CHECK int attributes_restore(struct report *report, struct target target,
                                  const struct stored *stored);
