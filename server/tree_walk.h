/* Goes through a tree of directories, of any depth. It follows no symbolic link. */
#pragma once

#include "common/cleanup.h"

#include <limits.h>
#include <stdbool.h>
#include <sys/stat.h>

struct tree_walk {
    /* For each entry below the top, with the directory that has it. A directory comes last. */
    int (*visit)(int directory, const char *name, const struct stat *status, void *argument);
    /* For each directory below the top, before its entries. It may be NULL. */
    int (*enter)(int entered, const char *name, void *argument);
    /* Whether to pass over an entry, and all below it. It may be NULL. */
    bool (*skips)(const char *name);
    void *argument;
    bool crosses_mounts; /* or else a mount point gives -EXDEV */

    char name[NAME_MAX + 1]; /* after a failure, the entry that it had come to */
};

MUST_CHECK int tree_walk(int top, struct tree_walk *walk);
