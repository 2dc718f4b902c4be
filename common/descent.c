#include "common/descent.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

/* Deeper levels are closed on the way down, and found again through "..". */
enum {
    OPEN_LEVELS = 32
};

DEFINE_AUTO(DIR, closedir)

static bool is_above(const struct descent_level *level, int child)
{
    struct stat status;

    return fstatat(child, "..", &status, 0) == 0 && status.st_dev == level->device &&
           status.st_ino == level->inode;
}

int descent_enter(struct descent *descent, int fd)
{
    struct stat status;

    if (descent->depth == descent->capacity) {
        size_t capacity = 2 * descent->capacity + OPEN_LEVELS;
        struct descent_level *levels = reallocarray(descent->levels, capacity, sizeof *levels);

        if (!levels)
            return -ENOMEM;
        descent->levels = levels;
        descent->capacity = capacity;
    }
    struct descent_level *level = &descent->levels[descent->depth];

    if (fd < 0) {
        descent->levels[descent->depth++] = (struct descent_level){.fd = fd};
        return 0;
    }
    /* Looking up "." takes the same right as ".." will. */
    if (fstatat(fd, ".", &status, 0))
        return -errno;
    int own = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (own < 0)
        return -errno;
    if (descent->depth > OPEN_LEVELS && is_above(&level[-1], fd)) {
        close_scoped(&level[-1].fd);
        level[-1].fd = -1;
        level[-1].is_closed = true;
    }
    *level = (struct descent_level){own, status.st_dev, status.st_ino, false};
    descent->depth++;
    return 0;
}

int descent_leave(struct descent *descent)
{
    AUTO_CLOSE int child = descent->levels[--descent->depth].fd;
    struct stat status;

    if (!descent->depth || !descent->levels[descent->depth - 1].is_closed)
        return 0;
    struct descent_level *level = &descent->levels[descent->depth - 1];
    int fd = directory_open_at(child, "..");
    if (fd >= 0 && fstat(fd, &status) == 0 && status.st_dev == level->device &&
        status.st_ino == level->inode) {
        level->fd = fd;
        level->is_closed = false;
        return 0;
    }
    close_scoped(&fd);
    return -ESTALE;
}

int descent_fd(const struct descent *descent)
{
    return descent->levels[descent->depth - 1].fd;
}

void descent_close(struct descent *descent)
{
    while (descent->depth)
        close_scoped(&descent->levels[--descent->depth].fd);
    free(descent->levels);
    *descent = (struct descent){0};
}

int directory_open_at(int parent, const char *name)
{
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

    return fd < 0 ? -errno : fd;
}

static int copy_names(DIR *directory, FILE *to)
{
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(directory);

        if (!entry)
            return -errno;
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
            fwrite(entry->d_name, strlen(entry->d_name) + 1, 1, to) != 1)
            return -ENOMEM;
    }
}

int dir_names_read(int directory, struct dir_names *out)
{
    int fd = directory_open_at(directory, ".");

    TRY(fd);
    AUTO(closedir) DIR *stream = fdopendir(fd);
    if (!stream) {
        close(fd);
        return -ENOMEM;
    }
    FILE *to = open_memstream(&out->bytes, &out->size);
    if (!to)
        return -ENOMEM;
    int result = copy_names(stream, to);
    if (fclose(to) || result == -ENOMEM) {
        dir_names_clear(out);
        return -ENOMEM;
    }
    return result;
}

const char *dir_names_next(struct dir_names *names)
{
    if (names->next == names->size)
        return NULL;
    const char *name = names->bytes + names->next;
    names->next += strlen(name) + 1;
    return name;
}

void dir_names_clear(struct dir_names *names)
{
    free(names->bytes);
    *names = (struct dir_names){0};
}

int directory_claim(const char *path)
{
    SCOPED(dir_names_clear) struct dir_names names = {0};

    if (mkdir(path, 0700) && errno != EEXIST)
        return -errno;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    TRY(dir_names_read(fd, &names));
    if (names.size)
        return -ENOTEMPTY;
    /* A file system with no owners refuses these. The callers make only new names in any case. */
    (void)!fchown(fd, geteuid(), getegid());
    fchmod(fd, 0700);
    return directory_open_at(fd, ".");
}
