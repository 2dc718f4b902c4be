/* Ganesha's list of the clients that may reclaim locks after a restart. */
#pragma once

#define RECOVERY_FOLDER "recovery"

/*
 * Call it before each start of Ganesha. It cannot fail: what it leaves undone, Ganesha still reads,
 * and the grace period then runs to its end.
 */
void reclaim_list_merge(void);
