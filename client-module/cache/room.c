#include "client-module/cache/room.h"

#include "common/clock.h"
#include "common/descent.h"
#include "common/files.h"
#include "common/text.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#define COUNT_NAME "size"
#define FULL_PAUSE_NS NS_PER_S
#define ONLY_PINS_PAUSE_NS (60 * NS_PER_S)

enum {
    LEVELS_DELETABLE = 2, /* ~/.cache and the folder in it */
    MAKING_TRIES = 10,    /* since someone may be deleting it */
    KEPT_FREE_SHARE = 10,
    SLACK_SHARE = 10, /* is evicted besides, so that the next write needs no scan */
};

DEFINE_AUTO(DIR, closedir)

static int make_real_folder(const char *folder, char out[PATH_MAX])
{
    TRY(directory_make_all(folder, S_IRWXU));
    return realpath(folder, out) ? 0 : -errno;
}

int room_open(struct cache_room *room, uint64_t limit_bytes)
{
    char above[PATH_MAX];

    *room = (struct cache_room){.anchor = -1, .limit_bytes = limit_bytes};
    TRY(cache_folder(room->folder));
    int result = -ENOENT;

    for (int tries = 0; result == -ENOENT && tries < MAKING_TRIES; tries++)
        result = make_real_folder(room->folder, above);
    TRY(result);
    char *cut = above + strlen(above);

    for (int level = 0; level < LEVELS_DELETABLE && cut > above; level++)
        cut = memrchr(above, '/', cut - above);
    TRY(text_format(room->way, sizeof room->way, "%s", cut + 1));
    cut[1] = '\0';
    room->anchor = open(above, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return room->anchor < 0 ? -errno : 0;
}

void room_close(struct cache_room *room)
{
    close_scoped(&room->anchor);
}

static int path_of(const struct cache_room *room, const char *name, char out[PATH_MAX])
{
    return text_format(out, PATH_MAX, "%s/%s", room->way, name);
}

static void make_folders(const struct cache_room *room, char *path)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdirat(room->anchor, path, S_IRWXU);
        *slash = '/';
    }
}

int room_open_at(const struct cache_room *room, const char *name, int flags)
{
    char path[PATH_MAX];

    flags |= O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
    TRY(path_of(room, name, path));
    int fd = openat(room->anchor, path, flags, S_IRUSR | S_IWUSR);

    if (fd < 0 && errno == ENOENT && (flags & O_CREAT)) {
        make_folders(room, path);
        fd = openat(room->anchor, path, flags, S_IRUSR | S_IWUSR);
    }
    return fd < 0 ? -errno : fd;
}

int room_rename(const struct cache_room *room, const char *from, const char *to)
{
    char old[PATH_MAX];
    char new[PATH_MAX];

    TRY(path_of(room, from, old));
    TRY(path_of(room, to, new));
    if (faccessat(room->anchor, old, F_OK, AT_SYMLINK_NOFOLLOW))
        return -errno;
    make_folders(room, new);
    return renameat(room->anchor, old, room->anchor, new) ? -errno : 0;
}

int room_remove(const struct cache_room *room, const char *name)
{
    char path[PATH_MAX];
    struct stat status;

    TRY(path_of(room, name, path));
    if (fstatat(room->anchor, path, &status, AT_SYMLINK_NOFOLLOW) ||
        unlinkat(room->anchor, path, 0))
        return -errno;
    room_adjust(room, -status.st_blocks * S_BLKSIZE);
    return 0;
}

/* Gives the file of the count, locked until it is closed. */
static int lock_count(const struct cache_room *room)
{
    const int fd = room_open_at(room, COUNT_NAME, O_RDWR | O_CREAT);

    if (fd >= 0)
        (void)TEMP_FAILURE_RETRY(flock(fd, LOCK_EX));
    return fd;
}

