/*
 * For O_TMPFILE. A file that has lost its last name cannot be linked again, so one that is to be
 * gets a name in the temp directory for as long as it is open.
 */
#pragma once

#include "ganesha-fsal/handle.h"

/* Until the file's latest OPEN is closed. Only for its owner. */
MUST_CHECK int kept_add(struct handle *file);
void kept_note_close(struct handle *file, struct state_t *state);
/* How many names a file has, apart from such a one. The caller may hold objects' locks. */
MUST_CHECK int kept_count_names(struct handle *file, uint32_t *out);
