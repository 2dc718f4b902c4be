#include "server/folder.h"

#include "common/files.h"
#include "common/text.h"
#include "server/process.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

int folder_enter(struct folder *folder, const char *path, struct fault *fault)
{
    folder->fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder->fd < 0 || fchdir(folder->fd) || !getcwd(folder->path, sizeof folder->path))
        return FAIL(fault, FAULT_OTHER,
                    "cannot open %s: %s; name the folder of a server, which `rtnfs server init` "
                    "makes",
                    path, strerror(errno));
    return 0;
}

int folder_open(struct folder *folder, const char *path, struct fault *fault)
{
    struct stat status;

    TRY(folder_enter(folder, path, fault));
    if (access(SETTINGS_FILE, F_OK) || fstat(folder->fd, &status))
        return FAIL(fault, FAULT_OTHER,
                    "%s is not a server, since it has no " SETTINGS_FILE
                    "; make one with `rtnfs server init`",
                    path);
    if (status.st_uid != 0 || (status.st_mode & (S_IRWXG | S_IRWXO)))
        return FAIL(fault, FAULT_OTHER,
                    "other users can reach the keys and the export in %s; give it to root with "
                    "`chown root` and `chmod 700`",
                    path);
    return 0;
}

int folder_require_parts(struct fault *fault)
{
    char path[PATH_MAX];

    return installed_find("rtnfs-policyd", "../policy", path, fault);
}

int folder_load(struct folder *folder, const char *path, struct fault *fault)
{
    TRY(folder_require_parts(fault));
    TRY(folder_open(folder, path, fault));
    TRY(folder_lock(folder, fault));
    return settings_load(folder->path, SETTINGS_FILE, &folder->settings, fault);
}

void folder_close(struct folder *folder)
{
    close_scoped(&folder->lease);
    close_scoped(&folder->fd);
    folder->fd = folder->lease = -1;
}

/* Where a name leads if it is one of the links into shared/, or else the name itself. */
static const char *follow(const char *name, char target[PATH_MAX])
{
    ssize_t size = readlink(name, target, PATH_MAX - 1);

    target[size > 0 ? size : 0] = '\0';
    return strncmp(target, SHARED_FOLDER "/", strlen(SHARED_FOLDER "/")) == 0 ? target : name;
}

bool folder_is_shared(void)
{
    char target[PATH_MAX];

    return follow("export", target) == target;
}

int folder_lock(const struct folder *folder, struct fault *fault)
{
    if (TEMP_FAILURE_RETRY(flock(folder->fd, LOCK_EX)))
        return FAIL(fault, FAULT_OTHER, "cannot lock %s: %s; keep it on a local file system",
                    folder->path, strerror(errno));
    return 0;
}

bool folder_try_lock(const struct folder *folder)
{
    return flock(folder->fd, LOCK_EX | LOCK_NB) == 0;
}

void folder_unlock(const struct folder *folder)
{
    flock(folder->fd, LOCK_UN);
}

int folder_read(const char *name, size_t max, char **out, struct fault *fault)
{
    AUTO_FREE char *buffer = malloc(max);
    AUTO_CLOSE int fd = open(name, O_RDONLY | O_CLOEXEC);
    size_t size = 0;
    int result = !buffer || fd < 0 ? -errno : fd_read_all(fd, buffer, max, &size);
    struct span text;

    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "cannot read the server's %s: %s; restore it from a backup",
                    name, strerror(-result));
    text = text_without_bom(span_of(buffer, size));
    if (memchr(text.data, '\0', text.size))
        return FAIL(fault, FAULT_OTHER, "the server's %s is not UTF-8 text; save it as UTF-8",
                    name);
    *out = strndup((const char *)text.data, text.size);
    return *out ? 0 : FAIL(fault, FAULT_OTHER, "out of memory");
}

int folder_write(const char *name, struct fault *fault, const char *format, ...)
{
    char target[PATH_MAX];
    va_list arguments;
    char *text;
    int result;

    va_start(arguments, format);
    result = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "out of memory");
    result = file_replace(follow(name, target), span_of_text(text), 0600);
    free(text);
    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "cannot write the server's %s: %s; check its disk", name,
                    strerror(-result));
    return 0;
}

int folder_make(const char *name, mode_t mode, struct fault *fault)
{
    char target[PATH_MAX];

    if (mkdir(follow(name, target), mode) ? errno != EEXIST : chmod(name, mode) != 0)
        return FAIL(fault, FAULT_OTHER, "cannot make the server's %s/: %s; check its disk", name,
                    strerror(errno));
    return 0;
}

int folder_link(const char *name, const char *target, struct fault *fault)
{
    unlink(name);
    if (symlink(target, name))
        return FAIL(fault, FAULT_OTHER, "cannot make the server's %s: %s; check its disk", name,
                    strerror(errno));
    return 0;
}
