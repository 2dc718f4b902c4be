/* What has changed between a snapshot and a later one, or the live volume. */
#pragma once

#include "client-module/store/store.h"

enum diff_kind {
    DIFF_REMOVED,
    DIFF_ADDED,
    DIFF_RENAMED,
    DIFF_MODIFIED,
    DIFF_ATTRIBUTES, /* the mode, owner or xattrs alone */
    DIFF_DENIED,     /* these two could not be compared */
    DIFF_DAMAGED,
    DIFF_KINDS
};

struct diff_item {
    enum diff_kind kind;
    bool is_directory;
    const char *path; /* below a renamed directory, by its later name */
    const char *from; /* with DIFF_RENAMED */
};

struct diff {
    struct store *before; /* a snapshot's */
    struct store *after;
    bool compares_all; /* and does not go by the server's word on where to look */
    /* From any thread. A failure of either ends the comparison. */
    int (*proceed)(void *context);
    int (*found)(void *context, const struct diff_item *item);
    void *context;
};

MUST_CHECK int diff_run(const struct diff *diff);
