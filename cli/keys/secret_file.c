#include "cli/keys/secret_file.h"

#include "common/files.h"

#include <fcntl.h>
#include <string.h>

static int write_new(const char *path, struct span text)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    int result;

    if (fd < 0)
        return -errno;
    result = fd_write_all(fd, text);
    if (result == 0)
        result = fsync(fd) ? -errno : file_sync_parent(path);
    if (result < 0)
        unlink(path);
    return result;
}

int secret_file_create(const char *path, const struct secret *text, struct fault *fault)
{
    int result = write_new(path, secret_span(text));

    if (result == -EEXIST)
        return FAIL(fault, FAULT_OTHER,
                    "'%.500s' already exists and was left as it is; choose another name", path);
    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "cannot write '%.500s': %s; check its folder", path,
                    strerror(-result));
    return 0;
}
