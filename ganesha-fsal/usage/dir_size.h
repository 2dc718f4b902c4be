/*
 * Charges a stored directory for its own blocks beyond the first, which ext4 keeps when the names
 * in them have gone. A copy of it has another size, so the charge is a note on its body. That is
 * made before the update is logged, and is right whether or not the update is ever applied.
 * The body is locked throughout.
 */
#pragma once

#include "ganesha-fsal/transaction/staged.h"

/* Fills in the dir_size of any object that exists, as for an update that adds no name to it. */
MUST_CHECK int dir_size_read(struct staged *object);
/* Raises that for a directory that gains names. `directory` is NULL for a new one. */
MUST_CHECK int dir_size_add_names(struct staged *object, struct handle *directory, unsigned count);
/* Does nothing if its generation is zero. The record repeats it, so it needs no sync of its own. */
MUST_CHECK int dir_size_note(struct handle *body, struct dir_size note);

/* For a directory that gets a new body. Both have the charge if this fails half-way. */
MUST_CHECK int dir_size_move(struct handle *old_body, struct handle *new_body);
