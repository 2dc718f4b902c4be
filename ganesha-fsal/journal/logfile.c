#include "ganesha-fsal/journal/logfile.h"

#include "common/files.h"
#include "ganesha-fsal/usage/row.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>

#define NEW_LOG_NAME LOG_NAME ".new"

static const uint8_t zeros[16 * LOG_PAGE_BYTES];

static int write_at(int fd, const struct iovec *pieces, size_t count, size_t offset)
{
    size_t size = 0;

    for (size_t i = 0; i < count; i++)
        size += pieces[i].iov_len;
    ssize_t written = TEMP_FAILURE_RETRY(pwritev(fd, pieces, (int)count, (off_t)offset));
    if (written < 0)
        return -errno;
    return (size_t)written == size ? 0 : -EIO;
}

static int make(struct logfile *log, struct span root, bool sparse)
{
    /* The saved counts lack whatever a lost log had. */
    if (unlinkat(log->folder, USAGE_NAME, 0) && errno != ENOENT)
        return -errno;
    log->fd = openat(log->folder, NEW_LOG_NAME, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (log->fd < 0)
        return -errno;
    if (sparse && (ftruncate(log->fd, LOG_BYTES) || fsync(log->fd)))
        return -errno;
    for (size_t done = 0; !sparse && done < LOG_BYTES; done += sizeof zeros)
        TRY(fd_write_all(log->fd, span_of(zeros, sizeof zeros)));
    TRY(logfile_reset(log, root));
    if (renameat(log->folder, NEW_LOG_NAME, log->folder, LOG_NAME) || fsync(log->folder))
        return -errno;
    return 0;
}

int logfile_open(struct logfile *log, const char *folder, struct span root, bool sparse,
                 struct fault *fault)
{
    *log = (struct logfile){
        .folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC), .fd = -1, .used = LOG_BYTES};
    if (log->folder < 0 || flock(log->folder, LOCK_EX | LOCK_NB))
        return FAIL(fault, FAULT_OTHER,
                    "cannot take the folder %s for the log: %s; give each export one of its own",
                    folder, strerror(errno));
    log->fd = openat(log->folder, LOG_NAME, O_RDWR | O_CLOEXEC);
    if (log->fd >= 0)
        return 0;

    int result = errno == ENOENT ? make(log, root, sparse) : -errno;
    if (result == 0)
        return 0;
    unlinkat(log->folder, NEW_LOG_NAME, 0);
    return FAIL(fault, FAULT_OTHER,
                "cannot open the log %s/" LOG_NAME ": %s; check its disk, on which it takes %d MiB",
                folder, strerror(-result), LOG_BYTES >> 20);
}

void logfile_close(struct logfile *log)
{
    close_scoped(&log->fd);
    close_scoped(&log->folder);
}

int logfile_read(const struct logfile *log, uint8_t **out, size_t *size)
{
    *out = malloc(LOG_BYTES + 1);
    if (!*out)
        return -ENOMEM;
    /* On CephFS, another server may have written it since this machine last did. */
    posix_fadvise(log->fd, 0, 0, POSIX_FADV_DONTNEED);
    if (lseek(log->fd, 0, SEEK_SET))
        return -errno;
    int result = fd_read_all(log->fd, *out, LOG_BYTES + 1, size);
    if (result == -EFBIG)
        *size = LOG_BYTES + 1;
    return result == -EFBIG ? 0 : result;
}

int logfile_reset(struct logfile *log, struct span root)
{
    uint8_t bytes[LOG_HEAD_BYTES_MAX] = {0};
    struct writer out = writer_of(bytes, sizeof bytes);

    TRY(random_fill(&log->salt, sizeof log->salt));
    log_head_encode(&out, &(struct log_head){log->salt, root});
    TRY(writer_end(&out));
    TRY(write_at(log->fd, &(struct iovec){bytes, sizeof bytes}, 1, 0));
    log->end = LOG_PAGE_BYTES;
    return fdatasync(log->fd) ? -errno : 0;
}

int logfile_scrub(struct logfile *log)
{
    for (size_t at = LOG_PAGE_BYTES; at < log->used; at += sizeof zeros)
        TRY(write_at(log->fd, &(struct iovec){(void *)zeros, MIN(sizeof zeros, log->used - at)}, 1,
                     at));
    log->used = LOG_PAGE_BYTES;
    return fdatasync(log->fd) ? -errno : 0;
}

bool logfile_has_room(const struct logfile *log, size_t payload_bytes)
{
    return frame_room(payload_bytes) <= LOG_BYTES - log->end;
}

int logfile_append(struct logfile *log, const struct iovec *pieces, size_t count)
{
    uint8_t prefix[FRAME_PREFIX_BYTES];
    struct iovec all[LOG_BATCH_MAX + 2] = {{prefix, sizeof prefix}};
    size_t size = 0;

    for (size_t i = 0; i < count; i++) {
        all[i + 1] = pieces[i];
        size += pieces[i].iov_len;
    }
    /* Whole pages, so that the kernel need not read the last one first. */
    all[count + 1] = (struct iovec){(void *)zeros, frame_room(size) - sizeof prefix - size};
    TRY(frame_seal(log->salt, log->end, pieces, count, prefix));
    TRY(write_at(log->fd, all, count + 2, log->end));
    log->end += frame_room(size);
    log->used = MAX(log->used, log->end);
    return 0;
}
