/* Finds what an unfinished `rtnfs verify --repair` still holds (docs/reference/verify.md). */
#pragma once

#include "common/descent.h"
#include "tools/decrypt/report.h"

/* One directory in the root is their parent, and has one for each principal. */
struct quarantines {
    int parent, current;
    struct dir_names parent_names, current_names;
    uint64_t kept;
};

#define QUARANTINES_CLOSED                                                                         \
    {                                                                                              \
        .parent = -1, .current = -1                                                                \
    }

MUST_CHECK int quarantines_open(struct quarantines *quarantines, struct report *report, int root);
/* Gives a stored name in `current`. After the last it gives NULL, and reports what is kept. */
MUST_CHECK int quarantines_next_held(struct quarantines *quarantines, struct report *report,
                                     const char **out);
void quarantines_close(struct quarantines *quarantines);
