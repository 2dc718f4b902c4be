/*
 * For O_TMPFILE. A file that has lost its last name cannot be linked again, so one that is to be
 * gets a name in the temp directory for as long as it is open.
 */
#pragma once

#include "ganesha-fsal/handle.h"

/* Of ext4's 65,000 links to a file, clients leave some for these names, and for a rollback. */
enum {
    KEPT_CLIENT_LINKS_MAX = 64000,
    KEPT_SPARE_LINKS = 500,
};

/* -EMLINK unless a client may give the file another name. */
MUST_CHECK int kept_check_room(struct handle *file);

/* Until the file's latest OPEN is closed. Only for its owner. */
MUST_CHECK int kept_add(struct handle *file);
void kept_note_close(struct handle *file, struct state_t *state);
/* The rest may be called with any lock. */

/* Snapshots keep a file in the same way, in a folder of theirs. The name may be there already. */
MUST_CHECK int kept_link(struct handle *file, struct handle *folder, const char *name);
MUST_CHECK int kept_unlink(struct handle *file, struct handle *folder, const char *name);

/* How many names a file has, apart from those of either kind. */
MUST_CHECK int kept_count_names(const uint8_t *volume_id, struct handle *file, uint32_t *out);
/* The same for the volume that the request has entered. */
MUST_CHECK int kept_count_names_here(struct handle *file, uint32_t *out);
