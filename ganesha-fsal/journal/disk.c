#include "ganesha-fsal/journal/disk.h"

#include "common/clock.h"
#include "ganesha-fsal/transaction/create.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/vfs.h>

enum {
    SPARE_BYTES = 4 * 1024 * 1024,
    NEARLY_FULL_BYTES = 1024 * 1024,
    RECOVERY_BYTES = 128 * 1024, /* for Ganesha's list of clients, a block for each */
    CEPH_UPDATES_MAX = 256,
};

#define CEPH_MARGIN_BYTES_MAX (UINT64_C(16) << 30)

/* A full cluster takes no write, not even to the log, so nobody could delete anything. */
static uint64_t ceph_margin_bytes(uint64_t total_bytes)
{
    return MIN(total_bytes / 100, CEPH_MARGIN_BYTES_MAX);
}

static bool is_in_margin(void)
{
    fsal_dynamicfsinfo_t space;

    return below_space(temp_dir_current(), &space) == 0 &&
           space.avail_bytes < ceph_margin_bytes(space.total_bytes);
}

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

    *disk = (struct disk){
        .on_ceph = on_ceph(), .export_fd = -1, .spare_fd = -1, .mutex = PTHREAD_MUTEX_INITIALIZER};
    if (disk->on_ceph)
        return 0;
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

/* An eviction ends a client's syncs with success. So they count only if a later request works. */
static int check_session(void)
{
    return below_xattr_set(temp_dir_current(), "rtnfs.alive", span_of_text("yes"),
                           SETXATTR4_EITHER);
}

int disk_sync_export(const struct disk *disk)
{
    if (disk->on_ceph)
        return check_session();
    return syncfs(disk->export_fd) ? -errno : 0;
}

int disk_sync_log(const struct disk *disk, int log_fd, bool inodes)
{
    /* The file system's own journal commits in order, so the last change carries all the others. */
    if (inodes && disk->one_commit)
        return futimens(log_fd, NULL) || fsync(log_fd) ? -errno : 0;
    if (inodes)
        TRY(disk_sync_export(disk));
    if (fdatasync(log_fd))
        return -errno;
    /* Only a close tells of a write that a full cluster has dropped. */
    return disk->on_ceph && close(fcntl(log_fd, F_DUPFD_CLOEXEC, 0)) ? -errno : 0;
}

/* On CephFS a checkpoint is cheap, and a standby must replay the log before it serves. */
unsigned disk_updates_max(const struct disk *disk)
{
    return disk->on_ceph ? CEPH_UPDATES_MAX : UINT_MAX;
}

bool disk_is_nearly_full(const struct disk *disk)
{
    return disk->on_ceph ? is_in_margin() : room_of(disk) < NEARLY_FULL_BYTES;
}

bool disk_has_room(const struct disk *disk, uint64_t bytes)
{
    fsal_dynamicfsinfo_t space;

    if (!disk->on_ceph)
        return (uint64_t)room_of(disk) >= bytes + NEARLY_FULL_BYTES;
    return bytes <= 2 * (uint64_t)SPARE_BYTES || below_space(temp_dir_current(), &space) < 0 ||
           space.avail_bytes >= bytes + ceph_margin_bytes(space.total_bytes);
}

uint64_t disk_withheld_bytes(struct disk *disk, uint64_t total_bytes)
{
    struct stat spare;

    if (disk->on_ceph)
        return ceph_margin_bytes(total_bytes);
    if (disk->spare_fd < 0 || fstat(disk->spare_fd, &spare))
        return 0;
    return SPARE_BYTES - MIN(spare.st_blocks * 512, SPARE_BYTES);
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

/* Asking takes a round trip to a monitor, whose figures are seconds old anyway. */
static bool was_in_margin(struct disk *disk)
{
    const int64_t now_ns = clock_now_ns();
    int64_t due_ns = disk->next_look_ns;

    if (now_ns >= due_ns &&
        atomic_compare_exchange_strong(&disk->next_look_ns, &due_ns, now_ns + NS_PER_S))
        disk->in_margin = is_in_margin();
    return disk->in_margin;
}

bool disk_keep_spare(struct disk *disk)
{
    if (disk->on_ceph)
        return !was_in_margin(disk);
    WITH_LOCK(&disk->mutex);

    if (disk->spare_fd >= 0 && !disk->spare_whole && !disk->borrowers)
        disk->spare_whole = fallocate(disk->spare_fd, 0, 0, SPARE_BYTES) == 0;
    return true;
}

void disk_start_spare(struct disk *disk)
{
    const off_t bytes = MIN(room_of(disk) - RECOVERY_BYTES, SPARE_BYTES);

    if (disk->spare_fd >= 0 && bytes > 0)
        disk->spare_whole = fallocate(disk->spare_fd, 0, 0, bytes) == 0 && bytes == SPARE_BYTES;
}
