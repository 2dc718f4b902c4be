#include "ganesha-fsal/compat.h"

#include "common/text.h"
#include "common/user_table_watch.h"
#include "ganesha-fsal/hook/service/users.h"
#include "rpcsec_gss/context.h"

#include <rpc/gss_internal.h>
#include <string.h>

static struct user_table_watch table = {.lock = PTHREAD_MUTEX_INITIALIZER};
static bool covers_all;

__attribute__((constructor)) static void read_settings(void)
{
    static char logins_path[PATH_MAX];
    const char *scope = getenv("RTNFS_USERS_SCOPE");
    const char *policy = getenv("RTNFS_POLICY");

    if (!policy ||
        text_format(logins_path, sizeof logins_path, "%s/" USER_TABLE_LOGINS, policy) < 0)
        return;
    table.path = getenv("RTNFS_USERS");
    table.logins_path = logins_path;
    covers_all = table.path && scope && strcmp(scope, "all") == 0;
}

bool users_cover_all(void)
{
    return covers_all;
}

bool users_find_principal(const char *principal, struct user *out)
{
    return table.path && user_table_admit(&table, principal, out);
}

bool users_recall(const char *principal, struct user *out)
{
    return table.path && user_table_recall(&table, principal, out);
}

static bool look_up(const struct svc_rpc_gss_data *context, bool may_ask, struct user *out)
{
    char name[sizeof out->principal];

    if (text_format(name, sizeof name, "%.*s", (int)context->cname.length,
                    (const char *)context->cname.value) < 0)
        return false;
    return (users_recall(name, out) || (may_ask && users_find_principal(name, out))) &&
           (!out->first_login || context_login_time(context->ctx) >= out->first_login);
}

bool users_recall_context(const struct svc_rpc_gss_data *context, struct user *out)
{
    return look_up(context, false, out);
}

bool users_find_context(const struct svc_rpc_gss_data *context, struct user *out)
{
    return look_up(context, true, out);
}

bool users_name_uid(uint32_t uid, char principal[256])
{
    return table.path && user_table_names_uid(&table, uid, principal);
}

bool users_find_uid(uid_t uid, struct user *out)
{
    return table.path && user_table_lists_uid(&table, uid, out);
}
