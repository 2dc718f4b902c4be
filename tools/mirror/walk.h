/* Goes through a snapshot on many threads, and stages what differs from the copy. */
#pragma once

#include "tools/mirror/work.h"

/* `tick` is called often, on the caller's thread. */
MUST_CHECK int walk_snapshot(struct work *work, void (*tick)(void *), void *argument);
