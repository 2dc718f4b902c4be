/*
 * Transactions that change stored names and entries apart from each other, and leave the moved
 * file's own header and body as they are. Each checks its ends under the headers that it replaces,
 * and gives REPAIR_CHANGED if they are not as described.
 */
#pragma once

#include "tools/repair/children.h"

/* One stored name. */
struct end {
    struct object *directory;
    const char *stored;
    const struct child *entry;          /* that leads to it; NULL for none */
    const struct stored_file *occupant; /* NULL for none */
};

MUST_CHECK int end_confirm(struct end end);

/* These two leave every entry as it is. */
MUST_CHECK int move_stored(struct end from, struct end to);
MUST_CHECK int move_delete(struct end end);
/* Also removes the entry at `from`. */
MUST_CHECK int move_out(struct end from, struct end to);
/* Also adds an entry for the occupant. -EEXIST if the name is taken. */
MUST_CHECK int move_in(struct end from, struct object *directory, const char *name);

/* For an entry with no occupant: removes it, or links the file to it. */
MUST_CHECK int move_drop_entry(struct end end);
MUST_CHECK int move_link(struct end end, struct object *file);

/* Makes an object that no entry leads to. id is NULL for a random one. */
MUST_CHECK int move_create(struct end end, const uint8_t *id, mode_t mode);
