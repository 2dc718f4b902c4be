/* Finds where a view differs from its snapshot, in a time that follows what was touched. */
#pragma once

#include "cli/sandbox/overlay.h"

/* In the order in which those of one path are listed. */
enum change_kind {
    CHANGE_REMOVED,
    CHANGE_ADDED,
    CHANGE_MODIFIED,
    CHANGE_ATTRIBUTES,
};

struct change {
    char *path;
    enum change_kind kind;
    bool is_directory;
};

/* Starts zeroed. */
struct change_list {
    struct change *items;
    size_t count;
    size_t capacity;
};

/* Sorts them by path. Nothing may write to the view meanwhile. */
MUST_CHECK int changes_find(const struct overlay *overlay, struct change_list *out);
void change_list_clear(struct change_list *list);
