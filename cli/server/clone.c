#include "cli/server/clone.h"

#include <linux/limits.h>
#include <string.h>
#include <sys/param.h>
#include <sys/sendfile.h>
#include <sys/xattr.h>

static ssize_t copy_some(int from, int to, off_t at, size_t size)
{
    off_t in = at;
    off_t out = at;
    ssize_t done = copy_file_range(from, &in, to, &out, size, 0);

    if (done >= 0 || (errno != EXDEV && errno != EINVAL && errno != EOPNOTSUPP && errno != ENOSYS))
        return done;
    return lseek(to, at, SEEK_SET) < 0 ? -1 : sendfile(to, from, &in, size);
}

int clone_contents(int from, int to, const struct stat *status, uint64_t *bytes)
{
    for (off_t at = 0; at < status->st_size;) {
        at = lseek(from, at, SEEK_DATA);
        const off_t end = at < 0 ? at : lseek(from, at, SEEK_HOLE);
        if (end < 0 && errno != ENXIO)
            return -errno;
        if (end < 0 || at >= status->st_size)
            break;
        const ssize_t done = copy_some(from, to, at, MIN(end, status->st_size) - at);
        if (done <= 0) /* with none, it has been cut meanwhile */
            return done < 0 ? -errno : -ESTALE;
        at += done;
        *bytes += done;
    }
    return ftruncate(to, status->st_size) ? -errno : 0;
}

static int clone_xattrs(int from, int to)
{
    char names[XATTR_LIST_MAX];
    char value[XATTR_SIZE_MAX];
    const ssize_t size = flistxattr(from, names, sizeof names);

    if (size < 0)
        return errno == ENOTSUP ? 0 : -errno;
    for (const char *name = names; name < names + size; name += strlen(name) + 1) {
        if (strncmp(name, "user.", strlen("user.")) != 0)
            continue;
        const ssize_t length = fgetxattr(from, name, value, sizeof value);
        if (length < 0 ? errno != ENODATA : fsetxattr(to, name, value, length, 0) != 0)
            return -errno;
    }
    return 0;
}

int clone_attributes(int from, int to, const struct stat *status)
{
    TRY(clone_xattrs(from, to));
    return fchown(to, status->st_uid, status->st_gid) || fchmod(to, status->st_mode & ALLPERMS) ||
                   futimens(to, (struct timespec[]){status->st_atim, status->st_mtim})
               ? -errno
               : 0;
}
