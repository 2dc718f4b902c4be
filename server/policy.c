#include "server/policy.h"

#include "common/files.h"
#include "common/text.h"
#include "format/sizes.h"
#include "policy/protocol.h"
#include "server/metrics.h"
#include "server/realm.h"
#include "server/users.h"

#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

/* The service can read its folder, and change nothing but its state. */
#define STATE POLICY_FOLDER "/" POLICY_STATE
#define KEYTAB POLICY_FOLDER "/keytab"
#define NEW_KEYTAB KEYTAB ".new"

enum {
    SERVICE_ID = USER_FIRST_ID - 1
};

static int fail_to_prepare(const char *path, int error, struct fault *fault)
{
    return FAIL(fault, FAULT_OTHER, "cannot prepare the server's %s: %s; check its disk", path,
                strerror(error));
}

/* A key of its own, since whoever has Ganesha's can pass for any user there. */
static int make_key(struct fault *fault)
{
    if (access(KEYTAB, F_OK)) {
        TRY(realm_policy_keys(NEW_KEYTAB, fault));
        if (rename(NEW_KEYTAB, KEYTAB))
            return fail_to_prepare(KEYTAB, errno, fault);
    }
    return chown(KEYTAB, 0, SERVICE_ID) || chmod(KEYTAB, 0640)
               ? fail_to_prepare(KEYTAB, errno, fault)
               : 0;
}

static int copy_users(struct fault *fault)
{
    static const char copy[] = POLICY_FOLDER "/" USERS_FILE;
    AUTO_FREE char *table = NULL;
    AUTO_FREE char *old = NULL;
    struct fault absent;

    TRY(folder_read(USERS_FILE, USER_TABLE_BYTES_MAX, &table, fault));
    if (folder_read(copy, USER_TABLE_BYTES_MAX, &old, &absent) == 0 && strcmp(old, table) == 0)
        return 0;
    int result = file_replace(copy, span_of_text(table), 0644);
    return result < 0 ? fail_to_prepare(copy, -result, fault) : 0;
}

static bool has_volumes(void)
{
    SCOPED(globfree) glob_t found = {0};

    return glob("export/*/" VOLUME_RECORD_NAME, GLOB_PERIOD | GLOB_NOSORT, NULL, &found) !=
           GLOB_NOMATCH;
}

/* The database and the marks each tell which files have rules. A new service would know of none. */
static int require_state(struct fault *fault)
{
    if (access(POLICY_FOLDER "/" POLICY_STATE "/" DATABASE_NAME, F_OK) == 0 ||
        access(POLICY_FOLDER "/" POLICY_MARKS, F_OK) == 0 || !has_volumes())
        return 0;
    AUTO_FREE char *folder = getcwd(NULL, 0);
    return FAIL(fault, FAULT_OTHER,
                "%.700s has volumes but no " STATE "/" DATABASE_NAME
                ", so every block ACL would be lifted; restore " POLICY_FOLDER
                "/ from a backup, or to do without the rules, run `mkdir -p " POLICY_FOLDER
                "/" POLICY_MARKS "` there",
                folder ? folder : ".");
}

int policy_prepare(struct fault *fault)
{
    TRY(require_state(fault));
    TRY(folder_make(POLICY_FOLDER, 0750, fault));
    TRY(folder_make(STATE, 0700, fault));
    TRY(folder_make(POLICY_FOLDER "/" POLICY_MEMBERS, 0755, fault));
    if (chown(POLICY_FOLDER, 0, SERVICE_ID) || chown(STATE, SERVICE_ID, SERVICE_ID))
        return fail_to_prepare(POLICY_FOLDER, errno, fault);
    TRY(make_key(fault));
    return copy_users(fault);
}

/* What root has put there, such as a restored database. The service is not running. */
static int hand_over(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)place;
    if (status->st_uid != 0 || (type != FTW_D && (type != FTW_F || status->st_nlink > 1)))
        return 0;
    return lchown(path, SERVICE_ID, SERVICE_ID);
}

static int find_program(char out[PATH_MAX], struct fault *fault)
{
    return installed_find("rtnfs-policyd", "../policy", out, fault);
}

int policy_launch(const struct folder *folder, bool attached, struct process *out,
                  struct fault *fault)
{
    static const char *const environment[] = {
        "KRB5_CONFIG=/dev/null",     "KRB5_KTNAME=keytab",          "KRB5CCNAME=MEMORY:none",
        "GSS_MECH_CONFIG=/dev/null", METRICS_ENVIRONMENT("policy"), NULL,
    };
    char program[PATH_MAX];
    char port[8];
    char lines[16];
    const char *const arguments[] = {program, "serve", POLICY_FOLDER, folder->settings.listen,
                                     port,    lines,   NULL};

    TRY(find_program(program, fault));
    TRY(text_format(port, sizeof port, "%u", folder->settings.port + PORT_POLICY));
    TRY(text_format(lines, sizeof lines, "%u", folder->settings.audit_lines_per_user));
    if (nftw(STATE, hand_over, 8, FTW_PHYS | FTW_MOUNT))
        return fail_to_prepare(STATE, errno, fault);
    return process_start("policy", &(struct program){"rtnfs", arguments, environment}, attached,
                         out, fault);
}

int policy_import(const char *bundle, bool is_trial, struct fault *fault)
{
    char program[PATH_MAX];
    const char *const arguments[] = {program, is_trial ? "try-import" : "import", POLICY_FOLDER,
                                     NULL};
    struct fault cause = {0};

    TRY(find_program(program, fault));
    TRY(policy_prepare(fault));
    if (program_run(&(struct program){"rtnfs", arguments, (const char *const[]){NULL}}, bundle,
                    &cause) == 0)
        return 0;
    const char *words = strstr(cause.text, "rtnfs: ");

    return FAIL(fault, FAULT_OTHER, "cannot take the copy's rules: %.900s",
                words ? words + strlen("rtnfs: ") : cause.text);
}

int policy_back_up(const char *path, struct fault *fault)
{
    char program[PATH_MAX];
    const char *const arguments[] = {program, "backup", POLICY_FOLDER, path, NULL};

    TRY(find_program(program, fault));
    TRY(policy_prepare(fault));
    AUTO_CLOSE int claimed = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (claimed < 0)
        return FAIL(fault, FAULT_OTHER, "cannot create %s: %s; name a new file", path,
                    strerror(errno));
    int result =
        program_run(&(struct program){"rtnfs", arguments, (const char *const[]){NULL}}, "", fault);
    if (result < 0)
        unlink(path);
    return result;
}
