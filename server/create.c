#include "server/create.h"

#include "common/files.h"
#include "common/text.h"
#include "server/backup.h"
#include "server/ceph.h"
#include "server/ganesha.h"
#include "server/lease.h"
#include "server/policy.h"
#include "server/realm.h"
#include "server/reclaim_list.h"
#include "server/site.h"
#include "server/users.h"

#include <dirent.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

DEFINE_AUTO(DIR, closedir)

/* Like mkdir -p, and counts the directories that it makes. */
static int make_path(const char *path, unsigned *made, struct fault *fault)
{
    char partial[PATH_MAX];

    if (!*path || text_format(partial, sizeof partial, "%s/", path) < 0)
        return FAIL(fault, FAULT_USAGE, "the server's path is empty or too long; give another");
    for (char *slash = strchr(partial + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(partial, 0755) == 0)
            ++*made;
        else if (errno != EEXIST)
            return FAIL(fault, FAULT_OTHER, "cannot make %s: %s; choose another folder", partial,
                        strerror(errno));
        *slash = '/';
    }
    return 0;
}

static void unmake_path(char *path, unsigned made)
{
    for (; made > 0 && rmdir(path) == 0; made--)
        *strrchr(path, '/') = '\0';
}

/* The folders that a standby needs. */
static const char *const shared_names[] = {"export", "journal", "kdc", RECOVERY_FOLDER,
                                           POLICY_FOLDER};

/* path is its name in messages. */
static int check_empty(const char *name, const char *path, struct fault *fault)
{
    AUTO(closedir) DIR *directory = opendir(name);
    const struct dirent *entry;

    if (!directory)
        return FAIL(fault, FAULT_OTHER, "cannot read %s: %s", path, strerror(errno));
    while ((entry = readdir(directory)))
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
            strcmp(entry->d_name, "lost+found") != 0)
            return FAIL(fault, FAULT_OTHER, "%s is not empty; name a new or empty folder", path);
    return 0;
}

static int check_unused(const struct folder *folder, struct fault *fault)
{
    if (access(SETTINGS_FILE, F_OK) == 0)
        return FAIL(fault, FAULT_OTHER, "%s already holds a server; run `rtnfs server start`",
                    folder->path);
    return check_empty(".", folder->path, fault);
}

