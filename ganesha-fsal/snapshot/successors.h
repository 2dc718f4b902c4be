/*
 * An editor saves by giving a new file the old one's name, so whoever shuts that one means the old
 * one too. A *successor* of an object is whatever later has a name that it had, or that one of its
 * successors has moved to. The catalog lists those names, and what the successors that have gone
 * allowed. The ones that remain are found under the names.
 */
#pragma once

#include "ganesha-fsal/snapshot/save.h"

/* For all of the save's names. */
MUST_CHECK int successors_save(struct save *save);

/* Starts zeroed. */
struct succession {
    int64_t row;
    int64_t directory;
    char name[256];
    uid_t owner; /* of the old object, and so is the group */
    gid_t group;
    bool has_lost_one;
    mode_t mode; /* S_IRGRP and S_IROTH, if all those that have gone from there allowed it */
};

/* Gives the first from this row on that counts for the object in a snapshot. 1 if there is one. */
MUST_CHECK int successors_find(struct history *history, int64_t id, int64_t number, int64_t row,
                               struct succession *out);
/* For a rollback, which has given all that is in this snapshot its names back. */
MUST_CHECK int successors_forget(struct database *catalog, int64_t number);
