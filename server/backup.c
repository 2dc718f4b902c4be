#include "server/backup.h"

#include "common/clock.h"
#include "common/descent.h"
#include "common/text.h"
#include "format/sizes.h"
#include "ganesha-fsal/journal/gate.h"
#include "ganesha-fsal/usage/row.h"
#include "policy/protocol.h"
#include "server/policy.h"
#include "server/realm.h"
#include "server/tree_copy.h"
#include "server/users.h"

#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#define LOG_FILE "journal/log"

enum {
    STAGINGS_MAX = 6,
    /* A pass that copied less than this left little to change meanwhile. */
    QUICK_FILES = 100,
    QUICK_BYTES = 16 << 20,
};

/* The service copies the database itself, and makes the marks again from it. */
static bool is_live_policy(const char *name)
{
    return strncmp(name, DATABASE_NAME, strlen(DATABASE_NAME)) == 0 || strcmp(name, "guarded") == 0;
}

/* The saved counts are of the original's directories. */
static bool is_not_for_copies(const char *name)
{
    return strcmp(name, "spare") == 0 || strcmp(name, USAGE_NAME) == 0;
}

static const struct copy_source export = {"export", NULL};
static const struct copy_source live_policy = {POLICY_FOLDER, is_live_policy};
static const struct copy_source journal = {"journal", is_not_for_copies};

static int open_copy(const struct folder *folder, const char *path, loss_listener *on_loss,
                     struct tree_copy *copy, struct fault *fault)
{
    AUTO_FREE char *parent = strdup(path);
    AUTO_FREE char *real = realpath(path, NULL);
    const size_t length = strlen(folder->path);

    if (!real && parent)
        real = realpath(dirname(parent), NULL);
    if (real && strncmp(real, folder->path, length) == 0 && (real[length] == '/' || !real[length]))
        return FAIL(fault, FAULT_USAGE,
                    "%.400s lies in the server's own folder; name one outside it", path);
    return tree_copy_open(copy, path, on_loss, fault);
}

/* The settings come last, since they are what marks a folder as a server. */
static int complete(const struct folder *folder, struct tree_copy *copy, struct fault *fault)
{
    TRY(tree_copy_finish(copy, fault));
    if (fchdir(copy->to))
        return FAIL(fault, FAULT_OTHER, "cannot enter the copy: %s", strerror(errno));
    TRY(settings_save(SETTINGS_FILE, &folder->settings, fault));
    if (!copy->losses)
        return 0;
    return FAIL(fault, FAULT_INTEGRITY,
                "the copy is finished, but lacks what is listed, which the disk of %.400s would "
                "not give; keep this copy and older ones, and replace that disk",
                folder->path);
}

static int copy_accounts(struct tree_copy *copy, struct fault *fault)
{
    TRY(tree_copy_folder(copy, (struct copy_source){"kdc", NULL}, fault));
    return tree_copy_file(copy, folder_is_shared() ? SHARED_FILES : ".", USERS_FILE, fault);
}

/* While it lasts, no command and no client changes the server. */
struct pause {
    const struct folder *folder;
    int log; /* -1 for a server that has never run */
    sigset_t mask;
};

static void pause_end(struct pause *paused)
{
    close_scoped(&paused->log);
    folder_unlock(paused->folder);
    sigprocmask(SIG_SETMASK, &paused->mask, NULL);
}

static int pause_begin(struct pause *paused, struct fault *fault)
{
    sigset_t suspend;

    /* Ctrl-Z would leave every writer waiting. */
    sigemptyset(&suspend);
    sigaddset(&suspend, SIGTSTP);
    sigprocmask(SIG_BLOCK, &suspend, &paused->mask);
    TRY(folder_lock(paused->folder, fault));
    paused->log = open(LOG_FILE, O_RDWR | O_CLOEXEC);
    int result = paused->log < 0 ? -errno : gate_shut(paused->log);
    if (result < 0 && result != -ENOENT)
        return FAIL(fault, FAULT_OTHER, "cannot lock the server's " LOG_FILE ": %s; check its disk",
                    strerror(-result));
    return 0;
}

static int note_pause(const struct folder *folder, struct tree_copy *copy, struct fault *fault)
{
    SCOPED(pause_end) struct pause paused = {folder, .log = -1};

    TRY(pause_begin(&paused, fault));
    tree_copy_note_pause(copy);
    return 0;
}

static int stage_until_quick(const struct folder *folder, struct tree_copy *copy,
                             struct fault *fault)
{
    for (unsigned pass = 0; pass < STAGINGS_MAX; pass++) {
        const uint64_t files = copy->copied_files;
        const uint64_t bytes = copy->copied_bytes;

        TRY(note_pause(folder, copy, fault));
        TRY(tree_copy_stage(copy, export, fault));
        TRY(tree_copy_stage(copy, live_policy, fault));
        if (copy->copied_files - files < QUICK_FILES && copy->copied_bytes - bytes < QUICK_BYTES)
            break;
    }
    return 0;
}

