/* Finds what an unfinished `rtnfs verify --repair` still holds (docs/reference/verify.md). */
#pragma once

#include "client-module/source/copy.h"
#include "tools/decrypt/report.h"

/* One directory in the root is their parent, and has one for each principal. */
struct quarantines {
    struct copy_tree *tree;
    struct copy_node parent, current;
    struct dir_names parent_names, current_names;
    uint64_t kept;
};

#define QUARANTINES_IN(copy_tree)                                                                  \
    {                                                                                              \
        .tree = (copy_tree), .parent = COPY_NODE_CLOSED, .current = COPY_NODE_CLOSED               \
    }

MUST_CHECK int quarantines_open(struct quarantines *quarantines, struct report *report,
                                struct copy_node root);
/* Gives a stored name in `current`. After the last it gives NULL, and reports what is kept. */
MUST_CHECK int quarantines_next_held(struct quarantines *quarantines, struct report *report,
                                     const char **out);
void quarantines_close(struct quarantines *quarantines);
