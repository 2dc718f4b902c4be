/* Copying one file, or one directory's attributes. */
#pragma once

#include "common/cleanup.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

/* What the original's disk would not give. The copy goes on without it. */
struct clone_loss {
    uint64_t bytes; /* the copy has zeros there */
    bool xattrs;
};

/* Whether an error is a failing disk's. */
bool is_disk_failure(int result);

/* Keeps holes, and shares blocks where the file system can. Adds to *bytes what is not a hole. */
MUST_CHECK int clone_contents(int from, int to, const struct stat *status, uint64_t *bytes,
                              struct clone_loss *loss);
/* After a file's last write, so that syncfs is enough to make it durable. */
MUST_CHECK int clone_finish(int to);
/* Owner, user xattrs, mode and times. */
MUST_CHECK int clone_attributes(int from, int to, const struct stat *status,
                                struct clone_loss *loss);
