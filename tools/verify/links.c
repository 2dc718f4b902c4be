#include "tools/verify/links.h"

#include <string.h>
#include <uthash.h>

struct link_tally {
    ino_t ino;
    nlink_t unmet;
    char *path;
    UT_hash_handle hh;
};

static char *forget(struct link_tally **table, struct link_tally *tally)
{
    char *path = tally->path;

    HASH_DEL(*table, tally);
    free(tally);
    return path;
}

static int remember(struct link_tally **table, const struct stat *file, const char *path)
{
    struct link_tally *tally = malloc(sizeof *tally);
    char *copy = strdup(path);

    if (tally && copy) {
        *tally =
            (struct link_tally){.ino = file->st_ino, .unmet = file->st_nlink - 1, .path = copy};
        HASH_ADD(hh, *table, ino, sizeof tally->ino, tally);
        if (tally->hh.tbl)
            return 1;
    }
    free(tally);
    free(copy);
    return -ENOMEM;
}

int links_count(struct link_tally **table, const struct stat *file, const char *path)
{
    struct link_tally *tally;

    HASH_FIND(hh, *table, &file->st_ino, sizeof file->st_ino, tally);
    if (!tally)
        return remember(table, file, path);
    /* One name too many then starts a tally of its own, which cannot be met. */
    if (--tally->unmet == 0)
        free(forget(table, tally));
    return 0;
}

char *links_take_unmatched(struct link_tally **table)
{
    return *table ? forget(table, *table) : NULL;
}
