/*
 * Finds the line of fstab behind a mount, which mount(8) does not tell its helper. Nor does it tell
 * of another table given with -T, so no line of that is found.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>

struct fstab_line {
    const char *file;
    unsigned number;
    char target[PATH_MAX]; /* as the line spells it */
    char *options;         /* for the caller to free; NULL if no line was found */
};

/* Takes the first line that has this share and mount point. */
bool fstab_line_find(const char *share, const char *mount_point, struct fstab_line *out);
void fstab_line_clear(struct fstab_line *line);
