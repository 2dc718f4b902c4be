#include "client-module/source/copy.h"

#include "common/descent.h"
#include "common/files.h"
#include "format/header.h"
#include "format/stage.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>

/* Merely opening a device can do harm, and opening a FIFO can block. So this looks first. */
int copy_open_file(int directory, const char *name)
{
    struct stat status;

    if (fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW))
        return -errno;
    if (!S_ISREG(status.st_mode))
        return -EMEDIUMTYPE;
    int fd = openat(directory, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

    return fd < 0 ? -errno : fd;
}

static int read_header(int body, uint8_t *buffer, struct span *out)
{
    const ssize_t size = fgetxattr(body, "user." KEY_HEADER, buffer, HEADER_BYTES_MAX);

    if (size < 0)
        return errno == ERANGE ? -EBADMSG : errno == ENOTSUP ? -ENODATA : -errno;
    *out = span_of(buffer, size);
    return 0;
}

static void read_range(int body, struct source_range *range, uint8_t *buffer)
{
    const size_t size = range->count * BLOCK_BYTES;
    const off_t offset = (off_t)(range->first.at * BLOCK_BYTES);
    size_t done = 0;

    for (ssize_t got = 1; got > 0 && done<size; done += got> 0 ? got : 0)
        got = TEMP_FAILURE_RETRY(pread(body, buffer + done, size - done, offset + (off_t)done));
    range->data = span_of(buffer, done);
}

static int copy_read(struct source *source, struct span *header, struct source_range *ranges,
                     unsigned count)
{
    struct copy_source *copy = (struct copy_source *)source;
    size_t size = HEADER_BYTES_MAX;

    for (unsigned i = 0; i < count; i++)
        size += ranges[i].count * BLOCK_BYTES;
    uint8_t *at = realloc(copy->buffer, size);

    if (!at)
        return -ENOMEM;
    copy->buffer = at;
    for (unsigned i = 0; i < count; at += ranges[i++].count * BLOCK_BYTES)
        read_range(copy->body, &ranges[i], at);
    return header ? read_header(copy->body, at, header) : 0;
}

static int copy_confirm_end(struct source *source, uint64_t offset)
{
    uint8_t more;

    return pread(((struct copy_source *)source)->body, &more, 1, (off_t)offset) ? -EIO : 0;
}

static const uint8_t *copy_alternative(struct source *source, struct place place, size_t size,
                                       unsigned number)
{
    return logged_bytes(((struct copy_source *)source)->writes, place.at * BLOCK_BYTES, size,
                        number);
}

int copy_source_open(int parent, const char *name, struct copy_source *out)
{
    static const struct source_ops ops = {copy_read, copy_confirm_end, copy_alternative};
    int fd = copy_open_file(parent, name);

    *out = COPY_SOURCE_CLOSED;
    out->source.ops = &ops;
    if (fd == -EMEDIUMTYPE) {
        fd = directory_open_at(parent, name);
        TRY(fd == -ENOTDIR || fd == -ELOOP ? -EMEDIUMTYPE : fd);
        out->directory = fd;
        fd = copy_open_file(out->directory, DIRECTORY_BODY_NAME);
    }
    TRY(fd);
    out->body = fd;
    return 0;
}

void copy_source_close(struct copy_source *copy)
{
    close_scoped(&copy->directory);
    close_scoped(&copy->body);
    free(copy->buffer);
    *copy = COPY_SOURCE_CLOSED;
}
