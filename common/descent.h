/* A place in a tree of directories, of any depth, with a bounded number of descriptors. */
#pragma once

#include "common/cleanup.h"

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* Starts zeroed, outside any directory. */
struct descent {
    struct descent_level {
        int fd;
        dev_t device;
        ino_t inode;
        bool is_closed; /* to be found again from the level below it */
    } * levels;
    size_t depth;
    size_t capacity;
};

/*
 * Goes into a directory. The caller keeps its fd. Unless it is a child of the present one, that
 * keeps its descriptor at any depth. A negative errno makes a level that has it for a descriptor.
 */
MUST_CHECK int descent_enter(struct descent *descent, int fd);
/*
 * Goes up, even if it fails. -ESTALE if a deep directory has been moved meanwhile: descent_fd is
 * then -1 until a level near the top is reached.
 */
MUST_CHECK int descent_leave(struct descent *descent);
int descent_fd(const struct descent *descent);
void descent_close(struct descent *descent);

/* Follows no symbolic link. Returns the descriptor. */
MUST_CHECK int directory_open_at(int parent, const char *name);

/* The names in a directory, apart from "." and "..". Starts zeroed. */
struct dir_names {
    char *bytes; /* each ends in NUL */
    size_t size;
    size_t next;
};

MUST_CHECK int dir_names_read(int directory, struct dir_names *out);
/* NULL after the last. */
const char *dir_names_next(struct dir_names *names);
void dir_names_clear(struct dir_names *names);

/* Makes a private directory, or takes one that is empty: -ENOTEMPTY. Returns the descriptor. */
MUST_CHECK int directory_claim(const char *path);
