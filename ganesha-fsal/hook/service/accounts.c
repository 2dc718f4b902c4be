/*
 * Ganesha asks the C library for a caller's groups. Users in the table need no system account. If
 * other callers go by the site's own mapping, the system's answer comes first, since Ganesha keeps
 * one answer for them all.
 */
#include "ganesha-fsal/hook/interpose.h"
#include "ganesha-fsal/hook/service/users.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <string.h>

EXPORTED int getpwuid_r(uid_t uid, struct passwd *resultbuf, char *buffer, size_t buflen,
                        struct passwd **result)
{
    struct user user;
    char *empty;

    if (!users_find_uid(uid, &user))
        return NEXT(getpwuid_r)(uid, resultbuf, buffer, buflen, result);
    if (!users_cover_all()) {
        int error = NEXT(getpwuid_r)(uid, resultbuf, buffer, buflen, result);

        if (error == ERANGE || *result)
            return error;
    }
    *result = NULL;
    if (strlen(user.principal) >= buflen)
        return ERANGE;
    empty = stpcpy(buffer, user.principal);
    *resultbuf = (struct passwd){buffer, empty, user.uid, user.gid, empty, empty, empty};
    *result = resultbuf;
    return 0;
}

EXPORTED int getgrouplist(const char *user, gid_t group, gid_t *groups, int *ngroups)
{
    struct user found;
    int room = *ngroups;

    if (!users_recall(user, &found) || found.gid != group)
        return NEXT(getgrouplist)(user, group, groups, ngroups);
    *ngroups = 1;
    if (room < 1)
        return -1;
    groups[0] = group;
    return 1;
}
