/* How a volume is reached and opened, as JSON: what a saved share and a mount's daemon both keep.
 */
#pragma once

#include "cli/mount_options.h"
#include "common/json.h"

/* Leaves out a file that could not be read again, such as a pipe. NULL if out of memory. */
json_t *description_of(const struct mount_options *options);
/* Makes it the daemon's. */
MUST_CHECK int description_give_daemon(struct mount_options *options);

/*
 * Sets the share's address, and whatever else the command line has left out. A relative path starts
 * from the folder. -EBADMSG if it is malformed.
 */
MUST_CHECK int description_apply(const json_t *description, const char *folder,
                                 struct mount_options *options);
/* Takes out the profile and the key. */
void description_drop_secrets(json_t *description);
