/* Rules end with their file: after its last name has gone, and its last user has closed it. */
#pragma once

#include "ganesha-fsal/guard/caller_rights.h"

/* Call with the body locked, before it loses a name. -EACCES if the service does not take note. */
MUST_CHECK int ending_announce(struct handle *body, const struct caller_rights *caller);
/* The same before a snapshot lets go of a file. After a failure, its rules outlast it. */
void ending_announce_kept(struct handle *file);
