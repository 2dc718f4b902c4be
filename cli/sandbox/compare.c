#include "cli/sandbox/compare.h"

#include "cli/sandbox/overlay.h"
#include "common/text.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <sys/xattr.h>

enum {
    CHUNK_BYTES = 1024 * 1024
};

static int failure(void)
{
    return errno == EACCES ? 1 : -errno;
}

static off_t next_data(int fd, off_t offset, off_t size)
{
    const off_t found = lseek(fd, offset, SEEK_DATA);

    return found >= 0 ? found : errno == ENXIO ? size : offset;
}

static int read_exactly(int fd, char *buffer, size_t size, off_t offset)
{
    for (size_t done = 0; done < size;) {
        const ssize_t got = pread(fd, buffer + done, size - done, offset + (off_t)done);

        if (got <= 0)
            return got ? failure() : 1;
        done += got;
    }
    return 0;
}

static int compare_bytes(const struct compared *a, const struct compared *b)
{
    const off_t size = a->status.st_size;
    AUTO_FREE char *bytes = malloc(2 * CHUNK_BYTES);
    AUTO_CLOSE int first = openat(a->directory, a->name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    AUTO_CLOSE int second =
        first < 0 ? -1 : openat(b->directory, b->name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    int result = !bytes ? -ENOMEM : second < 0 ? failure() : 0;

    for (off_t at = 0; result == 0 && at < size; at += CHUNK_BYTES) {
        const off_t starts[] = {next_data(first, at, size), next_data(second, at, size)};

        at = MIN(starts[0], starts[1]);
        const size_t length = MIN(size - at, CHUNK_BYTES);

        result = read_exactly(first, bytes, length, at)
                     ?: read_exactly(second, bytes + length, length, at)
                     ?: memcmp(bytes, bytes + length, length) != 0;
    }
    return result;
}

static int compare_targets(const struct compared *a, const struct compared *b)
{
    char first[PATH_MAX] = "";
    char second[PATH_MAX] = "";

    if (readlinkat(a->directory, a->name, first, sizeof first) < 0 ||
        readlinkat(b->directory, b->name, second, sizeof second) < 0)
        return failure();
    return memcmp(first, second, sizeof first) != 0;
}

int compare_contents(const struct compared *a, const struct compared *b)
{
    const mode_t type = a->status.st_mode & S_IFMT;

    if (type != (b->status.st_mode & S_IFMT))
        return 1;
    if (type == S_IFREG)
        return a->status.st_size != b->status.st_size ? 1 : compare_bytes(a, b);
    return type == S_IFLNK ? compare_targets(a, b) : a->status.st_rdev != b->status.st_rdev;
}

struct xattrs {
    char path[NAME_MAX + 32];
    char names[XATTR_LIST_MAX];
    ssize_t size;
    size_t count;
    char value[XATTR_SIZE_MAX];
};

/* SELinux labels the upper layer by itself. */
static bool counts(const char *name)
{
    return !overlay_is_own_xattr(name) && strcmp(name, "security.selinux") != 0;
}

static int list_xattrs(const struct compared *entry, struct xattrs *out)
{
    TRY(text_format(out->path, sizeof out->path, "/proc/self/fd/%d/%s", entry->directory,
                    entry->name));
    out->size = llistxattr(out->path, out->names, sizeof out->names);
    out->count = 0;
    for (ssize_t at = 0; at < out->size; at += (ssize_t)strlen(out->names + at) + 1)
        out->count += counts(out->names + at);
    return out->size < 0 ? failure() : 0;
}

static int compare_xattr(struct xattrs *a, struct xattrs *b, const char *name)
{
    const ssize_t first = lgetxattr(a->path, name, a->value, sizeof a->value);
    const ssize_t second = first < 0 ? -1 : lgetxattr(b->path, name, b->value, sizeof b->value);

    if (second < 0)
        return errno == ENODATA ? 1 : failure();
    return first != second || memcmp(a->value, b->value, first) != 0;
}

static int compare_xattrs(const struct compared *a, const struct compared *b)
{
    AUTO_FREE struct xattrs *both = malloc(2 * sizeof *both);

    if (!both)
        return -ENOMEM;
    int result =
        list_xattrs(a, &both[0]) ?: list_xattrs(b, &both[1]) ?: both[0].count != both[1].count;

    for (const char *name = both->names; result == 0 && name < both->names + both->size;
         name += strlen(name) + 1)
        result = counts(name) ? compare_xattr(&both[0], &both[1], name) : 0;
    return result;
}

int compare_attributes(const struct compared *a, const struct compared *b)
{
    const struct stat *first = &a->status;
    const struct stat *second = &b->status;

    if (first->st_mode != second->st_mode || first->st_uid != second->st_uid ||
        first->st_gid != second->st_gid)
        return 1;
    if (!S_ISDIR(first->st_mode) && (first->st_mtim.tv_sec != second->st_mtim.tv_sec ||
                                     first->st_mtim.tv_nsec != second->st_mtim.tv_nsec))
        return 1;
    return compare_xattrs(a, b);
}