/* Negative if it cannot be trusted, as after a power cut. */
static int64_t read_count(int fd)
{
    int64_t values[2];
    struct stat status;

    if (pread(fd, values, sizeof values, 0) != sizeof values || values[0] != ~values[1] ||
        fstat(fd, &status) || status.st_mtime < time(NULL) - clock_boot_ns() / NS_PER_S - 1)
        return -1;
    return values[0];
}

static void write_count(int fd, int64_t bytes)
{
    (void)!pwrite(fd, (int64_t[]){bytes, ~bytes}, 2 * sizeof bytes, 0); /* or it is counted anew */
}

void room_adjust(const struct cache_room *room, int64_t bytes)
{
    AUTO_CLOSE int fd = bytes ? lock_count(room) : -1;
    const int64_t count = fd < 0 ? -1 : read_count(fd);

    if (count >= 0)
        write_count(fd, count + bytes);
}

uint64_t room_used(const struct cache_room *room)
{
    AUTO_CLOSE int fd = room_open_at(room, COUNT_NAME, O_RDONLY);

    return fd < 0 ? 0 : MAX(read_count(fd), 0);
}

struct evictable {
    int64_t used_ns;
    int64_t bytes;
};

/* One pass through all the files. */
struct scan {
    int64_t bytes;
    int64_t evictable_bytes;
    int64_t evicts_until_ns; /* what was last used by then, while there is more to free */
    int64_t to_free;
    bool lists;
    struct evictable *list;
    size_t count, capacity;
};

static void scan_clear(struct scan *scan)
{
    free(scan->list);
}

static int list_file(struct scan *scan, struct evictable file)
{
    if (scan->count == scan->capacity) {
        const size_t capacity = MAX(2 * scan->capacity, 1024);
        struct evictable *list = reallocarray(scan->list, capacity, sizeof *list);

        if (!list)
            return -ENOMEM;
        scan->list = list;
        scan->capacity = capacity;
    }
    scan->list[scan->count++] = file;
    return 0;
}

static bool ends_in(const char *name, const char *ending)
{
    return strcmp(strrchr(name, '.') ?: "", ending) == 0;
}

static int scan_subfolder(int folder, const char *name, struct scan *scan)
{
    const int fd = directory_open_at(folder, name);
    AUTO(closedir) DIR *files = fd < 0 ? NULL : fdopendir(fd);
    const bool is_evictable = ends_in(name, ROOM_RECENT);
    struct stat status;

    if (!files)
        close_scoped(&fd);
    for (const struct dirent *entry; files && (entry = readdir(files));) {
        if (strcmp(entry->d_name, "..") == 0 ||
            fstatat(fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW))
            continue;
        const struct evictable file = {status.st_mtim.tv_sec * NS_PER_S + status.st_mtim.tv_nsec,
                                       status.st_blocks * S_BLKSIZE};
        const bool may_go = is_evictable && !S_ISDIR(status.st_mode);

        if (may_go && scan->to_free > 0 && file.used_ns <= scan->evicts_until_ns &&
            unlinkat(fd, entry->d_name, 0) == 0) {
            scan->to_free -= file.bytes;
            continue;
        }
        scan->bytes += file.bytes;
        scan->evictable_bytes += may_go ? file.bytes : 0;
        TRY(may_go && scan->lists ? list_file(scan, file) : 0);
    }
    /* A directory keeps the blocks that its names have had. This fails while it has any. */
    if (is_evictable && scan->evicts_until_ns)
        unlinkat(folder, name, AT_REMOVEDIR);
    return 0;
}

static int scan_all(const struct cache_room *room, struct scan *scan)
{
    AUTO_CLOSE int folder = room_open_at(room, ".", O_RDONLY | O_DIRECTORY);
    SCOPED(dir_names_clear) struct dir_names names = {0};

    TRY(folder);
    TRY(dir_names_read(folder, &names));
    for (const char *name; (name = dir_names_next(&names));)
        if (ends_in(name, ROOM_RECENT) || ends_in(name, ROOM_PINNED))
            TRY(scan_subfolder(folder, name, scan));
    return 0;
}

