/* Edits in the terms of a store: on behalf of this mount, and from what a program asked for. */
#pragma once

#include "client-module/volume/objects.h"
#include "object/edit.h"

/* Starts the edit of a new object. id is NULL for a random one. */
MUST_CHECK int change_create(struct edit *edit, struct volume *volume, const uint8_t *id,
                             const struct store_new *what);
/* Applies all of a change but its size. */
MUST_CHECK int change_apply(struct edit *edit, const struct store_change *change);
