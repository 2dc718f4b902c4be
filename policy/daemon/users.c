#include "policy/daemon/users.h"

#include "common/roster_watch.h"
#include "common/text.h"

#include <string.h>

static struct roster_watch table = {.path = "users", .lock = PTHREAD_MUTEX_INITIALIZER};

bool users_has(const char *principal)
{
    struct user user;

    return roster_admit(&table, principal, &user);
}

bool users_still_has(const char *principal)
{
    struct user user;

    return roster_recall(&table, principal, &user);
}

int users_resolve(const struct call *call, const char *name, char out[256])
{
    const char *realm = strrchr(call->caller, '@');

    if (!name)
        return call_malformed(call);
    if (*name == '@')
        return FAIL(call->fault, FAULT_USAGE, "'%.100s' is a group; name a user here", name);
    if (text_format(out, 256, "%s%s", name, realm && !strchr(name, '@') ? realm : "") == 0) {
        if (users_has(out) || (call->revoking && roster_lists(&table, out)))
            return 0;
        if (roster_lists(&table, out))
            return FAIL(call->fault, FAULT_OTHER,
                        "user '%.100s' has been removed from the server; leave them out", name);
    }
    return FAIL(call->fault, FAULT_OTHER,
                "unknown user '%.100s'; check the name, or have them added to the server", name);
}
