/*
 * Transactions that change stored names and entries apart from each other, and leave the moved
 * file's own header and body as they are. Each checks its locations under the headers that it
 * replaces, and gives REPAIR_CHANGED if they are not as described.
 */
#pragma once

#include "tools/repair/children.h"

/* One stored name in a directory, and what is expected there. */
struct location {
    struct object *directory;
    const char *stored;
    const struct child *entry;          /* that leads to it; NULL for none */
    const struct stored_file *occupant; /* NULL for none */
};

MUST_CHECK int location_confirm(struct location location);

/* These two leave every entry as it is. */
MUST_CHECK int move_stored(struct location from, struct location to);
MUST_CHECK int move_delete(struct location location);
/* Also removes the entry at `from`. */
MUST_CHECK int move_out(struct location from, struct location to);
/* Also adds an entry for the occupant. -EEXIST if the name is taken. */
MUST_CHECK int move_in(struct location from, struct object *directory, const char *name);

/* For an entry with no occupant: removes it, or links the file to it. */
MUST_CHECK int move_drop_entry(struct location location);
MUST_CHECK int move_link(struct location location, struct object *file);

/* Makes an object that no entry leads to. id is NULL for a random one. */
MUST_CHECK int move_create(struct location location, const uint8_t *id, mode_t mode);
