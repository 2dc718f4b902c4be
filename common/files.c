#include "common/files.h"

#include "common/text.h"

#include <fcntl.h>
#include <libgen.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

int fd_read_all(int fd, void *buffer, size_t capacity, size_t *size)
{
    uint8_t excess;

    for (*size = 0;;) {
        bool full = *size == capacity;
        ssize_t got = TEMP_FAILURE_RETRY(
            read(fd, full ? &excess : (uint8_t *)buffer + *size, full ? 1 : capacity - *size));

        if (got <= 0)
            return got < 0 ? -errno : 0;
        if (full)
            return -EFBIG;
        *size += got;
    }
}

int fd_write_all(int fd, struct span data)
{
    for (size_t done = 0; done < data.size;) {
        ssize_t put = TEMP_FAILURE_RETRY(write(fd, data.data + done, data.size - done));

        if (put < 0)
            return -errno;
        done += put;
    }
    return 0;
}

static int fill_and_rename(int fd, const char *from, const char *to, struct span data, mode_t mode)
{
    TRY(fd_write_all(fd, data));
    return fchmod(fd, mode) || fsync(fd) || rename(from, to) ? -errno : 0;
}

int file_replace(const char *path, struct span data, mode_t mode)
{
    char temporary[PATH_MAX];
    AUTO_CLOSE int fd = -1;
    int result;

    TRY(text_format(temporary, sizeof temporary, "%s.XXXXXX", path));
    fd = mkostemp(temporary, O_CLOEXEC);
    if (fd < 0)
        return -errno;
    result = fill_and_rename(fd, temporary, path, data, mode);
    if (result < 0) {
        unlink(temporary);
        return result;
    }
    return file_sync_parent(path);
}

int file_sync_parent(const char *path)
{
    AUTO_FREE char *copy = strdup(path);
    AUTO_CLOSE int parent = copy ? open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;

    /* A folder may be writable and not readable. */
    return parent >= 0 && fsync(parent) && errno != EINVAL ? -errno : 0;
}

int directory_make_all(const char *path, mode_t mode)
{
    char partial[PATH_MAX];

    TRY(text_format(partial, sizeof partial, "%s/", path));
    for (char *slash = strchr(partial + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(partial, mode) == 0)
            TRY(file_sync_parent(partial));
        else if (errno != EEXIST)
            return -errno;
        *slash = '/';
    }
    return 0;
}

/* sudo -E leaves root with another's HOME, while mount(8) and systemd give it none. */
static bool is_borrowed_by_root(const char *home)
{
    struct stat status;

    return geteuid() == 0 && stat(home, &status) == 0 && status.st_uid != 0;
}

/* The XDG Base Directory Specification has relative paths ignored. */
static int xdg_folder(const char *variable, const char *usual, char out[PATH_MAX])
{
    const char *chosen = getenv(variable);
    const char *home = getenv("HOME");

    if (chosen && *chosen == '/')
        return text_format(out, PATH_MAX, "%s/rtnfs", chosen);
    if (!home || *home != '/' || is_borrowed_by_root(home)) {
        const struct passwd *user = getpwuid(geteuid());

        home = user ? user->pw_dir : NULL;
    }
    return home ? text_format(out, PATH_MAX, "%s/%s/rtnfs", home, usual) : -ENOENT;
}

int state_folder(char out[PATH_MAX])
{
    return xdg_folder("XDG_STATE_HOME", ".local/state", out);
}

int config_folder(char out[PATH_MAX])
{
    return xdg_folder("XDG_CONFIG_HOME", ".config", out);
}

int cache_folder(char out[PATH_MAX])
{
    return xdg_folder("XDG_CACHE_HOME", ".cache", out);
}

int state_path(const char *subfolder, const char *name, char out[PATH_MAX])
{
    char folder[PATH_MAX];

    TRY(state_folder(folder));
    return text_format(out, PATH_MAX, "%s/%s/%s", folder, subfolder, name);
}

int state_subfolder_open(const char *subfolder, bool make)
{
    char path[PATH_MAX];

    TRY(state_path(subfolder, "", path));
    if (make)
        TRY(directory_make_all(path, S_IRWXU));
    const int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    return fd < 0 ? -errno : fd;
}

int random_fill(void *buffer, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = TEMP_FAILURE_RETRY(getrandom((uint8_t *)buffer + done, size - done, 0));

        if (got < 0)
            return -errno;
        done += got;
    }
    return 0;
}

/* Merely opening a device can do harm, and opening a FIFO can block. So this looks first. */
int file_open_regular(int directory, const char *name)
{
    struct stat status;

    if (fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW))
        return -errno;
    if (!S_ISREG(status.st_mode))
        return -EMEDIUMTYPE;
    int fd = openat(directory, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

    return fd < 0 ? -errno : fd;
}

int file_read_regular(int directory, const char *name, size_t max, uint8_t **bytes, size_t *size)
{
    AUTO_CLOSE int fd = directory < 0 ? directory : file_open_regular(directory, name);

    TRY(fd);
    *bytes = malloc(max);
    return *bytes ? fd_read_all(fd, *bytes, max, size) : -ENOMEM;
}
