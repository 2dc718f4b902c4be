/* The attributes of a local file of any type, at any depth. None of these follows a link. */
#pragma once

#include "common/buffer.h"

#include <sys/stat.h>

/* An open file or directory; or with a negative fd, a name in a directory. */
struct target {
    int fd;
    int directory;
    const char *name;
};

static inline struct target target_at(int directory, const char *name)
{
    return (struct target){-1, directory, name};
}

MUST_CHECK int target_stat(struct target target, struct stat *out);
MUST_CHECK int target_set_owner(struct target target, uid_t uid, gid_t gid);
MUST_CHECK int target_set_mode(struct target target, mode_t mode);
MUST_CHECK int target_set_times(struct target target, const struct stat *like);

/* With no name, it gives all names, each ending in NUL. Returns the size, also with no capacity. */
MUST_CHECK int target_get_xattr(struct target target, const char *name, void *out, size_t capacity);
MUST_CHECK int target_set_xattr(struct target target, const char *name, struct span value);
MUST_CHECK int target_remove_xattr(struct target target, const char *name);
