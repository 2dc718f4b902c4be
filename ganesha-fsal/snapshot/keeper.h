/* An export's thread that follows its volumes' schedules, and gives back what has expired. */
#pragma once

#include "ganesha-fsal/snapshot/history.h"

struct keeper;

/* For op_ctx's export. */
MUST_CHECK int keeper_start(struct keeper **out);
/* Ends the work in progress, and waits for that. Accepts NULL. */
void keeper_stop(struct keeper *keeper);

/* Takes a snapshot if one is due. Needs the history's `managing`, and no other lock. */
MUST_CHECK int keeper_follow_schedule(struct history *history);
/* For the directory of a volume that is being made. */
MUST_CHECK int keeper_give_default(struct handle *directory);
