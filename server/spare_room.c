#include "server/spare_room.h"

#include "common/text.h"
#include "server/folder.h"

#include <sys/stat.h>
#include <sys/statvfs.h>

enum {
    SPARE_INODES = 64,
    NEEDED_INODES = 32,
    NEEDED_BLOCKS = 256,
};

static int make_empty(const char *path)
{
    return mknod(path, S_IFREG | 0600, 0);
}

static void each_spare_inode(int (*act)(const char *path))
{
    char path[32];

    for (int i = 0; i < SPARE_INODES; i++)
        if (text_format(path, sizeof path, "run/spare.%d", i) == 0)
            act(path);
}

void spare_room_release(void)
{
    struct statvfs disk;

    if (statvfs(".", &disk))
        return;
    if (disk.f_files && disk.f_favail < NEEDED_INODES)
        each_spare_inode(unlink);
    if (!folder_is_shared() && disk.f_bavail < NEEDED_BLOCKS)
        (void)!truncate("journal/spare", 0);
}

void spare_room_take(void)
{
    each_spare_inode(make_empty);
}
