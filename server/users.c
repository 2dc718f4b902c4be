#include "server/users.h"

#include "common/text.h"
#include "server/logins.h"
#include "server/policy.h"
#include "server/realm.h"

#include <fcntl.h>
#include <grp.h>
#include <libgen.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <time.h>

enum {
    USER_NAME_MAX = 64,
    ROW_MAX = 320
};

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

int users_create(struct fault *fault)
{
    char realm[REALM_MAX];

    if (!realm_is_joined())
        return folder_write(USERS_FILE, fault, "%s", "");
    TRY(realm_name(realm, fault));
    return folder_write(USERS_FILE, fault,
                        "# Without the next line, only those who are listed here are users.\n"
                        "*@%s " USER_TABLE_ACCOUNTS "\n",
                        realm);
}

int users_check(struct fault *fault)
{
    SCOPED(user_table_clear) struct user_table table = {0};

    return users_read(&table, fault);
}

int user_check_name(const char *name, struct fault *fault)
{
    size_t size = strlen(name);

    if (size > USER_NAME_MAX || strspn(name, LETTERS_AND_DIGITS "_") == 0 ||
        strspn(name, LETTERS_AND_DIGITS "_.-") != size)
        return FAIL(fault, FAULT_USAGE,
                    "'%.100s' cannot be a user name; use up to %d ASCII letters, digits, '_', '.' "
                    "and '-', starting with neither of the last two",
                    name, USER_NAME_MAX);
    return 0;
}

/* The table, and the one user whom a command is about. */
struct edit {
    char *text;
    struct user_table table;
    char realm[REALM_MAX];
    struct user user;
    const struct user_table_row *row; /* NULL if they have none */
};

static void edit_clear(struct edit *edit)
{
    free(edit->text);
    user_table_clear(&edit->table);
}

static int read_table(char **text, struct user_table *out, struct fault *fault)
{
    TRY(folder_read(USERS_FILE, USER_TABLE_BYTES_MAX, text, fault));
    if (user_table_parse(*text, out) < 0)
        return FAIL(fault, FAULT_OTHER, "out of memory");
    AUTO_FREE char *folder = getcwd(NULL, 0);
    char path[PATH_MAX + sizeof USERS_FILE];

    TRY(text_format(path, sizeof path, "%s/" USERS_FILE, folder ? folder : "."));
    return user_table_check(out, path, fault);
}

int users_read(struct user_table *out, struct fault *fault)
{
    AUTO_FREE char *text = NULL;

    return read_table(&text, out, fault);
}

static int qualify(const char *name, const char *realm, char out[256], struct fault *fault)
{
    const char *at = strchr(name, '@');

    if (text_format(out, 256, "%s%s%s", name, at ? "" : "@", at ? "" : realm) < 0 ||
        !user_table_can_name(out))
        return FAIL(fault, FAULT_USAGE,
                    "'%.100s' cannot be a user name; write NAME or NAME@REALM as klist shows it, "
                    "in up to 255 bytes with no space or backslash",
                    name);
    if (at && strcasecmp(at + 1, realm) == 0 && strcmp(at + 1, realm) != 0)
        return FAIL(fault, FAULT_USAGE, "capitals matter in a realm's name; write %.*s@%s",
                    (int)(at - name), name, realm);
    return 0;
}

static int edit_begin(struct edit *edit, const char *name, struct fault *fault)
{
    TRY(realm_name(edit->realm, fault));
    TRY(qualify(name, edit->realm, edit->user.principal, fault));
    TRY(read_table(&edit->text, &edit->table, fault));
    edit->row = user_table_find(&edit->table, edit->user.principal);
    if (edit->row)
        edit->user = edit->row->user;
    return 0;
}

int user_find(const char *name, struct user *out, struct fault *fault)
{
    SCOPED(edit_clear) struct edit edit = {0};
    const char *realm = edit.table.accounts_realm;
    struct user account;

    TRY(edit_begin(&edit, name, fault));
    *out = edit.user;
    if (edit.row)
        return user_table_row_admits(edit.row) ? USER_ACTIVE
               : edit.user.uid                 ? USER_REMOVED
                                               : USER_UNKNOWN;
    if (!*realm || user_table_ask_system(realm, out->principal, &account) < 0)
        return USER_UNKNOWN;
    *out = account;
    return USER_ACTIVE;
}

