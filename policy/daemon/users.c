#include "policy/daemon/users.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/pool.h"
#include "common/text.h"
#include "common/user_table_watch.h"
#include "policy/members.h"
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

const char *users_former_name(const struct call *call, const char *principal)
{
    const struct admission *admission = admissions_find(&call->admissions, principal);

    return admission && admission->is_renamed &&
                   members_find(call->volume_id, admission->acts_as.principal,
                                &(struct listed_member){0}) == 0
               ? admission->acts_as.principal
               : principal;
}

const char *users_present_name(const struct admissions *admissions, const char *principal)
{
    const struct admission *admission = admissions_find_renamed(admissions, principal);

    return admission ? admission->principal : principal;
}

static int qualify(const char *name, const char *model, char out[256])
{
    return text_format(out, 256, "%s%s", name,
                       (strchr(name, '@') ? NULL : strrchr(model, '@')) ?: "");
}

/* A name from before an import comes first. One that nobody has taken up can still be revoked. */
static bool is_former_name(const struct call *call, const char *name, char out[256])
{
    if (qualify(name, call->caller, out) < 0)
        return false;
    return admissions_find_renamed(&call->admissions, out) ||
           (call->revoking && user_table_lists(&table, out) && !users_still_has(out));
}

int users_resolve(const struct call *call, const char *name, char out[256])
{
    char given[256];

    if (!name)
        return call_malformed(call);
    if (*name == '@')
        return FAIL(call->fault, FAULT_USAGE, "'%.100s' is a group; name a user here", name);
    if (is_former_name(call, name, out))
        return 0;
    if (qualify(name, call->login ?: call->caller, given) == 0) {
        const bool is_fresh = consult_directory(given);

        if (users_still_has(given) || (call->revoking && user_table_lists(&table, given)))
            return text_format(out, 256, "%s", users_former_name(call, given));
        if (user_table_lists(&table, given))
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
