#include "ganesha-fsal/journal/disk.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/vfs.h>

enum {
    SPARE_BYTES = 4 * 1024 * 1024,
    NEARLY_FULL_BYTES = 1024 * 1024,
};

static off_t room_of(const struct disk *disk)
{
    struct statfs facts;

    return fstatfs(disk->export_fd, &facts) ? 0 : (off_t)facts.f_bavail * facts.f_bsize;
}

int disk_open(struct disk *disk, const char *export_path, int journal_folder)
{
    struct stat export;
    struct stat folder;
    struct statfs facts;

    *disk = (struct disk){.spare_fd = -1, .mutex = PTHREAD_MUTEX_INITIALIZER};
    disk->export_fd = open(export_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (disk->export_fd < 0 || fstat(disk->export_fd, &export) || fstat(journal_folder, &folder) ||
        fstatfs(disk->export_fd, &facts))
        return -errno;
    if (export.st_dev != folder.st_dev)
        return 0;
    disk->one_commit = facts.f_type == EXT4_SUPER_MAGIC || facts.f_type == XFS_SUPER_MAGIC;
    disk->spare_fd = openat(journal_folder, "spare", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    return disk->spare_fd >= 0 || errno == ENOSPC || errno == EDQUOT ? 0 : -errno;
}

void disk_close(struct disk *disk)
{
    close_scoped(&disk->export_fd);
    close_scoped(&disk->spare_fd);
}

int disk_sync_export(const struct disk *disk)
{
    return syncfs(disk->export_fd) ? -errno : 0;
}

int disk_sync_log(const struct disk *disk, int log_fd, bool inodes)
{
    /* The file system's own journal commits in order, so the last change carries all the others. */
    if (inodes && disk->one_commit)
        return futimens(log_fd, NULL) || fsync(log_fd) ? -errno : 0;
    if (inodes)
        TRY(disk_sync_export(disk));
    return fdatasync(log_fd) ? -errno : 0;
}

bool disk_is_nearly_full(const struct disk *disk)
{
    return room_of(disk) < NEARLY_FULL_BYTES;
}

void disk_borrow_spare(struct disk *disk)
{
    WITH_LOCK(&disk->mutex);

    disk->borrowers++;
    if (disk->spare_fd >= 0 && ftruncate(disk->spare_fd, 0) == 0)
        disk->spare_whole = false;
}

void disk_return_spare(struct disk *disk)
{
    WITH_LOCK(&disk->mutex);

    disk->borrowers--;
}

void disk_fill_spare(struct disk *disk)
{
    WITH_LOCK(&disk->mutex);

    if (disk->spare_fd >= 0 && !disk->spare_whole && !disk->borrowers)
        disk->spare_whole = fallocate(disk->spare_fd, 0, 0, SPARE_BYTES) == 0;
}

void disk_start_spare(struct disk *disk)
{
    const off_t bytes = MIN(room_of(disk) - NEARLY_FULL_BYTES, SPARE_BYTES);

    if (disk->spare_fd >= 0 && bytes > 0)
        disk->spare_whole = fallocate(disk->spare_fd, 0, 0, bytes) == 0 && bytes == SPARE_BYTES;
}
