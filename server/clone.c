#include "server/clone.h"

#include "common/files.h"
#include "format/sizes.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/param.h>
#include <sys/sendfile.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

enum {
    SALVAGE_BYTES = 1 << 20, /* after a failure, before the quick way is tried again */
    PIECE_BYTES = 256 << 10,
};

bool is_disk_failure(int result)
{
    return result == -EIO || result == -EBADMSG || result == -EUCLEAN;
}

static ssize_t copy_some(int from, int to, off_t at, size_t size)
{
    off_t in = at;
    off_t out = at;
    ssize_t done = copy_file_range(from, &in, to, &out, size, 0);

    if (done >= 0 || (errno != EXDEV && errno != EINVAL && errno != EOPNOTSUPP && errno != ENOSYS))
        return done;
    return lseek(to, at, SEEK_SET) < 0 ? -1 : sendfile(to, from, &in, size);
}

/* As CephFS is, for a server. */
static bool is_on_fuse(int fd)
{
    struct statfs facts;

    return fstatfs(fd, &facts) == 0 && facts.f_type == FUSE_SUPER_MAGIC;
}

/* Like copy_some, but leaves a hole for each block of zeros, since ceph-fuse reports none. */
static ssize_t copy_sparsely(int from, int to, off_t at, size_t size)
{
    uint8_t piece[PIECE_BYTES];
    const ssize_t got = pread(from, piece, MIN(size, sizeof piece), at);

    for (ssize_t start = 0, end = 0; start < got; start = end += BLOCK_BYTES) {
        while (end < got && !bytes_are_zero(piece + end, MIN(BLOCK_BYTES, got - end)))
            end = MIN(end + BLOCK_BYTES, got);
        if (end > start && (lseek(to, at + start, SEEK_SET) < 0 ||
                            fd_write_all(to, span_of(piece + start, end - start)) < 0))
            return -1;
    }
    return got;
}

/* Block by block, which also tells the original's failures from the copy's. */
static int salvage(int from, int to, off_t at, off_t end, struct clone_loss *loss)
{
    uint8_t block[BLOCK_BYTES];

    while (at < end) {
        const off_t size = MIN(end - at, BLOCK_BYTES - at % BLOCK_BYTES);
        const ssize_t got = pread(from, block, size, at);

        if (got < 0 && is_disk_failure(-errno)) {
            loss->bytes += size;
            at += size;
            continue;
        }
        if (got == 0)
            return -ESTALE;
        if (got < 0 || lseek(to, at, SEEK_SET) < 0)
            return -errno;
        TRY(fd_write_all(to, span_of(block, got)));
        at += got;
    }
    return 0;
}

int clone_contents(int from, int to, const struct stat *status, uint64_t *bytes,
                   struct clone_loss *loss)
{
    const bool on_fuse = is_on_fuse(from);
    __typeof__(copy_some) *copy = on_fuse ? copy_sparsely : copy_some;

    /* The kernel may have kept pages from an earlier pass that Ganesha has overwritten since. */
    if (on_fuse)
        posix_fadvise(from, 0, 0, POSIX_FADV_DONTNEED);
    for (off_t at = 0; at < status->st_size;) {
        const off_t data = lseek(from, at, SEEK_DATA);
        const off_t hole = data < 0 ? data : lseek(from, data, SEEK_HOLE);

        if ((hole < 0 && errno == ENXIO) || data >= status->st_size)
            break;
        const off_t end = hole < 0 ? status->st_size : MIN(hole, status->st_size);
        at = MAX(at, data);
        ssize_t done = hole < 0 ? -1 : copy(from, to, at, end - at);
        if (done < 0 && is_disk_failure(-errno)) {
            done = MIN(end - at, SALVAGE_BYTES);
            TRY(salvage(from, to, at, at + done, loss));
        }
        if (done <= 0) /* with none, it has been cut meanwhile */
            return done < 0 ? -errno : -ESTALE;
        at += done;
        *bytes += done;
    }
    return ftruncate(to, status->st_size) ? -errno : 0;
}

static int miss_xattrs(int result, struct clone_loss *loss)
{
    if (!is_disk_failure(result))
        return result == -ENOTSUP || result == -ENODATA ? 0 : result;
    loss->xattrs = true;
    return 0;
}

static int clone_xattrs(int from, int to, struct clone_loss *loss)
{
    char names[XATTR_LIST_MAX];
    char value[XATTR_SIZE_MAX];
    const ssize_t size = flistxattr(from, names, sizeof names);

    if (size < 0)
        return miss_xattrs(-errno, loss);
    for (const char *name = names; name < names + size; name += strlen(name) + 1) {
        if (strncmp(name, "user.", strlen("user.")) != 0)
            continue;
        const ssize_t length = fgetxattr(from, name, value, sizeof value);
        if (length < 0)
            TRY(miss_xattrs(-errno, loss));
        else if (fsetxattr(to, name, value, length, 0))
            return -errno;
    }
    return 0;
}

int clone_attributes(int from, int to, const struct stat *status, struct clone_loss *loss)
{
    TRY(clone_xattrs(from, to, loss));
    if (fchown(to, status->st_uid, status->st_gid) || fchmod(to, status->st_mode & ALLPERMS) ||
        futimens(to, (struct timespec[]){status->st_atim, status->st_mtim}))
        return -errno;
    return clone_finish(to);
}

int clone_finish(int to)
{
    /* There syncfs does nothing, and only a close tells of a write that a full pool dropped. */
    return is_on_fuse(to) && (fsync(to) || close(fcntl(to, F_DUPFD_CLOEXEC, 0))) ? -errno : 0;
}
