#include "cli/server/users.h"

#include "cli/server/realm.h"
#include "common/text.h"

#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

enum {
    USER_NAME_MAX = 64,
    ROW_MAX = 256
};

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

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

struct survey {
    bool found;
    uint64_t next_id;
};

static struct survey survey_table(const char *table, const char *name)
{
    struct survey survey = {.next_id = USER_FIRST_ID};
    size_t name_size = strlen(name);

    for (const char *word = table; *(word += strspn(word, " \t\r\n"));) {
        size_t size = strcspn(word, " \t\r\n");
        char digits[16];
        uint64_t id;

        if (strncmp(word, name, name_size) == 0 && word[name_size] == '@')
            survey.found = true;
        if (text_format(digits, sizeof digits, "%.*s", (int)size, word) == 0 &&
            text_number(digits, survey.next_id, USER_LAST_ID, &id) == 0)
            survey.next_id = id + 1;
        word += size;
    }
    return survey;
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

int user_add(const struct folder *folder, const char *name, const char *profile_path, bool reissue,
             struct fault *fault)
{
    SCOPED(profile_clear) struct profile profile = {0};
    AUTO_FREE char *table = NULL;
    struct survey survey;
    size_t size;
    int result;

    TRY(folder_read(USERS_FILE, USER_TABLE_BYTES_MAX, &table, fault));
    size = strlen(table);
    survey = survey_table(table, name);
    if (survey.found && !reissue)
        return FAIL(fault, FAULT_OTHER,
                    "user %s already exists; to replace a lost profile, add --reissue", name);
    if (!survey.found && reissue)
        return FAIL(fault, FAULT_OTHER, "there is no user %s; to add one, leave out --reissue",
                    name);
    if (!reissue && (size > USER_TABLE_BYTES_MAX - ROW_MAX || survey.next_id > USER_LAST_ID))
        return FAIL(fault, FAULT_OTHER, "the table of users is full; use another server");
    TRY(check_destination(profile_path, reissue, fault));
    TRY(realm_issue(folder, name, &profile, fault));
    TRY(profile_save(profile_path, &profile, fault));
    if (reissue)
        return 0;

    /* The row comes last: until then the user does not exist, and the command can be repeated. */
    result = folder_write(USERS_FILE, fault, "%s%s%s %u %u\n", table,
                          size > 0 && table[size - 1] != '\n' ? "\n" : "", profile.principal,
                          (unsigned)survey.next_id, (unsigned)survey.next_id);
    if (result < 0)
        unlink(profile_path);
    return result;
}
