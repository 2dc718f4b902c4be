#include "common/user_table_watch.h"

#include "common/clock.h"
#include "common/files.h"
#include "common/log.h"

#include <fcntl.h>
#include <string.h>
#include <uthash.h>

#define FOLLOW_INTERVAL_NS NS_PER_S

struct account {
    struct user user;
    bool clashes;
    uint64_t compared_at; /* the load of the table for which that holds, or zero */
    UT_hash_handle hh;
};

static bool is_same_time(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

static bool is_unchanged(const struct stat *before, const struct stat *now)
{
    return before->st_ino == now->st_ino && before->st_size == now->st_size &&
           is_same_time(before->st_ctim, now->st_ctim) &&
           is_same_time(before->st_mtim, now->st_mtim);
}

/*
 * A link may lead to shared storage, which is too slow to ask on every call. So it is followed once
 * a second, and when a command has touched the link itself.
 */
static bool is_current(struct user_table_watch *watch)
{
    struct stat now;

    if (lstat(watch->path, &now))
        return false;
    if (!S_ISLNK(now.st_mode))
        return is_unchanged(&watch->loaded, &now);
    if (is_unchanged(&watch->link, &now) &&
        clock_now_ns() < watch->followed_ns + FOLLOW_INTERVAL_NS)
        return true;
    watch->link = now;
    watch->followed_ns = clock_now_ns();
    return stat(watch->path, &now) == 0 && is_unchanged(&watch->loaded, &now);
}

/* The caller frees *out, even after a failure. */
static int read_text(const char *path, struct stat *status, char **out)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    size_t size;

    if (fd < 0 || fstat(fd, status))
        return -errno;
    if (status->st_size > USER_TABLE_READ_BYTES_MAX)
        return -EFBIG;
    *out = calloc(1, status->st_size + 1);
    if (!*out)
        return -ENOMEM;
    TRY(fd_read_all(fd, *out, status->st_size, &size));
    return strlen(*out) < size ? -EILSEQ : 0;
}

/* Names the file that it has failed on. */
static int load(struct user_table_watch *watch, const char **path)
{
    AUTO_FREE char *text = NULL;
    AUTO_FREE char *logins = NULL;
    struct fault mistake;

    *path = watch->path;
    TRY(read_text(*path, &watch->loaded, &text));
    TRY(user_table_parse(text ? text : "", &watch->table));
    *path = watch->logins_path;
    int result = read_text(*path, &(struct stat){0}, &logins);
    if (result != -ENOENT)
        TRY(result);
    TRY(user_table_add_logins(&watch->table, logins ? logins : ""));
    if (user_table_check(&watch->table, watch->path, &mistake) < 0)
        log_warning("some users are refused: %s", mistake.text);
    return 0;
}

/* A table that cannot be read admits nobody. */
static const struct user_table *refresh(struct user_table_watch *watch)
{
    const int previous = watch->error;
    const char *path;

    if (!previous && is_current(watch))
        return &watch->table;
    user_table_clear(&watch->table);
    watch->loads++;
    watch->error = load(watch, &path);
    if (watch->error)
        user_table_clear(&watch->table);
    if (watch->error && watch->error != previous)
        log_error("cannot read %s: %s; every user is refused until it is restored", path,
                  strerror(-watch->error));
    return &watch->table;
}

static struct account *find_account(struct user_table_watch *watch, const char *principal)
{
    struct account *account;

    HASH_FIND_STR(watch->accounts, principal, account);
    return account;
}

/* An account that was renamed, or given a used uid, must not inherit a listed user's files. */
static bool clashes(const struct user_table_watch *watch, struct account *account)
{
    if (account->compared_at != watch->loads)
        account->clashes = user_table_find_id(&watch->table, account->user.uid);
    account->compared_at = watch->loads;
    return account->clashes;
}

/* Gives the realm to ask the system about, or an empty one if the table has the last word. */
static bool look_up(struct user_table_watch *watch, const char *principal, struct user *out,
                    char realm[256])
{
    WITH_LOCK(&watch->lock);
    const struct user_table *table = refresh(watch);
    const struct user_table_row *row = user_table_find(table, principal);
    struct account *account = row ? NULL : find_account(watch, principal);

    memcpy(realm, table->accounts_realm, sizeof table->accounts_realm);
    if (row)
        *realm = '\0';
    if (row && user_table_row_admits(row)) {
        *out = row->user;
        return true;
    }
    if (!account || strcmp(strchr(principal, '@') + 1, realm) != 0 || clashes(watch, account))
        return false;
    *out = account->user;
    return true;
}

/* NULL says that there is no such account. */
static void note_account(struct user_table_watch *watch, const char *principal,
                         const struct user *user)
{
    WITH_LOCK(&watch->lock);
    struct account *account = find_account(watch, principal);

    if (account) {
        HASH_DEL(watch->accounts, account);
        free(account);
    }
    account = user ? calloc(1, sizeof *account) : NULL;
    if (!account)
        return;
    account->user = *user;
    HASH_ADD_STR(watch->accounts, user.principal, account);
    if (!account->hh.tbl)
        free(account);
}

/* While the directory of accounts is down, its last answers stand. */
bool user_table_admit(struct user_table_watch *watch, const char *principal, struct user *out)
{
    char realm[256];
    struct user user;
    const bool found = look_up(watch, principal, out, realm);

    if (!*realm)
        return found;
    const int result = user_table_ask_system(realm, principal, &user);
    if (result == 0 || result == -ENOENT)
        note_account(watch, principal, result == 0 ? &user : NULL);
    return look_up(watch, principal, out, realm);
}

bool user_table_recall(struct user_table_watch *watch, const char *principal, struct user *out)
{
    char realm[256];

    return look_up(watch, principal, out, realm);
}

bool user_table_leaves_to_system(struct user_table_watch *watch, const char *principal)
{
    WITH_LOCK(&watch->lock);
    const struct user_table *table = refresh(watch);

    return *table->accounts_realm && !user_table_find(table, principal);
}

bool user_table_lists_uid(struct user_table_watch *watch, uid_t uid, struct user *out)
{
    WITH_LOCK(&watch->lock);
    const struct user_table *table = refresh(watch);

    for (size_t i = 0; i < table->count; i++)
        if (table->rows[i].user.uid == uid && user_table_row_admits(&table->rows[i])) {
            *out = table->rows[i].user;
            return true;
        }
    return false;
}

bool user_table_names_uid(struct user_table_watch *watch, uid_t uid, char principal[256])
{
    WITH_LOCK(&watch->lock);
    const struct user_table *table = refresh(watch);
    unsigned found = 0;

    for (size_t i = 0; i < table->count; i++)
        if (table->rows[i].user.uid == uid && !found++)
            memcpy(principal, table->rows[i].user.principal, sizeof table->rows->user.principal);
    return found == 1;
}

bool user_table_lists(struct user_table_watch *watch, const char *principal)
{
    WITH_LOCK(&watch->lock);

    return user_table_find(refresh(watch), principal);
}
