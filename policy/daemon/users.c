#include "policy/daemon/users.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/pool.h"
#include "common/text.h"
#include "common/user_table_watch.h"
#include "rpcsec_gss/acceptor.h"

#include <string.h>

#define PATIENCE_NS NS_PER_S

static struct user_table_watch table = {
    .path = "users", .logins_path = USER_TABLE_LOGINS, .lock = PTHREAD_MUTEX_INITIALIZER};

/* One question at a time. Its thread lasts as long as the process, since it may never return. */
static struct {
    struct pool *pool;
    struct job job;
    char principal[256]; /* fixed while it is pending */
    int64_t deadline_ns; /* zero until this turn's first question */

    pthread_mutex_t lock;
    pthread_cond_t answered;
    bool is_pending; /* under lock */
} inquiry = {.lock = PTHREAD_MUTEX_INITIALIZER, .answered = PTHREAD_COND_INITIALIZER};

/* The table remembers the answer, however late it comes. */
static void run_inquiry(struct job *job)
{
    struct user user;

    (void)job;
    user_table_admit(&table, inquiry.principal, &user);
    WITH_LOCK(&inquiry.lock);
    inquiry.is_pending = false;
    pthread_cond_signal(&inquiry.answered);
}

/* False if the directory has had its say on this name too late, or not at all. */
static bool consult_directory(const char *principal)
{
    if (!user_table_leaves_to_system(&table, principal))
        return true;
    WITH_LOCK(&inquiry.lock);
    if (inquiry.is_pending || (!inquiry.pool && pool_new(1, &inquiry.pool) < 0) ||
        text_format(inquiry.principal, sizeof inquiry.principal, "%s", principal) < 0)
        return false;
    if (!inquiry.deadline_ns)
        inquiry.deadline_ns = clock_now_ns() + PATIENCE_NS;
    inquiry.is_pending = true;
    inquiry.job.run = run_inquiry;
    pool_submit(inquiry.pool, &inquiry.job);
    while (inquiry.is_pending)
        if (!cond_wait_until(&inquiry.answered, &inquiry.lock, inquiry.deadline_ns))
            break;
    return !inquiry.is_pending;
}

void users_begin_turn(void)
{
    inquiry.deadline_ns = 0;
}

bool users_has(const char *principal)
{
    const bool is_fresh = consult_directory(principal);
    const bool found = users_still_has(principal);

    if (!found && !is_fresh)
        log_warning("refused %s, since the directory of accounts is slow; check it with 'getent "
                    "passwd', or run 'rtnfs server add-user'",
                    principal);
    return found;
}

int64_t users_first_login(const char *principal)
{
    struct user user;

    return user_table_recall(&table, principal, &user) ? user.first_login : ACCEPTOR_NO_LOGIN;
}

bool users_still_has(const char *principal)
{
    return users_first_login(principal) != ACCEPTOR_NO_LOGIN;
}

int users_resolve(const struct call *call, const char *name, char out[256])
{
    const char *realm = strrchr(call->caller, '@');

    if (!name)
        return call_malformed(call);
    if (*name == '@')
        return FAIL(call->fault, FAULT_USAGE, "'%.100s' is a group; name a user here", name);
    if (text_format(out, 256, "%s%s", name, realm && !strchr(name, '@') ? realm : "") == 0) {
        const bool is_fresh = consult_directory(out);

        if (users_still_has(out) || (call->revoking && user_table_lists(&table, out)))
            return 0;
        if (user_table_lists(&table, out))
            return FAIL(call->fault, FAULT_OTHER,
                        "user '%.100s' has been removed from the server; leave them out", name);
        if (!is_fresh)
            return FAIL(call->fault, FAULT_OTHER,
                        "the server's directory of accounts is slow to say who '%.100s' is; try "
                        "again, or have them added to the server",
                        name);
    }
    return FAIL(call->fault, FAULT_OTHER,
                "unknown user '%.100s'; check the name, or have them added to the server", name);
}
