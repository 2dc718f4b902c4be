/*
 * Storing a compressed file plain once it has rules (docs/reference/compression.md). Until then the
 * server opens a run only to someone who has the right to all of it. These block, so be in no
 * queue.
 */
#pragma once

#include "client-module/volume/objects.h"

/* Returns 1 if the server now has rules for the file, and its header says that it has runs. */
MUST_CHECK int expand_is_due(struct object *file);
/* One transaction from *block on, which starts at 0. Returns 1 while there is more to do. */
MUST_CHECK int expand_step(struct object *file, uint64_t *block);
/* All of that, for a file that has taken another's name. A failure is only logged. */
void expand_heir(struct object *file);
