/*
 * Ganesha has a directory for each client, nested where the name is long. A start moves them from
 * CURRENT to FORMER, a client that returns is put in CURRENT again, and the end of the grace period
 * empties FORMER. After a crash in between, Ganesha reads both. It then counts a client that is in
 * both twice, and so waits for one that does not exist. One that is only in FORMER it erases from
 * the disk, so that a further crash costs that client its locks.
 */
#include "server/reclaim_list.h"

#include "common/text.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define CURRENT RECOVERY_FOLDER "/v4recov"
#define FORMER RECOVERY_FOLDER "/v4old"

/* Children come first. Those whose parent is not in CURRENT stay, and then move with it. */
static int move_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    char target[PATH_MAX];

    (void)status;
    (void)type;
    if (place->level &&
        text_format(target, sizeof target, CURRENT "%s", path + strlen(FORMER)) == 0 &&
        rename(path, target) && errno == ENOTEMPTY)
        rmdir(path);
    return 0;
}

void reclaim_list_merge(void)
{
    nftw(FORMER, move_entry, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}
