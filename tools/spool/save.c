#include "tools/spool/save.h"

#include "common/files.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/xattr.h>

/* Gives a descriptor of the directory that has the spot's name. */
static int open_parent(int folder, const struct spot *spot, bool makes)
{
    AUTO_CLOSE int at = fcntl(folder, F_DUPFD_CLOEXEC, 0);

    for (const char *rest = spot->path, *end; at >= 0 && (end = strchr(rest + 1, '/'));
         rest = end) {
        AUTO_CLOSE int parent = at;
        char name[NAME_MAX + 1];

        at = -1;
        (void)snprintf(name, sizeof name, "%.*s", (int)(end - rest - 1), rest + 1);
        if (makes && mkdirat(parent, name, S_IRWXU) && errno != EEXIST)
            return -errno;
        at = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (at < 0)
            return -errno;
    }
    const int fd = at;

    at = -1;
    return fd < 0 ? -errno : fd;
}

static int set_xattrs(int fd, const struct store_change *change)
{
    for (const struct store_xattr *each = change->xattrs;
         each < change->xattrs + change->xattr_count; each++) {
        if (strncmp(each->name, "user.", strlen("user.")) != 0)
            continue;
        if (each->remove ? fremovexattr(fd, each->name) && errno != ENODATA
                         : fsetxattr(fd, each->name, each->value.data, each->value.size, 0))
            return -errno;
    }
    return 0;
}

/* The owner's bits stay open, for the operations that follow. */
static int apply_change(int fd, const struct store_change *change, mode_t type)
{
    const struct timespec unchanged = {.tv_nsec = UTIME_OMIT};
    const struct timespec times[] = {change->fields & STORE_ATIME ? change->atime : unchanged,
                                     change->fields & STORE_MTIME ? change->mtime : unchanged};
    const mode_t own = S_ISDIR(type) ? S_IRWXU : S_IRUSR | S_IWUSR;

    TRY(set_xattrs(fd, change));
    if (((change->fields & STORE_SIZE) && ftruncate(fd, (off_t)change->size)) ||
        ((change->fields & STORE_MODE) && fchmod(fd, (change->mode & ACCESSPERMS) | own)))
        return -errno;
    return futimens(fd, times) ? -errno : 0;
}

static int write_extent(int fd, const struct store_extent *extent)
{
    for (size_t at = 0, end; at < extent->data.size; at = end) {
        const bool is_written = !extent->changed || extent->changed[at];

        for (end = at;
             end < extent->data.size && (!extent->changed || extent->changed[end]) == is_written;)
            end++;
        if (is_written && lseek(fd, (off_t)(extent->offset + at), SEEK_SET) < 0)
            return -errno;
        if (is_written)
            TRY(fd_write_all(fd, span_of(extent->data.data + at, end - at)));
    }
    return 0;
}

static int save_contents(int parent, const struct operation *operation)
{
    const struct store_write *write = &operation->write;
    const struct spot *spot = &operation->to;
    const bool has_bytes = write->extent_count || (write->change.fields & STORE_SIZE);
    const int flags =
        (S_ISDIR(spot->mode) ? O_RDONLY | O_DIRECTORY : O_WRONLY) | O_NOFOLLOW | O_CLOEXEC;
    AUTO_CLOSE int fd = openat(parent, spot_name(spot), flags);
    const bool is_begun = fd < 0 && errno == ENOENT;

    if (is_begun && !has_bytes && operation->kind != OPERATION_MAKE)
        return 0;
    if (is_begun)
        fd = openat(parent, spot_name(spot), flags | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR);
    if (fd < 0)
        return -errno;
    for (unsigned i = 0; i < write->extent_count; i++) {
        struct store_extent extent = write->extents[i];

        if (write->append) /* whose offset is only a guess */
            extent.offset = MAX((off_t)extent.offset, lseek(fd, 0, SEEK_END));
        TRY(write_extent(fd, &extent));
    }
    TRY(apply_change(fd, &write->change, spot->mode));
    return is_begun && spot->size && !((write->change.fields & STORE_SIZE) && !write->change.size);
}

/* Special files hold nothing to save. */
static int save_at(int folder, const struct operation *operation)
{
    const struct spot *spot = &operation->to;
    const bool makes = operation->kind == OPERATION_MAKE;
    AUTO_CLOSE int parent =
        *spot->path ? open_parent(folder, spot, S_ISREG(spot->mode) || makes) : -ENOENT;

    TRY(parent == -ENOENT ? 0 : parent);
    if (parent >= 0 && makes && S_ISLNK(spot->mode)) {
        char target[PATH_MAX];

        (void)snprintf(target, sizeof target, "%.*s", (int)operation->target.size,
                       operation->target.data);
        return symlinkat(target, parent, spot_name(spot)) ? -errno : 0;
    }
    if (parent >= 0 && makes && S_ISDIR(spot->mode) && mkdirat(parent, spot_name(spot), S_IRWXU) &&
        errno != EEXIST)
        return -errno;
    return parent >= 0 && (S_ISREG(spot->mode) || S_ISDIR(spot->mode))
               ? save_contents(parent, operation)
               : 0;
}

static int save_naming(int folder, const struct operation *operation)
{
    AUTO_CLOSE int from = open_parent(folder, &operation->from, false);
    const char *name = spot_name(&operation->from);
    struct stat status;

    if (from == -ENOENT ||
        (from >= 0 && fstatat(from, name, &status, AT_SYMLINK_NOFOLLOW) && errno == ENOENT))
        return 0;
    TRY(from);
    if (operation->kind == OPERATION_REMOVE)
        return unlinkat(from, name, S_ISDIR(operation->from.mode) ? AT_REMOVEDIR : 0) &&
                       errno != ENOTEMPTY
                   ? -errno
                   : 0;
    AUTO_CLOSE int to = open_parent(folder, &operation->to, true);

    TRY(to);
    if (operation->kind == OPERATION_LINK)
        return linkat(from, name, to, spot_name(&operation->to), 0) ? -errno : 0;
    return renameat(from, name, to, spot_name(&operation->to)) ? -errno : 0;
}

int save_operation(int folder, const struct operation *operation)
{
    return operation_has_from(operation) ? save_naming(folder, operation)
                                         : save_at(folder, operation);
}
