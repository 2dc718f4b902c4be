/* A path in a mount, which need not exist, and the way to that path in the volume's snapshots. */
#pragma once

#include "cli/snapshot/mounted.h"

struct located {
    struct mounted mounted;
    char path[PATH_MAX]; /* absolute */
    const char *inside;  /* the end of that, below the mount point; empty for that itself */
    char folder[NAME_MAX + 1];
    int root; /* the mount point */
};

#define LOCATED_NONE                                                                               \
    {                                                                                              \
        .root = -1                                                                                 \
    }

/* No symbolic link inside the mount is followed. */
MUST_CHECK int located_find(const char *path, struct located *out, struct fault *fault);
void located_close(struct located *located);

/* Returns a descriptor of the snapshot's top. -EEXIST if a real entry has taken its place. */
MUST_CHECK int located_open_snapshot(const struct located *located,
                                     const struct snapshot *snapshot);
/* Fails if the snapshots' folder is off, out of reach or hidden, or if the path lies in it. */
MUST_CHECK int located_check_folder(const struct located *located, struct fault *fault);

/* The exit code for an errno from a mount. */
enum fault_kind located_fault_kind(int error);
