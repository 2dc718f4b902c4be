/* Finds what an unfinished `rtnfs verify --repair` still holds (docs/reference/verify.md). */
#pragma once

#include "common/descent.h"
#include "tools/decrypt/report.h"

/* The room is in the root, and has one attic for each principal. */
struct attics {
    int room, attic;
    struct dir_names room_names, attic_names;
    uint64_t kept;
};

#define ATTICS_CLOSED                                                                              \
    {                                                                                              \
        .room = -1, .attic = -1                                                                    \
    }

MUST_CHECK int attics_open(struct attics *attics, struct report *report, int root);
/* Gives a stored name in attics->attic. After the last it gives NULL, and reports what is kept. */
MUST_CHECK int attics_next_held(struct attics *attics, struct report *report, const char **out);
void attics_close(struct attics *attics);
