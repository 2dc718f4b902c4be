#include "tools/decrypt/attributes.h"

#include "object/extensions.h"

#define ACCESS_ACL "system.posix_acl_access"
#define SECURITY_PREFIX "security." /* capabilities and labels, which do as set-id bits do */

/* No refusal ends the extraction: ENOSPC here means that this one inode has no more room. */
static void restore_xattr(struct report *report, struct target target, struct span list,
                          const char *name)
{
    struct span value;

    if (extensions_xattr(list, name, &value) < 0)
        return;
    if (!report->settings->suid && strncmp(name, SECURITY_PREFIX, strlen(SECURITY_PREFIX)) == 0) {
        report_finding(report, geteuid() == 0 ? DECRYPT_NEEDS_SUID : DECRYPT_NEEDS_ROOT,
                       "the xattr %s", name);
        return;
    }
    int result = target_set_xattr(target, name, value);
    if (result == -EPERM && geteuid() != 0)
        report_finding(report, DECRYPT_NEEDS_ROOT, "the xattr %s", name);
    else if (result < 0)
        report_finding(report, DECRYPT_NOT_KEPT, "the xattr %s, of %zu bytes: %s", name, value.size,
                       strerror(-result));
}

static int restore_xattrs(struct report *report, struct target target, struct span list)
{
    AUTO_FREE char *names = malloc(list.size + 1);
    struct writer out = writer_of(names, list.size);

    if (!names)
        return -ENOMEM;
    extensions_xattr_names(list, &out);
    for (const char *name = names; name < names + out.size; name += strlen(name) + 1)
        if (strcmp(name, ACCESS_ACL) != 0)
            restore_xattr(report, target, list, name);
    /* Last, since it can take away the right to set the others. */
    restore_xattr(report, target, list, ACCESS_ACL);
    return 0;
}

/* A program must not come to run as someone other than its owner meant. */
static mode_t mode_for(const struct stat *stat, bool owner_kept)
{
    mode_t mode = stat->st_mode & ALLPERMS;

    if (owner_kept || S_ISDIR(stat->st_mode))
        return mode;
    if (stat->st_uid != geteuid())
        mode &= ~S_ISUID;
    return stat->st_gid == getegid() ? mode : mode & ~S_ISGID;
}

/* In this order, because a change of owner clears capabilities and set-id bits. */
int attributes_restore(struct report *report, struct target target, const struct stored *stored)
{
    const struct stat *stat = &stored->view.version->meta.stat;
    int owned = -EPERM;

    if (geteuid() == 0) {
        owned = target_set_owner(target, stat->st_uid, stat->st_gid);
        TRY(report_not_kept(report, owned, "its owner"));
    }
    TRY(restore_xattrs(report, target, stored->extensions));

    /* To chown, -1 means no change. */
    const mode_t possible =
        mode_for(stat, owned == 0 && stat->st_uid != (uid_t)-1 && stat->st_gid != (gid_t)-1);
    /* Any key holder could have chosen them. A directory's run nothing. */
    const mode_t mode = report->settings->suid || S_ISDIR(stat->st_mode)
                            ? possible
                            : possible & ~(S_ISUID | S_ISGID);
    if (mode != (stat->st_mode & ALLPERMS))
        report_finding(report,
                       possible == (stat->st_mode & ALLPERMS) ? DECRYPT_NEEDS_SUID
                                                              : DECRYPT_NEEDS_ROOT,
                       "its set-id bits");
    if (!S_ISLNK(stat->st_mode))
        TRY(report_not_kept(report, target_set_mode(target, mode), "its mode"));
    return report_not_kept(report, target_set_times(target, stat), "its times");
}
