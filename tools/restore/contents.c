#include "tools/restore/contents.h"

#include "common/files.h"

#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

enum {
    PIECE_BYTES = 1 << 20,
    BLOCK_BYTES = 4096,
};

/* Gives size if there is none. */
static off_t seek(int fd, off_t at, int whence, off_t size)
{
    const off_t found = lseek(fd, at, whence);

    return found >= 0 ? MIN(found, size) : errno == ENXIO ? size : -errno;
}

static int read_exactly(int fd, uint8_t *out, size_t size, off_t at)
{
    for (size_t done = 0; done < size;) {
        const ssize_t got = pread(fd, out + done, size - done, at + (off_t)done);

        if (got <= 0)
            return got < 0 ? -errno : -EIO;
        done += got;
    }
    return 0;
}

bool contents_are_equal(int a, int b)
{
    AUTO_FREE uint8_t *pieces = malloc((size_t)2 * PIECE_BYTES);
    struct stat status[2];

    if (!pieces || fstat(a, &status[0]) || fstat(b, &status[1]) ||
        status[0].st_size != status[1].st_size)
        return false;
    const off_t size = status[0].st_size;

    /* The first piece is short, since most files that differ do so at once. */
    for (off_t at = 0, length = BLOCK_BYTES; at < size; length = PIECE_BYTES) {
        length = MIN(length, size - at);
        if (read_exactly(a, pieces, length, at) < 0 ||
            read_exactly(b, pieces + PIECE_BYTES, length, at) < 0 ||
            memcmp(pieces, pieces + PIECE_BYTES, length) != 0)
            return false;
        if (at + length == size)
            break;
        const off_t next[] = {seek(a, at + length, SEEK_DATA, size),
                              seek(b, at + length, SEEK_DATA, size)};

        at = MIN(next[0], next[1]);
        if (at < 0)
            return false;
    }
    return true;
}

int contents_copy(int from, int to, off_t size, int (*proceed)(void *context, size_t bytes),
                  void *context)
{
    AUTO_FREE uint8_t *piece = malloc(PIECE_BYTES);
    off_t written = 0;

    if (!piece)
        return -ENOMEM;
    while (written < size) {
        off_t at = seek(from, written, SEEK_DATA, size);
        const off_t end = at < 0 || at == size ? at : seek(from, at, SEEK_HOLE, size);

        if (end < 0)
            return (int)end;
        if (at == size)
            return ftruncate(to, size) ? -errno : 0;
        if (end <= at || lseek(to, at, SEEK_SET) < 0)
            return end <= at ? -EIO : -EFBIG;
        for (size_t length; at < end; at += (off_t)length) {
            length = MIN(end - at, PIECE_BYTES);
            TRY(read_exactly(from, piece, length, at));
            TRY(fd_write_all(to, span_of(piece, length)));
            TRY(proceed(context, length));
        }
        written = end;
    }
    return 0;
}
