/*
 * The part of a save (save.h) that is about names: what each led to, where an object has gone that
 * no longer has it, and the way from the volume's root to each change.
 */
#pragma once

#include "ganesha-fsal/snapshot/save.h"

/* For all of the save's names. It keeps what loses its name, and so comes after all else. */
MUST_CHECK int save_names(struct save *save);

/* Notes the way to a directory that is changing. -EROFS in a second copy of the volume. */
MUST_CHECK int save_way_to_directory(struct save *save, struct subject *directory);
/* The same for a file that has this name. With no directory, notes that the way is unknown. */
MUST_CHECK int save_way_to_file(struct save *save, struct subject *file, struct handle *directory,
                                const char *name);

/* The edit that gives it a name, or NULL. Adds how many it gains, less those that it loses. */
const struct name_edit *save_find_gain(const struct save *save, const struct subject *subject,
                                       int *names_gained);

/* Counts a file that is kept, and has lost its last name, as so many bytes from now on. */
MUST_CHECK int save_weigh_kept(struct save *save, struct subject *file, int64_t bytes);
/* For an object that a rollback puts back under a name which is free. */
MUST_CHECK int save_return(struct save *save, const struct name_edit *edit);