/* Returns 1 if the user now has the ids of a system account. */
static int take_account(struct edit *edit, struct fault *fault)
{
    struct user account;
    int result = realm_is_joined()
                     ? user_table_ask_system(edit->realm, edit->user.principal, &account)
                     : -ENOENT;

    if (result == -ENOENT || (result == 0 && user_table_find_id(&edit->table, account.uid)))
        return 0;
    if (result < 0)
        return FAIL(fault, FAULT_OTHER,
                    "cannot tell whether %s has an account on this machine: %s; try again once "
                    "`getent passwd` works",
                    edit->user.principal, strerror(-result));
    edit->user = account;
    return 1;
}

static bool is_ours(uint32_t id)
{
    return id >= USER_FIRST_ID && id <= USER_LAST_ID;
}

/* sssd's range of ids takes in ours. */
static int take_new_id(struct edit *edit, uint32_t least, struct fault *fault)
{
    const bool joined = realm_is_joined();
    uint32_t id = MAX(least, USER_FIRST_ID);

    for (size_t i = 0; i < edit->table.count; i++) {
        const struct user *user = &edit->table.rows[i].user;

        id = is_ours(user->uid) ? MAX(id, user->uid + 1) : id;
        id = is_ours(user->gid) ? MAX(id, user->gid + 1) : id;
    }
    while (joined && is_ours(id) && (getpwuid(id) || getgrgid(id)))
        id++;
    if (!is_ours(id))
        return FAIL(fault, FAULT_OTHER, "no uid is left for a user; use another server");
    edit->user.uid = edit->user.gid = id;
    return 0;
}

/* Each row needs room to be marked as removed. */
static int choose_ids(struct edit *edit, struct fault *fault)
{
    if (strlen(edit->text) + edit->table.count * sizeof USER_TABLE_REMOVED + ROW_MAX >
        USER_TABLE_BYTES_MAX)
        return FAIL(fault, FAULT_OTHER, "the table of users is full; use another server");
    int has_account = take_account(edit, fault);
    return has_account ? MIN(has_account, 0) : take_new_id(edit, 0, fault);
}

/* Leaves the rest of the text as it is. */
static int write_row(const struct edit *edit, bool removed, struct fault *fault)
{
    const struct user_table_row *row = edit->row;
    const char *text = edit->text;
    const size_t start = row ? row->start : strlen(text);
    const bool ends_line = row || start == 0 || text[start - 1] == '\n';

    return folder_write(USERS_FILE, fault, "%.*s%s%s %u %u%s%s", (int)start, text,
                        ends_line ? "" : "\n", edit->user.principal, edit->user.uid, edit->user.gid,
                        removed ? " " USER_TABLE_REMOVED : "", row ? text + row->end : "\n");
}

static int touch(const char *table, struct fault *fault)
{
    struct timespec times[2] = {{.tv_nsec = UTIME_OMIT}};

    clock_gettime(CLOCK_REALTIME, &times[1]);
    if (utimensat(AT_FDCWD, table, times, AT_SYMLINK_NOFOLLOW))
        return FAIL(fault, FAULT_OTHER, "cannot touch the server's %s: %s; check its disk", table,
                    strerror(errno));
    return 0;
}

/*
 * If the table is a link to shared storage, Ganesha watches the link (common/user_table_watch.c).
 * The policy service must read its copy again even if only the logins have changed.
 */
static int announce(struct fault *fault)
{
    TRY(touch(USERS_FILE, fault));
    TRY(policy_prepare(fault));
    return touch(POLICY_FOLDER "/" USERS_FILE, fault);
}

int users_next_id(uid_t *id, struct fault *fault)
{
    SCOPED(edit_clear) struct edit edit = {0};

    TRY(read_table(&edit.text, &edit.table, fault));
    TRY(take_new_id(&edit, *id + 1, fault));
    *id = edit.user.uid;
    return 0;
}

int users_put_back(const char *before, struct fault *fault)
{
    return folder_write(USERS_FILE, fault, "%s", before) ?: announce(fault);
}

int users_reserve(const struct user *people, size_t count, char **before, struct fault *fault)
{
    SCOPED(user_table_clear) struct user_table table = {0};

    TRY(read_table(before, &table, fault));
    size_t size = strlen(*before);
    AUTO_FREE char *text = malloc(size + count * ROW_MAX + 2);

    if (!text)
        return -ENOMEM;
    size = sprintf(text, "%s%s", *before, !size || (*before)[size - 1] == '\n' ? "" : "\n");
    for (const struct user *each = people; each < people + count; each++)
        size += sprintf(text + size, "%s %u %u " USER_TABLE_REMOVED "\n", each->principal,
                        each->uid, each->gid);
    if (size + table.count * sizeof USER_TABLE_REMOVED > USER_TABLE_BYTES_MAX)
        return FAIL(fault, FAULT_OTHER, "the table of users is full; use another server");
    return users_put_back(text, fault);
}

