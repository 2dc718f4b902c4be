/* Copying one file, or one directory's attributes. */
#pragma once

#include "common/cleanup.h"

#include <stdint.h>
#include <sys/stat.h>

/* Keeps holes, and shares blocks where the file system can. Adds to *bytes what is not a hole. */
MUST_CHECK int clone_contents(int from, int to, const struct stat *status, uint64_t *bytes);
/* Owner, user xattrs, mode and times. */
MUST_CHECK int clone_attributes(int from, int to, const struct stat *status);