static int compare_use(const void *left, const void *right)
{
    const int64_t a = ((const struct evictable *)left)->used_ns;
    const int64_t b = ((const struct evictable *)right)->used_ns;

    return (a > b) - (a < b);
}

/* Evicts what was used longest ago, until the cache holds no more than this. */
static int shrink_to(const struct cache_room *room, int64_t wanted_bytes, int64_t *count)
{
    SCOPED(scan_clear) struct scan all = {.lists = true};

    TRY(scan_all(room, &all));
    struct scan eviction = {.to_free = all.bytes - wanted_bytes};

    *count = all.bytes;
    if (eviction.to_free <= 0 || !all.count)
        return 0;
    qsort(all.list, all.count, sizeof *all.list, compare_use);
    for (int64_t freed = 0, i = 0; freed < eviction.to_free && i < (int64_t)all.count; i++) {
        freed += all.list[i].bytes;
        eviction.evicts_until_ns = all.list[i].used_ns;
    }
    TRY(scan_all(room, &eviction));
    *count = eviction.bytes;
    return 0;
}

/* What the disk has free beyond its last tenth. Negative if it has less. */
static int find_spare(int fd, int64_t *out)
{
    struct statvfs disk;

    if (fstatvfs(fd, &disk))
        return -errno;
    *out = ((int64_t)disk.f_bavail - (int64_t)disk.f_blocks / KEPT_FREE_SHARE) *
           (int64_t)disk.f_frsize;
    /* Each file takes an inode too. */
    if (disk.f_favail < disk.f_files / KEPT_FREE_SHARE)
        *out = MIN(*out, -1);
    return 0;
}

static int take_within(struct cache_room *room, int64_t bytes, int64_t limit_bytes)
{
    AUTO_CLOSE int fd = lock_count(room);
    int64_t spare = 0;

    TRY(fd);
    int64_t count = read_count(fd);

    if (count < 0)
        TRY(shrink_to(room, INT64_MAX, &count));
    TRY(find_spare(fd, &spare));
    const int64_t most = MIN(limit_bytes, count + spare);

    if (count + bytes > most && clock_now_ns() >= room->full_until_ns) {
        TRY(shrink_to(room, most - most / SLACK_SHARE - bytes, &count));
        if (count + bytes > most && (bytes <= most || most < limit_bytes))
            room->full_until_ns = clock_now_ns() + FULL_PAUSE_NS;
    }
    write_count(fd, count + (count + bytes > most ? 0 : bytes));
    return count + bytes > most ? -ENOSPC : 0;
}

int room_take(struct cache_room *room, uint64_t bytes)
{
    return bytes > room->limit_bytes
               ? -ENOSPC
               : take_within(room, (int64_t)bytes, (int64_t)room->limit_bytes);
}

void room_give_way(struct cache_room *room)
{
    AUTO_CLOSE int fd = room_open_at(room, COUNT_NAME, O_RDONLY);
    int64_t spare = 0;

    if (fd >= 0 && clock_now_ns() >= room->gives_way_from_ns && find_spare(fd, &spare) == 0 &&
        (spare < 0 || read_count(fd) < 0) && take_within(room, 0, INT64_MAX) < 0)
        room->gives_way_from_ns = clock_now_ns() + ONLY_PINS_PAUSE_NS;
}

int room_for_pins(struct cache_room *room, uint64_t *out)
{
    AUTO_CLOSE int fd = lock_count(room);
    struct scan all = {0};
    int64_t spare = 0;

    TRY(fd);
    TRY(scan_all(room, &all));
    TRY(find_spare(fd, &spare));
    write_count(fd, all.bytes);
    room->full_until_ns = 0;
    *out = MAX(MIN((int64_t)room->limit_bytes - all.bytes, spare) + all.evictable_bytes, 0);
    return 0;
}
