/* What stands in for the server's answers in an offline attempt. These block only on the disk. */
#pragma once

#include "client-module/volume/objects.h"

/* In place of a fetch: moves the view to the object's latest state, if it has another. */
MUST_CHECK int offline_catch_up(struct view *view);
/* By the mode and the role, of R_OK, W_OK and X_OK. Needs the volume's lock held. */
bool offline_allows(const struct object *object, const struct version *version, int wanted);
MUST_CHECK int offline_access(struct object *object, int wanted);
MUST_CHECK int offline_open(struct object *object, struct store_open *open);
/* Finds the object's path again, after the mount was locked, or once it has lost one of its names.
 */
void offline_recover_path(struct object *object);