static int copy_at_one_moment(const struct folder *folder, struct tree_copy *copy, const char *path,
                              int64_t *paused_ns, struct fault *fault)
{
    SCOPED(pause_end) struct pause paused = {folder, .log = -1};
    char database[PATH_MAX];

    TRY(text_format(database, sizeof database,
                    "%s/" POLICY_FOLDER "/" POLICY_STATE "/" DATABASE_NAME, path));
    TRY(pause_begin(&paused, fault));
    const int64_t began_ns = clock_now_ns();
    TRY(realm_configure(folder, fault));
    TRY(policy_prepare(fault));
    TRY(tree_copy_folder(copy, live_policy, fault));
    TRY(policy_back_up(database, fault));
    TRY(tree_copy_folder(copy, export, fault));
    TRY(copy_accounts(copy, fault));
    /* After a crash, only the log can finish what was under way. */
    if (paused.log >= 0 && !gate_is_announced(paused.log))
        TRY(tree_copy_folder(copy, journal, fault));
    *paused_ns = clock_now_ns() - began_ns;
    return 0;
}

int backup_make(struct folder *folder, const char *path, loss_listener *on_loss, int64_t *paused_ns,
                struct fault *fault)
{
    AUTO_CLOSE int claim = folder_is_shared() ? process_claim(BACKUP_DAEMON) : -1;
    SCOPED(tree_copy_close) struct tree_copy copy = TREE_COPY_CLOSED;

    if (folder_is_shared() && claim < 0)
        return FAIL(fault, FAULT_OTHER, "a backup of %s is under way; wait for it", folder->path);
    folder_unlock(folder);
    folder->settings.ceph = settings_default().ceph; /* the copy is a local server */
    TRY(open_copy(folder, path, on_loss, &copy, fault));
    TRY(stage_until_quick(folder, &copy, fault));
    TRY(copy_at_one_moment(folder, &copy, path, paused_ns, fault));
    return complete(folder, &copy, fault);
}

/* One volume without a header is damage. All of them is a bad copy. */
static bool lacks_xattrs(void)
{
    SCOPED(dir_names_clear) struct dir_names names = {0};
    AUTO_CLOSE int fd = open(export.name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    char path[PATH_MAX];
    bool lacks = false;

    if (dir_names_read(fd, &names) < 0)
        return false;
    for (const char *name; (name = dir_names_next(&names));) {
        if (text_format(path, sizeof path, "%s/%s/" DIRECTORY_BODY_NAME, export.name, name) < 0)
            continue;
        if (lgetxattr(path, HEADER_XATTR, NULL, 0) >= 0)
            return false;
        lacks |= errno == ENODATA || errno == ENOTSUP;
    }
    return lacks;
}

int backup_check_xattrs(const struct folder *folder, struct fault *fault)
{
    if (!lacks_xattrs())
        return 0;
    return FAIL(fault, FAULT_OTHER,
                "%.400s was copied without xattrs, which hold each file's key; copy it again "
                "with `cp -a`, `rsync -aH -X` or `tar --xattrs` (to pack and to unpack)",
                folder->path);
}

static int check_restorable(const struct folder *folder, struct fault *fault)
{
    static const char *const daemons[] = {"nfs", "policy"};

    for (size_t i = 0; i < COUNT_OF(daemons); i++) {
        SCOPED(process_close) struct process process = PROCESS_NONE;

        /* A backup has no such folder, and may be read-only. */
        if (access("run", F_OK) == 0)
            TRY(process_find(daemons[i], &process, fault));
        if (process.pid)
            return FAIL(fault, FAULT_OTHER,
                        "the server in %.400s is running; copy it with `rtnfs server backup`",
                        folder->path);
    }
    if (access(export.name, F_OK) || access("kdc", F_OK))
        return FAIL(fault, FAULT_OTHER, "%.400s lacks export/ or kdc/; name a whole backup",
                    folder->path);
    return backup_check_xattrs(folder, fault);
}

int backup_restore(const struct folder *folder, const char *path, loss_listener *on_loss,
                   struct fault *fault)
{
    SCOPED(tree_copy_close) struct tree_copy copy = TREE_COPY_CLOSED;

    TRY(check_restorable(folder, fault));
    TRY(open_copy(folder, path, on_loss, &copy, fault));
    TRY(tree_copy_folder(&copy, export, fault));
    TRY(tree_copy_folder(&copy, journal, fault));
    TRY(tree_copy_folder(&copy, (struct copy_source){POLICY_FOLDER, NULL}, fault));
    TRY(copy_accounts(&copy, fault));
    return complete(folder, &copy, fault);
}
