#include "ganesha-fsal/usage/users.h"

#include "common/clock.h"

#define COMPLAINT_GAP_NS (60 * NS_PER_S)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct user_counts *users; /* under the lock */

struct user_counts *users_current(void)
{
    WITH_LOCK(&lock);
    struct user_counts *user;

    HASH_FIND(hh, users, &op_ctx->creds.caller_uid, sizeof user->uid, user);
    if (user)
        return user;
    user = gsh_calloc(1, sizeof *user);
    user->uid = op_ctx->creds.caller_uid;
    HASH_ADD(hh, users, uid, sizeof user->uid, user);
    if (!user->hh.tbl)
        abort(); /* as gsh_calloc does */
    return user;
}

void users_note_refusal(struct user_counts *user, const char *setting)
{
    const int64_t now_ns = clock_now_ns();

    if (now_ns < user->quiet_until_ns)
        return;
    user->quiet_until_ns = now_ns + COMPLAINT_GAP_NS;
    LogWarn(COMPONENT_FSAL, "uid %u has reached %s, and is refused; raise that if they need more",
            user->uid, setting);
}

static int count_own(struct handle *root, const char *name, struct handle *entry, void *count)
{
    struct facts facts;

    (void)root, (void)name;
    if (!handle_is_directory(entry))
        return 0;
    TRY(below_facts(entry, &facts));
    *(uint64_t *)count += facts.owner == op_ctx->creds.caller_uid;
    return 0;
}

int users_check_volumes(struct handle *root)
{
    uint64_t count = 0;
    const int result = below_list(root, count_own, &count);

    /* A listing fails if someone deletes a volume under it. */
    TRY(result == -ENOENT || result == -ESTALE ? -EAGAIN : result);
    if (count < export_current()->limits.volumes_per_user)
        return 0;
    users_note_refusal(users_current(), "volumes_per_user");
    return -EMLINK;
}

MODULE_FINI static void drop_all(void)
{
    struct user_counts *user = users;

    HASH_CLEAR(hh, users);
    for (struct user_counts *next; user; user = next) {
        next = user->hh.next;
        gsh_free(user);
    }
}