static bool holds_shared_server(void)
{
    return access(SHARED_FILES "/" SETTINGS_FILE, F_OK) == 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

static void unfill(const char *directory)
{
    static const char *const own_names[] = {SETTINGS_FILE, "run",   "log",     "lease",
                                            "plain",       "files", USERS_FILE};
    char path[PATH_MAX];

    for (size_t i = 0; i < COUNT_OF(own_names) + COUNT_OF(shared_names); i++)
        if (text_format(path, sizeof path, "%s/%s", directory,
                        i < COUNT_OF(own_names) ? own_names[i]
                                                : shared_names[i - COUNT_OF(own_names)]) == 0)
            nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

static int fill_new(const struct folder *folder, const char *keytab, struct fault *fault)
{
    TRY(folder_make("run", 0700, fault));
    TRY(ganesha_prepare(folder, fault));
    TRY(keytab ? site_join(keytab, fault) : realm_create(folder, fault));
    return users_create(fault);
}

static int mount_new(const struct folder *folder, struct fault *fault)
{
    const char *path = folder->settings.ceph.path;
    char inside[PATH_MAX];
    int result = ceph_mount(folder, path, true, fault);

    if (result != -ENOENT)
        return result;
    TRY(ceph_mount(folder, "/", true, fault));
    TRY(text_format(inside, sizeof inside, SHARED_FOLDER "%s", path));
    result = directory_make_all(inside, 0755);
    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "cannot make %s in CephFS: %s; make it, or name another",
                    path, strerror(-result));
    TRY(ceph_unmount(fault));
    return ceph_mount(folder, path, true, fault);
}

/* A start leaves these alone on Ceph, so they are made now. */
static int make_shared_folders(struct fault *fault)
{
    TRY(folder_make("export", 01777, fault));
    TRY(folder_make(SHARED_FILES, 0700, fault));
    return folder_make(RECOVERY_FOLDER, 0700, fault);
}

static int restore_shared(const struct folder *folder, const struct server_plan *plan,
                          struct fault *fault)
{
    const struct folder *backup = plan->backup;
    char path[PATH_MAX];

    TRY(text_format(path, sizeof path, "%s/" SHARED_FOLDER, folder->path));
    int result = fchdir(backup->fd) ? -errno : backup_restore(backup, path, plan->on_loss, fault);
    if (fchdir(folder->fd))
        abort(); /* clearing up would delete from the wrong folder */
    TRY(result);
    TRY(make_shared_folders(fault));
    TRY(lease_create(fault));
    if (rename(SHARED_FOLDER "/" USERS_FILE, SHARED_FILES "/" USERS_FILE) ||
        rename(SHARED_FOLDER "/" SETTINGS_FILE, SHARED_FILES "/" SETTINGS_FILE))
        return FAIL(fault, FAULT_OTHER, "cannot finish the copy in CephFS: %s; see `ceph status`",
                    strerror(errno));
    return 0;
}

static int fill_shared(const struct folder *folder, const struct server_plan *plan,
                       struct fault *fault)
{
    const char *path = folder->settings.ceph.path;

    TRY(mount_new(folder, fault));
    if (holds_shared_server())
        return FAIL(fault, FAULT_OTHER,
                    "%s in CephFS already holds a server; to join it, run "
                    "`rtnfs server init` with --standby",
                    path);
    TRY(check_empty(SHARED_FOLDER, path, fault));
    if (chown(SHARED_FOLDER, 0, 0) || chmod(SHARED_FOLDER, 0700))
        return FAIL(fault, FAULT_OTHER, "cannot make %s private: %s; give this Ceph user rw there",
                    path, strerror(errno));
    if (plan->backup)
        return restore_shared(folder, plan, fault);
    TRY(lease_create(fault)); /* of two machines at once, one fails here */
    if (make_shared_folders(fault) == 0 && fill_new(folder, plan->keytab, fault) == 0 &&
        settings_save(SHARED_FILES "/" SETTINGS_FILE, &folder->settings, fault) == 0)
        return 0;
    unfill(SHARED_FOLDER);
    return -ECANCELED;
}

static int join_shared(struct folder *folder, bool own_address, struct fault *fault)
{
    struct settings theirs;

    TRY(ceph_mount(folder, folder->settings.ceph.path, true, fault));
    if (!holds_shared_server())
        return FAIL(fault, FAULT_OTHER, "%s in CephFS holds no server; leave out --standby",
                    folder->settings.ceph.path);
    TRY(settings_load(folder->path, SHARED_FILES "/" SETTINGS_FILE, &theirs, fault));
    /* Ceph lets a Ganesha take over only from one with the same user. */
    if (strcmp(theirs.ceph.user, folder->settings.ceph.user) != 0)
        return FAIL(fault, FAULT_OTHER, "that server is another Ceph user; add --ceph-user %s",
                    theirs.ceph.user);
    theirs.ceph = folder->settings.ceph;
    if (own_address)
        memcpy(theirs.listen, folder->settings.listen, sizeof theirs.listen);
    folder->settings = theirs;
    return ganesha_prepare(folder, fault);
}

static int fill_on_ceph(struct folder *folder, const struct server_plan *plan, struct fault *fault)
{
    char target[PATH_MAX];
    struct fault later;

    for (size_t i = 0; i < COUNT_OF(shared_names); i++) {
        TRY(text_format(target, sizeof target, SHARED_FOLDER "/%s", shared_names[i]));
        TRY(folder_link(shared_names[i], target, fault));
    }
    TRY(folder_link(USERS_FILE, SHARED_FILES "/" USERS_FILE, fault));
    int result = plan->standby ? join_shared(folder, plan->own_address, fault)
                               : fill_shared(folder, plan, fault);
    int unmounted = ceph_unmount(result < 0 ? &later : fault);
    return result < 0 ? result : unmounted;
}

/* The settings come last, since they are what marks a folder as a server. */
static int fill(struct folder *folder, const struct server_plan *plan, struct fault *fault)
{
    TRY(*folder->settings.ceph.path ? fill_on_ceph(folder, plan, fault)
                                    : fill_new(folder, plan->keytab, fault));
    return settings_save(SETTINGS_FILE, &folder->settings, fault);
}

static int claim_and_fill(struct folder *folder, const struct server_plan *plan,
                          struct fault *fault)
{
    struct stat before;

    TRY(folder_lock(folder, fault));
    TRY(check_unused(folder, fault));
    if (fstat(folder->fd, &before) || fchown(folder->fd, 0, 0) || fchmod(folder->fd, 0700))
        return FAIL(fault, FAULT_OTHER, "cannot make %s private: %s; use ext4 or XFS", folder->path,
                    strerror(errno));
    /* Its former owner could add to it until now. */
    if (check_unused(folder, fault) == 0) {
        if (fill(folder, plan, fault) == 0)
            return 0;
        unfill(".");
        rmdir(SHARED_FOLDER);
    }
    if (fchown(folder->fd, before.st_uid, before.st_gid) == 0)
        fchmod(folder->fd, before.st_mode & ALLPERMS);
    return -ECANCELED;
}

int server_create(const char *path, const struct server_plan *plan, struct fault *fault)
{
    SCOPED(folder_close) struct folder folder = FOLDER_CLOSED;
    const struct ceph_settings *ceph = &plan->settings.ceph;
    unsigned made = 0;
    sigset_t all;
    int result;

    if (settings_check_ceph_user(&plan->settings, fault) < 0)
        return FAIL(fault, FAULT_USAGE,
                    "--ceph needs --ceph-user; make one with `ceph fs authorize FS client.NAME %s "
                    "rw`, or name admin, as whom this server lets its users reach any other "
                    "server's files",
                    ceph->path);
    /* It takes a moment, and an interrupt must not leave half a server. A restore takes long. */
    sigfillset(&all);
    if (!plan->backup)
        sigprocmask(SIG_BLOCK, &all, NULL);
    folder.settings = plan->settings;
    TRY(folder_require_parts(fault));
    TRY(make_path(path, &made, fault));
    TRY(folder_enter(&folder, path, fault));
    result = claim_and_fill(&folder, plan, fault);
    if (result < 0)
        unmake_path(folder.path, made);
    return result;
}
