#include "cli/fstab/trust.h"

#include "common/text.h"

#include <limits.h>
#include <string.h>
#include <sys/stat.h>

enum {
    LINKS_MAX = 40 /* as in the kernel */
};

/* An ACL that lets anyone write shows in the group's bits. */
static bool is_closed(const struct stat *status)
{
    bool is_sticky_folder = S_ISDIR(status->st_mode) && (status->st_mode & S_ISVTX);

    return status->st_uid == 0 && (S_ISLNK(status->st_mode) || is_sticky_folder ||
                                   !(status->st_mode & (S_IWGRP | S_IWOTH)));
}

/* Puts the target of a link in place of the first length bytes of the path, which name that link.
 */
static int expand_link(char path[PATH_MAX], const char *link, size_t length)
{
    char target[PATH_MAX];
    char joined[PATH_MAX];
    ssize_t size = readlink(link, target, sizeof target);

    if (size <= 0)
        return -EINVAL;
    TRY(text_format(joined, sizeof joined, "%.*s%.*s%s",
                    *target == '/' ? 0 : (int)(strrchr(link, '/') + 1 - link), link, (int)size,
                    target, path + length));
    return text_format(path, PATH_MAX, "%s", joined);
}

/* Unlike lstat, it asks nothing of a file system that is mounted there. */
static bool is_link(const char *path)
{
    char first;

    return readlink(path, &first, 1) > 0;
}

static bool walk(const char *path, bool end_may_be_open)
{
    AUTO_FREE char *here = *path == '/' ? strdup("") : getcwd(NULL, 0);
    char whole[PATH_MAX];
    char part[PATH_MAX];
    unsigned links = 0;
    struct stat status = {0};

    if (!here || text_format(whole, sizeof whole, "%s/%s", here, path) < 0)
        return false;
    for (size_t length = 0; whole[length];) {
        length += 1 + strcspn(whole + length + 1, "/");
        if (text_format(part, sizeof part, "%.*s", (int)length, whole) < 0)
            return false;
        /* The status is still the parent's. In a sticky one, an entry's owner can replace it. */
        if (end_may_be_open && !whole[length + strspn(whole + length, "/")] &&
            !(status.st_mode & (S_IWGRP | S_IWOTH)) && !is_link(part))
            return true;
        if (lstat(part, &status) || !is_closed(&status))
            return false;
        if (!S_ISLNK(status.st_mode))
            continue;
        if (++links > LINKS_MAX || expand_link(whole, part, length) < 0)
            return false;
        length = 0;
    }
    return true;
}

bool trust_is_roots_alone(const char *path)
{
    return walk(path, false);
}

bool trust_is_fixed_place(const char *path)
{
    return walk(path, true);
}
