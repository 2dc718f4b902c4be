/* The part of a rollback (rollback.h) that goes through the volume's tree. */
#pragma once

#include "ganesha-fsal/snapshot/past.h"

/* No update is in progress, and the log has none. It syncs only what it saves. */
MUST_CHECK int revert_tree(struct history *history, int64_t number);
