#include "cli/server/create.h"

#include "cli/server/ganesha.h"
#include "cli/server/realm.h"
#include "cli/server/users.h"
#include "common/text.h"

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

static int check_empty(const struct folder *folder, struct fault *fault)
{
    AUTO(closedir) DIR *directory = opendir(".");
    const struct dirent *entry;

    if (!directory)
        return FAIL(fault, FAULT_OTHER, "cannot read %s: %s", folder->path, strerror(errno));
    if (access(SETTINGS_FILE, F_OK) == 0)
        return FAIL(fault, FAULT_OTHER, "%s already holds a server; run `rtnfs server start`",
                    folder->path);
    while ((entry = readdir(directory)))
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
            strcmp(entry->d_name, "lost+found") != 0)
            return FAIL(fault, FAULT_OTHER, "%s is not empty; name a new or empty folder",
                        folder->path);
    return 0;
}

/* The settings come last, since they are what marks a folder as a server. */
static int fill(const struct folder *folder, struct fault *fault)
{
    TRY(folder_make("run", 0700, fault));
    TRY(ganesha_prepare(folder, fault));
    TRY(realm_create(folder, fault));
    TRY(folder_write(USERS_FILE, fault, "%s", ""));
    return settings_save(&folder->settings, fault);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

static void unfill(void)
{
    static const char *const names[] = {SETTINGS_FILE, USERS_FILE, "export", "journal",
                                        "plain",       "kdc",      "run"};

    for (size_t i = 0; i < COUNT_OF(names); i++)
        nftw(names[i], remove_entry, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

static int claim_and_fill(const struct folder *folder, struct fault *fault)
{
    struct stat before;

    TRY(folder_lock(folder, fault));
    TRY(check_empty(folder, fault));
    if (fstat(folder->fd, &before) || fchown(folder->fd, 0, 0) || fchmod(folder->fd, 0700))
        return FAIL(fault, FAULT_OTHER, "cannot make %s private: %s; use ext4 or XFS", folder->path,
                    strerror(errno));
    /* Its former owner could add to it until now. */
    if (check_empty(folder, fault) == 0) {
        if (fill(folder, fault) == 0)
            return 0;
        unfill();
    }
    if (fchown(folder->fd, before.st_uid, before.st_gid) == 0)
        fchmod(folder->fd, before.st_mode & ALLPERMS);
    return -ECANCELED;
}

int server_create(const char *path, const struct settings *settings, struct fault *fault)
{
    SCOPED(folder_close) struct folder folder = FOLDER_CLOSED;
    unsigned made = 0;
    sigset_t all;
    int result;

    /* It takes a moment, and an interrupt must not leave half a server. */
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    folder.settings = *settings;
    TRY(make_path(path, &made, fault));
    TRY(folder_enter(&folder, path, fault));
    result = claim_and_fill(&folder, fault);
    if (result < 0)
        unmake_path(folder.path, made);
    return result;
}
