/* Turns the old copy into the new one, in steps that can each be made again after a crash. */
#pragma once

#include "tools/mirror/folder.h"

/* Commits the index's transaction, once all that is staged is durable and will fit. */
MUST_CHECK int switch_commit(struct mirror_folder *folder, struct index_state state);
/* Does nothing unless one has been committed. It needs no server. */
MUST_CHECK int switch_finish(struct mirror_folder *folder, struct fault *fault);
