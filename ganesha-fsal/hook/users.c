#include "ganesha-fsal/hook/users.h"

#include "common/roster_watch.h"
#include "common/text.h"

#include <string.h>

static struct roster_watch table = {.lock = PTHREAD_MUTEX_INITIALIZER};
static bool covers_all;

__attribute__((constructor)) static void read_settings(void)
{
    const char *scope = getenv("RTNFS_USERS_SCOPE");

    table.path = getenv("RTNFS_USERS");
    covers_all = table.path && scope && strcmp(scope, "all") == 0;
}

bool users_in_use(void)
{
    return table.path;
}

bool users_cover_all(void)
{
    return covers_all;
}

bool users_find_principal(const char *principal, struct user *out)
{
    return table.path && roster_admit(&table, principal, out);
}

bool users_recall(const char *principal, struct user *out)
{
    return table.path && roster_recall(&table, principal, out);
}

bool users_still_has(struct span principal)
{
    struct user user;
    char name[sizeof user.principal];

    return !table.path || (text_format(name, sizeof name, "%.*s", (int)principal.size,
                                       (const char *)principal.data) == 0 &&
                           users_recall(name, &user));
}

bool users_find_uid(uid_t uid, struct user *out)
{
    return table.path && roster_lists_uid(&table, uid, out);
}