static int check_standing(const struct edit *edit, const char *name, enum addition addition,
                          struct fault *fault)
{
    const struct user_table_row *row = edit->row;

    if (!row && addition != ADD_NEW)
        return FAIL(fault, FAULT_OTHER, "there is no user %s; to add one, leave out %s", name,
                    addition == ADD_REISSUE ? "--reissue" : "--reinstate");
    if (row && row->removed && addition != ADD_REINSTATE)
        return FAIL(fault, FAULT_OTHER,
                    "%s was removed, and files, grants and groups still go by that name; use "
                    "--reinstate if this is the same person, and otherwise another name",
                    name);
    if (row && !row->removed && addition != ADD_REISSUE)
        return FAIL(fault, FAULT_OTHER, "user %s already exists; %s", name,
                    realm_is_joined() ? "they need only run kinit"
                                      : "to replace a lost profile, use --reissue");
    return 0;
}

/* Checked first, since new keys cannot be taken back. */
static int check_destination(const char *path, bool may_exist, struct fault *fault)
{
    char parent[PATH_MAX];
    struct stat status;

    if (lstat(path, &status) == 0 && !(may_exist && S_ISREG(status.st_mode)))
        return FAIL(fault, FAULT_OTHER, "%s already exists; give --profile a new file", path);
    TRY(text_format(parent, sizeof parent, "%s", path));
    if (access(dirname(parent), W_OK | X_OK))
        return FAIL(fault, FAULT_OTHER, "cannot write %s: %s; give --profile another place", path,
                    strerror(errno));
    return 0;
}

/* Returns 1 if the principal had keys before. */
static int issue_profile(const struct folder *folder, const char *name, const char *path,
                         bool may_exist, struct fault *fault)
{
    SCOPED(profile_clear) struct profile profile = {0};

    TRY(check_destination(path, may_exist, fault));
    const int had_keys = realm_issue(folder, name, &profile, fault);
    TRY(had_keys);
    TRY(profile_save(path, &profile, fault));
    return had_keys;
}

int user_add(const struct folder *folder, const char *name, const char *profile_path,
             enum addition addition, struct fault *fault)
{
    SCOPED(edit_clear) struct edit edit = {0};

    TRY(edit_begin(&edit, name, fault));
    TRY(check_standing(&edit, name, addition, fault));
    if (!edit.row)
        TRY(choose_ids(&edit, fault));
    TRY(policy_prepare(fault));
    const int had_keys =
        profile_path ? issue_profile(folder, name, profile_path, addition != ADD_NEW, fault) : 0;
    TRY(had_keys);

    /* After the keys have changed, so that no old one can log in later. */
    int result = edit.row || had_keys ? logins_end(edit.user.principal, fault) : 0;
    /* The row comes last: until then the user does not exist, and the command can be repeated. */
    if (result == 0)
        result = write_row(&edit, false, fault);
    if (result < 0 && profile_path)
        unlink(profile_path);
    return result < 0 ? result : announce(fault);
}

int user_remove(const struct folder *folder, const char *name, struct user *out,
                struct fault *fault)
{
    SCOPED(edit_clear) struct edit edit = {0};

    TRY(edit_begin(&edit, name, fault));
    const int is_known = edit.row ? 1 : take_account(&edit, fault);
    TRY(is_known);
    if (!is_known)
        return FAIL(
            fault, FAULT_OTHER, "there is no user %s; see `rtnfs server list-users`%s", name,
            realm_is_joined() ? ", or to bar a name that has no account here, add it first" : "");
    if (!edit.row && strlen(edit.text) + ROW_MAX > USER_TABLE_BYTES_MAX)
        return FAIL(fault, FAULT_OTHER, "the table of users is full; delete the account instead");
    *out = edit.user;
    /* The row comes first, since it alone shuts them out. */
    TRY(write_row(&edit, true, fault));
    TRY(announce(fault));
    if (!realm_is_joined())
        TRY(realm_forget(folder, edit.user.principal, fault));
    /* For the case that the row is deleted, and the name given to somebody else. */
    return logins_end(edit.user.principal, fault);
}
