#include "tools/ledger/export_file.h"

#include "client-module/ledger/export.h"
#include "common/files.h"

#include <fcntl.h>
#include <string.h>

int export_file_write(const char *path, struct span data)
{
    AUTO_CLOSE int file = -1;
    uint8_t start[sizeof LEDGER_EXPORT_MAGIC - 1];
    struct stat status;

    if (!path)
        return fd_write_all(STDOUT_FILENO, data);
    if (stat(path, &status) < 0)
        return errno == ENOENT ? file_replace(path, data, 0600) : -errno;
    file = open(path, (S_ISREG(status.st_mode) ? O_RDONLY : O_WRONLY) | O_CLOEXEC);
    if (file < 0)
        return -errno;
    if (!S_ISREG(status.st_mode))
        return fd_write_all(file, data);
    if (status.st_size && (read(file, start, sizeof start) != sizeof start ||
                           memcmp(start, LEDGER_EXPORT_MAGIC, sizeof start) != 0))
        return -EEXIST;
    AUTO_FREE char *target = realpath(path, NULL);

    return target ? file_replace(target, data, 0600) : -errno;
}

int export_file_read(const char *path, uint8_t **bytes, size_t *size)
{
    AUTO_CLOSE int file = path ? open(path, O_RDONLY | O_CLOEXEC) : dup(STDIN_FILENO);

    return file < 0 ? -errno : ledger_export_read(file, bytes, size);
}
