#include "tools/restore/attributes.h"

#include <linux/limits.h>
#include <string.h>

#define SECURITY_PREFIX "security." /* capabilities and labels */

struct xattr_names {
    char bytes[XATTR_LIST_MAX];
    int size;
};

struct xattr_work {
    struct xattr_names wanted, present;
    uint8_t values[2][XATTR_SIZE_MAX];
};

#define EACH_NAME(name, names)                                                                     \
    for (const char *(name) = (names)->bytes; (name) < (names)->bytes + (names)->size;             \
         (name) += strlen(name) + 1)

static int list_names(struct target target, struct xattr_names *out)
{
    const int size = target_get_xattr(target, NULL, out->bytes, sizeof out->bytes);

    out->size = size < 0 ? 0 : size;
    return size == -EOPNOTSUPP ? 0 : size;
}

static bool has_name(const struct xattr_names *names, const char *wanted)
{
    EACH_NAME (name, names)
        if (strcmp(name, wanted) == 0)
            return true;
    return false;
}

static bool has_prefix(const char *name, const char *prefix)
{
    return strncmp(name, prefix, strlen(prefix)) == 0;
}

static bool is_skipped(const struct likeness *like, const char *name)
{
    if (has_prefix(name, "system."))
        return !has_prefix(name, "system.posix_acl_") ||
               (like->skips_acl && strcmp(name, ACCESS_ACL_XATTR) == 0);
    return like->is_abroad && has_prefix(name, SECURITY_PREFIX);
}

/* These two return 1 if anything differs and is not to be changed. */

static int match_xattr(const struct likeness *like, struct target other, const char *name,
                       struct xattr_work *work, bool changes)
{
    if (is_skipped(like, name))
        return 0;
    if (!has_name(&work->wanted, name))
        return changes ? target_remove_xattr(other, name) : 1;
    const int size = target_get_xattr(like->from, name, work->values[0], XATTR_SIZE_MAX);

    TRY(size);
    if (has_name(&work->present, name) &&
        target_get_xattr(other, name, work->values[1], XATTR_SIZE_MAX) == size &&
        memcmp(work->values[0], work->values[1], size) == 0)
        return 0;
    return changes ? target_set_xattr(other, name, span_of(work->values[0], size)) : 1;
}

static int match_xattrs(const struct likeness *like, struct target other, bool changes)
{
    AUTO_FREE struct xattr_work *work = malloc(sizeof *work);
    int result = 0;

    if (!work)
        return -ENOMEM;
    TRY(list_names(like->from, &work->wanted));
    TRY(list_names(other, &work->present));
    /* The ACL comes last, since it can take away the right to set the others. */
    for (int is_acl = 0; is_acl < 2; is_acl++) {
        EACH_NAME (name, &work->present)
            if ((strcmp(name, ACCESS_ACL_XATTR) == 0) == is_acl && !has_name(&work->wanted, name)) {
                const int matched = match_xattr(like, other, name, work, changes);

                result = result ?: matched;
            }
        EACH_NAME (name, &work->wanted)
            if ((strcmp(name, ACCESS_ACL_XATTR) == 0) == is_acl) {
                const int matched = match_xattr(like, other, name, work, changes);

                result = result ?: matched;
            }
    }
    return result;
}

static bool sets_group(const struct likeness *like)
{
    return geteuid() == 0 || like->stat.st_gid == getegid() || group_member(like->stat.st_gid);
}

static bool owner_differs(const struct likeness *like, const struct stat *status)
{
    return (geteuid() == 0 && status->st_uid != like->stat.st_uid) ||
           (sets_group(like) && status->st_gid != like->stat.st_gid);
}

/* A program must not come to run as someone other than its owner meant. */
static mode_t mode_of(const struct likeness *like)
{
    mode_t mode = like->stat.st_mode & ALLPERMS;

    if (S_ISDIR(like->stat.st_mode))
        return mode;
    if (like->is_abroad || (geteuid() != 0 && like->stat.st_uid != geteuid()))
        mode &= ~S_ISUID;
    return like->is_abroad || !sets_group(like) ? mode & ~S_ISGID : mode;
}

int likeness_differs(const struct likeness *like, struct target other, const struct stat *status)
{
    const mode_t mode = status->st_mode & ALLPERMS;

    if (owner_differs(like, status) ||
        (mode != mode_of(like) && mode != (like->stat.st_mode & ALLPERMS)))
        return 1;
    return match_xattrs(like, other, false);
}

/* In this order, because a change of owner clears capabilities and set-id bits. */
int likeness_give(const struct likeness *like, struct target other)
{
    const mode_t needed = S_IRUSR | S_IWUSR;
    const bool has_mode = !S_ISLNK(like->stat.st_mode);
    mode_t mode = mode_of(like);
    struct stat status;
    int results[4] = {0};

    TRY(target_stat(other, &status));
    if (owner_differs(like, &status))
        results[0] = target_set_owner(other, geteuid() == 0 ? like->stat.st_uid : (uid_t)-1,
                                      like->stat.st_gid);
    if (results[0] < 0)
        mode &= ~(S_ISUID | S_ISGID);
    if (has_mode && geteuid() != 0 && (status.st_mode & needed) != needed)
        TRY(target_set_mode(other, (status.st_mode & ALLPERMS) | needed));
    results[1] = match_xattrs(like, other, true);
    /* With an ACL, the group's bits are only its mask. */
    if (results[1] < 0 && (target_get_xattr(like->from, ACCESS_ACL_XATTR, NULL, 0) > 0 ||
                           target_get_xattr(other, ACCESS_ACL_XATTR, NULL, 0) > 0))
        mode &= ~(S_IRWXG | S_IRWXO);
    TRY(target_stat(other, &status));
    if (has_mode && (status.st_mode & ALLPERMS) != mode)
        results[2] = target_set_mode(other, mode);
    if (!times_are_equal(status.st_mtim, like->stat.st_mtim))
        results[3] = target_set_times(other, &like->stat);
    return results[0] ?: results[1] ?: results[2] ?: results[3];
}

bool likeness_drops_privileges(const struct likeness *like)
{
    AUTO_FREE struct xattr_names *names = like->is_abroad ? malloc(sizeof *names) : NULL;

    if (names && list_names(like->from, names) > 0)
        EACH_NAME (name, names)
            if (has_prefix(name, SECURITY_PREFIX))
                return true;
    return mode_of(like) != (like->stat.st_mode & ALLPERMS);
}
