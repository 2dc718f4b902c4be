#include "common/target.h"

#include "common/text.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/xattr.h>

enum {
    SHORT_PATH_BYTES = 32 + NAME_MAX
};

static int result_of(ssize_t returned)
{
    return returned < 0 ? -errno : (int)returned;
}

int target_stat(struct target target, struct stat *out)
{
    return result_of(target.fd >= 0
                         ? fstat(target.fd, out)
                         : fstatat(target.directory, target.name, out, AT_SYMLINK_NOFOLLOW));
}

int target_set_owner(struct target target, uid_t uid, gid_t gid)
{
    return result_of(target.fd >= 0
                         ? fchown(target.fd, uid, gid)
                         : fchownat(target.directory, target.name, uid, gid, AT_SYMLINK_NOFOLLOW));
}

int target_set_mode(struct target target, mode_t mode)
{
    return result_of(target.fd >= 0
                         ? fchmod(target.fd, mode)
                         : fchmodat(target.directory, target.name, mode, AT_SYMLINK_NOFOLLOW));
}

int target_set_times(struct target target, const struct stat *like)
{
    const struct timespec times[] = {like->st_atim, like->st_mtim};

    return result_of(target.fd >= 0
                         ? futimens(target.fd, times)
                         : utimensat(target.directory, target.name, times, AT_SYMLINK_NOFOLLOW));
}

/* The calls for xattrs take no directory. */
static int find_path(struct target target, char out[SHORT_PATH_BYTES])
{
    return text_format(out, SHORT_PATH_BYTES, "/proc/self/fd/%d/%s", target.directory, target.name);
}

int target_get_xattr(struct target target, const char *name, void *out, size_t capacity)
{
    char path[SHORT_PATH_BYTES];

    if (target.fd >= 0)
        return result_of(name ? fgetxattr(target.fd, name, out, capacity)
                              : flistxattr(target.fd, out, capacity));
    TRY(find_path(target, path));
    return result_of(name ? lgetxattr(path, name, out, capacity) : llistxattr(path, out, capacity));
}

int target_set_xattr(struct target target, const char *name, struct span value)
{
    char path[SHORT_PATH_BYTES];

    if (target.fd >= 0)
        return result_of(fsetxattr(target.fd, name, value.data, value.size, 0));
    TRY(find_path(target, path));
    return result_of(lsetxattr(path, name, value.data, value.size, 0));
}

int target_remove_xattr(struct target target, const char *name)
{
    char path[SHORT_PATH_BYTES];

    if (target.fd >= 0)
        return result_of(fremovexattr(target.fd, name));
    TRY(find_path(target, path));
    return result_of(lremovexattr(path, name));
}
